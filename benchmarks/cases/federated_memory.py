"""The memory of a site that joins ten million rows to ten million."""

from benchmarks.federation.joins import ten_million as figures

__all__ = ["figures"]
