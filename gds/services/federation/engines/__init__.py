"""What runs the part of a query that no source can."""
