"""Sessions with one factory, or with several at once."""
