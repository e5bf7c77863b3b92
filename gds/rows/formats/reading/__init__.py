"""Bytes as rows."""
