"""A result as the whole body of the reply to `perform`, with no envelope, so that it takes one round trip at any size.

A caller asks for it with a SOAP header. Version 0.1.0 ignores that, and answers in SOAP.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from operator import attrgetter
from typing import Self

from gds.markup import GDS, SOAP, Element
from gds.soap.columns import Column, Kind
from gds.soap.downloads import END_MARK

HEADER = f'<rawResult xmlns="{GDS}"/>'.encode()
MEDIA_TYPE = "application/vnd.gds.raw-result"
END_BYTES = len(END_MARK) + 8

_BODY, _HEADER, _ASKING = SOAP("Body"), SOAP("Header"), GDS("rawResult")
# A column travels as the list of these. A later version may add more at the end.
_FACTS = tuple(field.name for field in fields(Column))
_facts = attrgetter(*_FACTS)
_JSON = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))

# A value's text, or None for NULL. A stray is its text and the name of its own kind.
Cell = str | list[str] | None


def is_asked_for(request: Element) -> bool:
    body = request.getparent()
    header = body.getprevious() if body is not None and body.tag == _BODY else None
    return header is not None and header.tag == _HEADER and any(block.tag == _ASKING for block in header)


def end(size: int) -> bytes:
    """What follows a result of that many bytes, once its request has succeeded."""
    return END_MARK + size.to_bytes(8)


@dataclass(frozen=True)
class SmallResult:
    """Few rows, which travel as two lines of JSON in place of lossless Arrow. That is quicker at both ends."""

    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]

    @classmethod
    def of(cls, columns: Sequence[Column], rows: Iterable[Sequence[tuple[str | None, Kind]]]) -> Self:
        """Each value is its text and its kind."""
        kinds = [column.kind for column in columns]
        cells: list[list[Cell]] = [
            [
                text if kind is own or text is None else [text, kind]
                for (text, kind), own in zip(row, kinds, strict=True)
            ]
            for row in rows
        ]
        return cls(columns, cells)

    @staticmethod
    def recognises(start: bytes) -> bool:
        return start.startswith(b"[")

    def encode(self) -> bytes:
        return f"{_JSON.encode(list(map(_facts, self.columns)))}\n{_JSON.encode(self.rows)}\n".encode()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        columns, _, rows = data.partition(b"\n")
        return cls(list(_columns(columns)), json.loads(rows.decode()))


@lru_cache(16)
def _columns(line: bytes) -> tuple[Column, ...]:
    return tuple(Column.from_dict(dict(zip(_FACTS, facts, strict=False))) for facts in json.loads(line))
