"""Shared links: addresses that read one query, table, file or folder with their maker's rights, and need no token."""
