"""Transforms a rowset a block of rows at a time, to the bytes that the whole rowset would give.

A few earlier rows are carried into each block. They are transformed once alone and once with the block, and what the
block adds to their output is added to ours. So the serialiser alone decides on declarations, encodings and indents.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

from lxml import etree

from gds.errors import BadInput, TransformError
from gds.resources.sandbox.blocks_grammar import OUR_XSLT, rows_in_a_block
from gds.resources.sandbox.blocks_probe import Functions, Probe

_BLOCK_BYTES = 1 << 20
# The serialiser lays out an only child in another way, so two rows lead. Two more are checked against their past.
_LEADING_ROWS = _CHECKED_ROWS = 2
_CARRIED_ROWS = _LEADING_ROWS + _CHECKED_ROWS
# The root of a rowset begins within this much of it.
_PROLOG_BYTES = 1 << 20
_WHOLE_INSTEAD = "A stylesheet with gds:blocks takes a WebRowSet or a RowSet. Remove that element for other XML."

Transform = Callable[[Any], memoryview]


class Rowset:
    """A rowset that is parsed as it arrives, and gives up its rows as they are completed."""

    def __init__(self, resolver: etree.Resolver) -> None:
        self._parser: Any = etree.XMLPullParser(["start"], tag=["{*}webRowSet", "{*}RowSet"], huge_tree=True)
        self._parser.resolvers.add(resolver)
        self._size = 0
        self._root: Any = None
        self._is_closed = False

    def feed(self, data: bytes) -> None:
        """No bytes are the end."""
        if data:
            self._parser.feed(data)
        else:
            self._parser.close()
        self._size, self._is_closed = self._size + len(data), not data
        for _, node in self._parser.read_events():
            if node.getparent() is None:
                self._root = node
        if self._root is None and (self._is_closed or self._size > _PROLOG_BYTES):
            raise _no_rowset("its root is neither webRowSet nor RowSet")
        if self._is_closed and self.data is None:
            raise _no_rowset("it has no data element")

    @property
    def data(self) -> Any:
        """The rows' parent, once it has begun."""
        data = None if self._root is None else self._root.find("{*}data")
        if data is not None and (later := next(data.itersiblings("*"), None)) is not None:
            raise _no_rowset(f"its {etree.QName(later).localname} element comes after its data")
        return data

    def completed(self) -> list[Any]:
        """The children of `data` that the parser has done with. The caller moves them out, to free their memory."""
        if (data := self.data) is None:
            return []
        return list(data if self._is_closed else data[:-1])


def _no_rowset(why: str) -> BadInput:
    return BadInput(f"The input of the transform is not a rowset: {why}. {_WHOLE_INSTEAD}")


