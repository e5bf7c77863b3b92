"""TPC-H's 22 queries on three sites: the bytes fetched, and the time on slow links against `postgres_fdw` and Trino."""

from benchmarks.federation.tpch import figures

__all__ = ["figures"]
