"""Lets several requests share one commit."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from gds.errors import GdsError, to_public_error

T = TypeVar("T")


@dataclass
class _Group(Generic[T]):
    items: list[T] = field(default_factory=list)
    writing: threading.Lock = field(default_factory=threading.Lock)
    error: GdsError | None = None


class GroupCommit(Generic[T]):
    """Items that wait to be written. The first thread that needs its own item written writes all that are waiting."""

    def __init__(self, write: Callable[[list[T]], None]) -> None:
        self._write = write
        self._open: _Group[T] = _Group()
        self._changing = threading.Lock()

    def add(self, item: T) -> Callable[[], None]:
        """The function that it gives returns once the item is written, or raises what its group's write raised."""
        with self._changing:
            (group := self._open).items.append(item)
        return partial(self._complete, group)

    def _complete(self, group: _Group[T]) -> None:
        with group.writing:
            if group is self._open:
                with self._changing:
                    self._open = _Group()
                try:
                    self._write(group.items)
                except Exception as error:
                    group.error = to_public_error(error)
                group.items = []
        if group.error:
            raise group.error.at()
