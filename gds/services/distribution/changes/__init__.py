"""Finds what has changed in a query's rows, by comparing all of them with a baseline of keys and digests."""
