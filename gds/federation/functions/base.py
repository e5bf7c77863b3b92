"""What an engine needs to know of a function."""

from collections.abc import Sequence
from typing import Protocol

from gds.cancellation import Cancellation
from gds.rows import Kind

# As `gds.rows` spells them.
Arguments = tuple[str, ...]


class Function(Protocol):
    """If any argument is NULL, so is the result, and no call is made. Its failures name it."""

    @property
    def name(self) -> str:
        """As the SQL calls it, in lower case."""

    @property
    def parameters(self) -> Sequence[Kind]: ...

    @property
    def result(self) -> Kind: ...

    def call(self, calls: Sequence[Arguments], cancellation: Cancellation) -> list[str | None]:
        """The result of each. Several are made at once."""
