"""Splits a query into what each source is asked for, and what is left for the engine. Start at `planner`."""
