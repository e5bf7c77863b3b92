"""One SQL query over many services."""
