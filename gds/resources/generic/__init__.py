"""Any other SQLAlchemy dialect, read-only."""
