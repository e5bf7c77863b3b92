"""Finds what has changed in a query's rows, by comparing all of them with a baseline of keys and digests."""

from gds.services.distribution.changes.comparison import ChangeCounts, compare
from gds.services.distribution.changes.digests import Fingerprint, fingerprint

__all__ = ["ChangeCounts", "Fingerprint", "compare", "fingerprint"]
