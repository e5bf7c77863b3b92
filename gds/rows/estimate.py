"""A query's cost as its database foresees it, shared by the service and the client."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """What is unknown is None, and `note` says why, or how far a number can be trusted."""

    rows: int | None = None
    # Of the values as the database holds them, before any format's markup.
    bytes: int | None = None
    plan: str | None = None
    note: str = ""
