"""The bytes of a file that have arrived: a restart marker."""

import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class RestartMarker:
    """In order, and apart. Each has its start and not its end, as in GridFTP."""

    spans: tuple[tuple[int, int], ...] = ()

    @classmethod
    def read(cls, text: str) -> "RestartMarker":
        return cls().plus((int(start), int(end)) for start, end in re.findall(r"(\d+)-(\d+)", text))

    def __str__(self) -> str:
        return ",".join(f"{start}-{end}" for start, end in self.spans)

    def plus(self, more: Iterable[tuple[int, int]]) -> "RestartMarker":
        joined: list[tuple[int, int]] = []
        for start, end in sorted(it for it in (*self.spans, *more) if it[0] < it[1]):
            if joined and start <= joined[-1][1]:
                joined[-1] = (joined[-1][0], max(joined[-1][1], end))
            else:
                joined.append((start, end))
        return RestartMarker(tuple(joined))

    @property
    def size(self) -> int:
        return sum(end - start for start, end in self.spans)

    @property
    def unbroken(self) -> int:
        """Where the first hole is."""
        return self.spans[0][1] if self.spans and self.spans[0][0] == 0 else 0

    @property
    def end(self) -> int:
        return self.spans[-1][1] if self.spans else 0
