"""A statement's text and parameters: written in the document, or read from streams, once or for each row."""

import base64
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import chain, islice

from gds import markup
from gds.errors import BadDocument, BadInput
from gds.markup import XSI, Element
from gds.perform.activity import Context, Input
from gds.resources.relational import Parameter, RowParameter, Untyped
from gds.rows import Rows, each_value

_NIL = XSI("nil")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
PARAMETER_TYPES: dict[str | None, Callable[[str], Parameter]] = {
    None: Untyped,
    "text": str,
    "integer": int,
    "decimal": Decimal,
    "double": float,
    "boolean": lambda text: _BOOLEANS[text.strip()],
}
# What one source gives one run: the values of each `?` that it feeds.
_SourceValues = Sequence[Sequence[Parameter]]


def link_of(node: Element) -> Input | None:
    """A value with a type or an encoding is one value, however much it looks like rows."""
    if "from" not in node.attrib:
        return None
    if (node.text or "").strip():
        raise BadDocument(f"{markup.local_name(node)} has both text and `from`.", line=markup.line_of(node))
    may_be_rows = markup.local_name(node) == "sqlParameter" and not {"type", "encoding"} & {*node.attrib}
    return Input.of(node, takes_rows=may_be_rows, wants_rows=may_be_rows)


def written(node: Element) -> Parameter:
    return None if markup.is_true(node, _NIL) else decoded(node, (node.text or "").encode())


def decoded(node: Element, data: bytes) -> Parameter:
    type_name = node.get("type")
    try:
        if node.get("encoding") is not None:
            data = base64.b64decode(b"".join(data.split()), validate=True)
        return data if type_name == "binary" else PARAMETER_TYPES[type_name](data.decode())
    except (ArithmeticError, KeyError, ValueError):
        what = f"{markup.local_name(node)} {node.get('position', '')}".strip()
        form = " in ".join(filter(None, [type_name or "UTF-8 text", node.get("encoding")]))
        raise BadDocument(f"The {what} is not valid as {form}.", line=markup.line_of(node)) from None


@dataclass(frozen=True)
class ParameterSets:
    """The parameters for each time that a statement runs."""

    each: Iterator[list[Parameter]]
    # For each `?`, the number of columns if it stands for a whole row, or of values if for a list. Empty if none does.
    widths: list[int | None]
    is_streamed: bool
    # Set if all the parameters are one stream's columns, in order. Read either these or `each`.
    rows: Rows | None


class Parameters:
    """A statement's parameter elements: inline values, and links to streams."""

    def __init__(self, statement: Element) -> None:
        nodes = [node for node in statement if markup.local_name(node) in ("sqlParameter", "sqlParameterList")]
        for expected, node in enumerate(sorted(nodes, key=_index)):
            if (index := _index(node)) != expected:
                problem = f"{index + 1} is given twice" if index < expected else f"{expected + 1} is missing"
                raise BadDocument(f"The sqlParameter at position {problem}.", line=markup.line_of(node))
        self.count = len(nodes)
        lists = (node for node in nodes if markup.local_name(node) == "sqlParameterList")
        self.list_sizes = {_index(node): len(node) for node in lists}
        inline = {node for node in nodes if "from" not in node.attrib}
        # The index of each `?` whose value is in the document, by its element's place among the statement's children.
        self._inline = {place: _index(node) for place, node in enumerate(statement) if node in inline}
        self.read_written(statement)
        links: dict[str, Input] = {}
        self._fed: dict[str, list[Element]] = {}
        for node in nodes:
            if link := link_of(node):
                if link.source not in links or not link.wants_rows:
                    links[link.source] = link
                self._fed.setdefault(link.source, []).append(node)
        self.inputs = tuple(links.values())

    def read_written(self, statement: Element) -> None:
        self._written: dict[int, list[Parameter]] = {}
        for place, node in enumerate(statement):
            if (index := self._inline.get(place)) is not None:
                self._written[index] = list(map(written, node)) if index in self.list_sizes else [written(node)]

    def read(self, context: Context) -> ParameterSets:
        """Parameters that share a stream take its columns, or its items, in the order of the document."""
        if not (self.inputs or self.list_sizes):
            return ParameterSets(iter([[self._written[index][0] for index in range(self.count)]]), [], False, None)
        fixed, widths = dict(self._written), dict.fromkeys(range(self.count), 0) | self.list_sizes
        streams: list[tuple[list[int], Iterator[_SourceValues]]] = []
        rows = None
        for link in self.inputs:
            nodes, values = self._fed[link.source], context.read_values(link)
            indexes = list(map(_index, nodes))
            if isinstance(values, Rows):
                if len(nodes) not in (1, width := len(values.columns)):
                    raise BadInput(f"'{link.source}' has {width} column(s), and {len(nodes)} parameters read it.")
                widths[indexes[0]] = width if len(nodes) == 1 else 0
                rows = values if indexes == list(range(self.count)) else None
                streams.append((indexes, _cells(values, whole=len(nodes) == 1)))
            elif len(first := list(islice(values, 2))) == 1:
                fixed |= {_index(node): [decoded(node, first[0])] for node in nodes}
            else:
                streams.append((indexes, _items(link, nodes, chain(first, values))))
        # An empty list leaves no `?` in the statement.
        left = [width or None for index, width in widths.items() if self.list_sizes.get(index) != 0]
        return ParameterSets(_zip_streams(fixed, streams), left, bool(streams), rows)


def _index(node: Element) -> int:
    return int(node.get("position", "")) - 1


def _cells(rows: Rows, whole: bool) -> Iterator[_SourceValues]:
    for batch in rows.batches:
        columns = [
            [
                None
                if text is None
                else RowParameter(text, column if kind is column.kind else replace(column, kind=kind))
                for text, kind in each_value(column, values)
            ]
            for column, values in zip(rows.columns, batch.columns, strict=True)
        ]
        for row in zip(*columns, strict=True):
            yield [row] if whole else [[cell] for cell in row]


def _items(link: Input, nodes: list[Element], items: Iterator[bytes]) -> Iterator[_SourceValues]:
    while group := list(islice(items, len(nodes))):
        if len(group) < len(nodes):
            raise BadInput(f"{len(nodes)} parameters read '{link.source}', which ends with {len(group)} item(s) over.")
        yield [[decoded(node, item)] for node, item in zip(nodes, group, strict=True)]


def _zip_streams(
    fixed: dict[int, list[Parameter]], streams: list[tuple[list[int], Iterator[_SourceValues]]]
) -> Iterator[list[Parameter]]:
    values: dict[int, Sequence[Parameter]] = dict(fixed)
    while True:
        parts = [next(stream, None) for _, stream in streams]
        if streams and not any(parts):
            return
        for (indexes, _), part in zip(streams, parts, strict=True):
            if part is None:
                raise BadInput("The streams that feed the parameters differ in length.")
            values.update(zip(indexes, part, strict=True))
        yield [value for index in range(len(values)) for value in values[index]]
        if not streams:
            return
