"""The engine for queries that are too large for one machine: a Spark Connect cluster."""
