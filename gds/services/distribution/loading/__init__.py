"""Reads the rows that a sender or a publisher brings, and loads deliveries into tables."""