class BlockTransform:
    """A stylesheet with `gds:blocks`, applied to a rowset as its bytes arrive."""

    def __init__(self, rowset: Rowset, stylesheet: Any, compiled: Callable[[Any, Functions], Transform]) -> None:
        functions = {(OUR_XSLT[1:-1], "row-number"): self._row_number}
        self._rowset, self._most_rows = rowset, rows_in_a_block(stylesheet)
        self._transform = compiled(stylesheet, functions)
        self._probe = Probe(stylesheet)
        self._probing = compiled(self._probe.stylesheet, {**functions, **self._probe.functions})
        self._waiting_bytes = self._count = 0
        # The rows' parent in our own copy of the rowset's start.
        self._data: Any = None
        self._numbers: dict[Any, int] = {}
        # The first row, and the last few others that show in the output; and the output of these alone.
        self._carried: list[Any] = []
        self._of_carried = self._of_first = b""
        # The end of the output so far. It includes the footer, so later rows go into it.
        self._held = b""
        self._has_sent = False

    def answer(self, data: bytes) -> bytes:
        """The output that these bytes of input settle. No bytes are the end."""
        self._rowset.feed(data)
        self._waiting_bytes += len(data)
        if data and self._waiting_bytes < _BLOCK_BYTES:
            return b""
        self._waiting_bytes = 0
        rows = self._rowset.completed()
        if self._data is None:
            if not data and len(rows) <= self._most_rows:
                self._number(rows)
                return bytes(self._transform(self._rowset.data.getroottree()))
            if not rows:
                return b""
            self._data = deepcopy(self._rowset.data.getroottree()).find("{*}data")
        parts = [self._add(rows[at : at + self._most_rows]) for at in range(0, len(rows), self._most_rows)]
        if not data:
            # The stylesheet may copy the white space and comments that follow the rows.
            self._data = self._rowset.data
            parts.append(self._joined(self._output(self._carried)))
        return b"".join(parts)

    def _add(self, block: list[Any]) -> bytes:
        if self._carried:
            self._check_carried()
        self._number(block)
        output = self._output(rows := self._carried + block)
        if not self._carried:
            whole, self._of_first = output, self._output(rows[:1])
        elif output == self._of_carried:
            return b""
        elif self._carries_all() or output.endswith(_after_shared_start(self._of_carried, output)):
            whole = self._joined(output)
        else:
            raise self._dependence()
        probed, self._carried = len(self._carried), rows[:1] + self._last_that_show(rows[0], rows[1:])
        if any(self._probe.counts_rows(partial(self._probe_copies, row)) for row in self._carried[probed:]):
            raise self._dependence()
        self._of_carried = self._output(self._carried)
        settled = max(0, len(whole) - len(self._of_carried))
        self._held, self._has_sent = whole[settled:], self._has_sent or settled > 0
        return whole[:settled]

    def _joined(self, output: bytes) -> bytes:
        """What we hold, changed as `output` changes that of the carried rows."""
        old = _after_shared_start(self._of_carried, output)
        if not self._held.endswith(old):
            raise self._dependence()
        return self._held.removesuffix(old) + output[len(self._of_carried) - len(old) :]

    def _carries_all(self) -> bool:
        return not self._has_sent and self._held == self._of_carried

    def _check_carried(self) -> None:
        """Their own output, and the footer, must be the same without the rows that came before them."""
        if not self._carries_all():
            fewer = self._output(self._carried[:-_CHECKED_ROWS])
            own = _after_shared_start(self._of_carried, fewer)
            if len(self._of_carried) <= len(fewer) or not self._held.endswith(own):
                raise self._dependence()

    def _last_that_show(self, first: Any, rows: list[Any]) -> list[Any]:
        """A stylesheet may leave out most rows. Those that it keeps are then found by halving."""
        found: list[Any] = []
        groups = [rows[:-_CARRIED_ROWS], *([row] for row in rows[-_CARRIED_ROWS:])]
        while groups and len(found) < _CARRIED_ROWS:
            if (group := groups.pop()) and self._output([first, *group]) != self._of_first:
                if half := len(group) // 2:
                    groups += [group[:half], group[half:]]
                else:
                    found = group + found
        return found

    def _output(self, rows: list[Any]) -> bytes:
        self._data[:] = rows
        return bytes(self._transform(self._data.getroottree()))

    def _probe_copies(self, row: Any, count: int) -> None:
        self._data[:] = copies = [deepcopy(row) for _ in range(count)]
        self._numbers |= dict.fromkeys(copies, self._numbers[row])
        self._probing(self._data.getroottree())

    def _number(self, block: list[Any]) -> None:
        self._numbers = {row: self._numbers[row] for row in self._carried}
        for node in block:
            # A comment is no row.
            self._count += isinstance(node.tag, str)
            self._numbers[node] = self._count

    def _row_number(self, context: Any, *arguments: object) -> int:
        try:
            node = context.context_node
        except (AssertionError, etree.XPathError):
            node = None
        while node is not None and node not in self._numbers:
            node = node.getparent()
        if node is None or arguments:
            raise TransformError("gds:row-number() takes no arguments, and works on a row or an element within one.")
        return self._numbers[node]

    def _dependence(self) -> TransformError:
        return TransformError(
            f"The stylesheet has gds:blocks, but near row {self._count} its output depends on rows of other blocks. "
            "Go through the rows once, number them with gds:row-number() instead of position() or xsl:number, "
            "and leave counts and sums to the query."
        )


def _after_shared_start(text: bytes, other: bytes) -> bytes:
    """The rest of `text`, from the first byte in which they differ."""
    size = min(len(text), len(other))
    difference = int.from_bytes(text[:size]) ^ int.from_bytes(other[:size])
    return text[size - (difference.bit_length() + 7) // 8 :]
