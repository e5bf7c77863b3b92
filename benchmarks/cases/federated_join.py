"""A join across two sites, against `postgres_fdw` and Trino."""

from benchmarks.federation.joins import million as figures

__all__ = ["figures"]
