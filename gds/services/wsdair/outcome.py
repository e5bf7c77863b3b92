"""What a statement gave: kept rows or an update count."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class StatementOutcome:
    # The path of the kept result.
    kept: str | None = None
    row_count: int = 0
    update_count: int | None = None
    # If the rows are the one that a call gave back: the place of each column's parameter, or 0 for the return value.
    given_back: Sequence[int] = ()
