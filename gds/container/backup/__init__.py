"""Saves a running site's state as one archive, and brings it back."""
