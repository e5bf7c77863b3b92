"""A join across two sites, against `postgres_fdw` and Trino."""
