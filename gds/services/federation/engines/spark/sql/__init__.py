"""Translates DuckDB's SQL into Spark's, and refuses whatever would mean something else there."""
