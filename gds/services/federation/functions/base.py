"""What an engine needs to know of a function."""

from collections.abc import Sequence
from typing import Protocol

from gds.core.cancellation import Cancellation
from gds.resources.duckdb import values
from gds.rows import Kind

# As `gds.rows` spells them, or as an engine casts them to text. Cast none to its parameter's type, which could round.
Arguments = tuple[str, ...]
# A result of the kind DECIMAL fits a type of this precision and scale.
PRECISION, SCALE = 38, 18


class Function(Protocol):
    """If any argument is NULL, so is the result, and no call is made. Its failures name it.

    `pickle` takes it to any process that has this package, where `call(calls, Cancellation())` works without the site.
    It then carries the one address that the guard allowed, and that remote's credentials, so keep it from callers.
    An engine that is told that it is volatile will not move it below a filter.
    """

    @property
    def name(self) -> str:
        """As the SQL calls it, in lower case."""

    @property
    def parameters(self) -> Sequence[Kind]: ...

    @property
    def result(self) -> Kind: ...

    @property
    def most_calls(self) -> int:
        """Of all the functions of one query together. The engine counts them."""

    def describe(self, arguments: Arguments) -> str:
        """How a message about that call begins."""

    def call(self, calls: Sequence[Arguments], cancellation: Cancellation) -> list[str | None]:
        """The result of each, as `gds.rows` spells it. Several are made at once, and equal ones are not merged."""


def result_type(function: Function) -> str:
    """In DuckDB's SQL."""
    return f"DECIMAL({PRECISION},{SCALE})" if function.result is Kind.DECIMAL else values.TYPES[function.result]
