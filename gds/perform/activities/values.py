"""Streams of values: written out in the document, cut from text, or joined into larger ones."""

import codecs
import io
import re
import string
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

from gds import markup
from gds.core.settings import MEGABYTE, Limits
from gds.errors import BadInput, LimitExceeded
from gds.markup import Element
from gds.perform.activities.arguments import written_bytes
from gds.perform.activity import Activity, Context, Input, Output, Scope

_INPUT = '<xsd:element name="input" type="dai:InputType"/>'
_OUTPUT = '<xsd:element name="output" type="dai:OutputType"/>'


class _Value:
    """One value, gathered from parts."""

    def __init__(self, limits: Limits, context: Context) -> None:
        self._megabytes, self._reservation = limits.message_megabytes, context.reservation()
        self.data = bytearray()

    def add(self, part: bytes) -> None:
        self.data += part
        if len(self.data) > self._megabytes * MEGABYTE:
            raise LimitExceeded(f"One value is larger than {self._megabytes} MB (limits.message_megabytes).")
        self._reservation.cover(len(self.data))

    def take(self) -> bytes:
        whole = bytes(self.data)
        self.data.clear()
        return whole


class DataStore(Activity):
    """The activity that gives a list of items, written inline or taken from an input."""

    element = "dataStore"
    schema = f"""
        <xsd:choice>
          <xsd:element name="item" maxOccurs="unbounded">
            <xsd:complexType><xsd:simpleContent><xsd:extension base="xsd:string">
              <xsd:attribute name="encoding" type="dai:EncodingType"/>
            </xsd:extension></xsd:simpleContent></xsd:complexType>
          </xsd:element>{_INPUT}
        </xsd:choice>
        <xsd:element name="itemCursor" type="dai:OutputType"/>"""

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self._items = [written_bytes(item) for item in markup.children(node, "item")]
        self.inputs = tuple(map(Input.of, markup.children(node, "input")))
        self.outputs = (replace(Output.of(node[-1]), items=True, follows=next(iter(self.inputs), None)),)

    def run(self, context: Context) -> None:
        for item in context.read(self.inputs[0]) if self.inputs else self._items:
            context.write(self.outputs[0], item)


class StringTokenizer(Activity):
    """The activity that splits text into items."""

    element = "stringTokenizer"
    schema = f"""{_INPUT}
        <xsd:element name="delimiters" minOccurs="0">
          <xsd:simpleType>
            <xsd:restriction base="xsd:string"><xsd:minLength value="1"/></xsd:restriction>
          </xsd:simpleType>
        </xsd:element>{_OUTPUT}"""

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        given = node.findtext("{*}delimiters")
        self._keeps_empty = bool(given)
        self._splits_lines = "\n" in (given := given or string.whitespace)
        self._delimiter = re.compile(f"[{re.escape(''.join(set(given)))}]")
        self.inputs, self.outputs = (Input.of(node[0]),), (replace(Output.of(node[-1]), items=True),)

    def run(self, context: Context) -> None:
        link = self.inputs[0]
        chunks, gathered = context.read(link), _Value(self.scope.limits, context)
        for value in ([item] for item in chunks) if context.source_of(link).items else [chunks]:
            try:
                for token in self._tokens(value, gathered):
                    if token or self._keeps_empty:
                        context.write(self.outputs[0], token)
            except UnicodeDecodeError:
                raise BadInput(f"'{link.source}' is not UTF-8 text.", hint="Save it as UTF-8.") from None

    def _tokens(self, chunks: Iterable[bytes], token: _Value) -> Iterator[bytes]:
        decoder: codecs.IncrementalDecoder | io.IncrementalNewlineDecoder
        decoder = codecs.getincrementaldecoder("utf-8-sig")()
        if self._splits_lines:
            decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        pieces = (chunk[at : at + MEGABYTE] for chunk in chunks for at in range(0, len(chunk), MEGABYTE))
        for chunk in chain(pieces, [None]):
            first, *others = self._delimiter.split(decoder.decode(chunk or b"", chunk is None))
            token.add(first.encode())
            for part in others:
                yield token.take()
                token.add(part.encode())
        if token.data:
            yield token.take()


class BlockAggregator(Activity):
    """The activity that joins items into larger ones."""

    element = "blockAggregator"
    schema = f"""{_INPUT}
        <xsd:element name="numberOfBlocks" minOccurs="0">
          <xsd:simpleType>
            <xsd:restriction base="xsd:int"><xsd:minInclusive value="1"/></xsd:restriction>
          </xsd:simpleType>
        </xsd:element>
        <xsd:element name="separator" type="xsd:string" minOccurs="0"/>{_OUTPUT}"""

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self._count = int(node.findtext("{*}numberOfBlocks") or 0)
        self._separator = (node.findtext("{*}separator") or "").encode()
        self.inputs = (Input.of(node[0]),)
        self.outputs = (replace(Output.of(node[-1]), follows=self.inputs[0] if self._count else None),)

    def run(self, context: Context) -> None:
        link = self.inputs[0]
        chunks = context.read(link)
        for chunk in self._joined(chunks, context) if context.source_of(link).items else chunks:
            context.write(self.outputs[0], chunk)

    def _joined(self, items: Iterator[bytes], context: Context) -> Iterator[bytes]:
        """Joining all makes one value of any size, so that one streams."""
        group, held = _Value(self.scope.limits, context), 0
        for item in items:
            part = self._separator + item if held else item
            held += 1
            if not self._count:
                yield part
                continue
            group.add(part)
            if held == self._count:
                yield group.take()
                held = 0
        if self._count and held:
            yield group.take()
