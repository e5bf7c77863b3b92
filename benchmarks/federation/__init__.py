"""Queries across sites, against `postgres_fdw` and Trino."""
