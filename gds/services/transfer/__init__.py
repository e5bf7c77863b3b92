"""Reliable File Transfer: files that arrive although any party may die on the way."""
