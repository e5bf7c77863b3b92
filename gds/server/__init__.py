"""The HTTP edge and its routes."""
