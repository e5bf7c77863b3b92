"""The audit record: who asked for what, and what went where."""
