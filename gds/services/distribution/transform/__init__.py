"""What a consumption does to a delivery: its filter, its transformation and its stylesheet."""

from gds.services.distribution.transform.rules import Transform, sweep

__all__ = ["Transform", "sweep"]
