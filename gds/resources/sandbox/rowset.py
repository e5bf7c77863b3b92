"""A rowset that is parsed as it arrives, and gives up its rows as they are completed."""

from typing import Any

from lxml import etree

from gds.errors import BadInput

# The root of a rowset begins within this much of it.
_PROLOG_BYTES = 1 << 20
_WHOLE_INSTEAD = "A stylesheet with gds:blocks takes a WebRowSet or a RowSet. Remove that element for other XML."


class Rowset:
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
