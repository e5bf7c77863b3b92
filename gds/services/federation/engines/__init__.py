"""The query engines, which run the part of a query that no source can."""
