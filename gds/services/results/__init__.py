"""Kept results: the rows of a request as a read-only resource with a handle and a lifetime of its own."""
