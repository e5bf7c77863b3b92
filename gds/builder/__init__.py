"""Builds perform documents in Python, with activities linked by objects."""
