"""SQL text that every kind of database shares."""
