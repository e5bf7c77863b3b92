"""The files under one root."""

import re
from datetime import UTC, datetime
from itertools import islice

import pyarrow as pa

from gds import markup
from gds.errors import BadDocument, BadInput, ValueDoesNotFit
from gds.markup import Element
from gds.perform.activities.text_argument import TextArgument, link_of, written_bytes
from gds.perform.activity import Activity, Context, Output, Scope
from gds.resources.tree.base import Place, TreeEntry, place_of, spell
from gds.resources.tree.store import FileResource
from gds.rows import Column, Kind, schema_of

_PATH = '<xsd:element name="path" type="dai:TextOrInputType"/>'
_RECEIPT = '<xsd:element name="resultStream" type="dai:OutputType" minOccurs="0"/>'
_COLUMNS = (
    Column("path", Kind.TEXT, "text"),
    Column("kind", Kind.TEXT, "text"),
    Column("bytes", Kind.BIGINT, "bigint"),
    Column("modified", Kind.INSTANT, "timestamptz"),
)
_BATCH_ROWS = 2000
# A name may well end in a space, but a line break around a path only lays the document out.
_LAYOUT = re.compile(r"\A[ \t]*+[\r\n]\s*+|(?<!\s)[ \t]*+[\r\n]\s*+\Z", re.ASCII)


class _FileActivity(Activity):
    needs = FileResource

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self._path = TextArgument(markup.child(node, "path"), lambda path: self._place_of(_LAYOUT.sub("", path)))
        self.inputs = self._path.links

    def _place_of(self, path: str) -> Place:
        if not (place := place_of(path)):
            raise BadDocument("The path names no file.")
        return place


class ListDirectory(_FileActivity):
    element = "listDirectory"
    schema = """
        <xsd:element name="path" type="dai:TextOrInputType" minOccurs="0"/>
        <xsd:element name="recursive" minOccurs="0"><xsd:complexType/></xsd:element>
        <xsd:element ref="dai:rowOutput"/>"""

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self._is_deep = markup.child(node, "recursive") is not None
        self.outputs = (scope.row_output(node),)

    def run(self, context: Context) -> None:
        with context.turn() as files:
            folder = files.require(self._path.read(context), True, context.cancellation)
            (rows := context.rows(self.outputs[0])).begin(_COLUMNS)
            entries = files.walk(folder.place, self._is_deep, context.cancellation)
            while batch := list(map(_row, islice(entries, _BATCH_ROWS))):
                rows.write(pa.record_batch(list(zip(*batch, strict=True)), schema=schema_of(_COLUMNS)))

    def _place_of(self, path: str) -> Place:
        return place_of(path)


def _row(entry: TreeEntry) -> tuple[str | None, ...]:
    path = spell(entry.place)
    try:
        path.encode()
    except UnicodeEncodeError:
        raise ValueDoesNotFit(
            f"The name '{markup.visible(path)}' is not UTF-8.", hint="The resource's owner can rename it."
        ) from None
    moment = datetime.fromtimestamp(entry.modified or 0, UTC).replace(tzinfo=None).isoformat(" ", "microseconds")
    modified = f"{moment.rstrip('0').rstrip('.')}+00"
    return (path, "directory", None, modified) if entry.is_folder else (path, "file", str(entry.size), modified)


class ReadFile(_FileActivity):
    element = "readFile"
    schema = _PATH + '<xsd:element name="output" type="dai:OutputType"/>'

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self.outputs = (Output.of(node[-1]),)

    def run(self, context: Context) -> None:
        with context.turn() as files:
            file = files.require(self._path.read(context), False, context.cancellation)
            with files.read(file.place, context.cancellation) as chunks:
                for chunk in chunks:
                    context.write(self.outputs[0], chunk)


class WriteFile(_FileActivity):
    element = "writeFile"
    schema = f"""{_PATH}
        <xsd:element name="content">
          <xsd:complexType><xsd:simpleContent><xsd:extension base="dai:TextOrInputType">
            <xsd:attribute name="replace" type="xsd:boolean"/>
          </xsd:extension></xsd:simpleContent></xsd:complexType>
        </xsd:element>{_RECEIPT}"""
    writes = True

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        content = node[1]
        self._link = link_of(content)
        if self._link and "encoding" in content.attrib:
            raise BadDocument("A stream is written as it is, so content takes `from` or `encoding`, but not both.")
        self._written = written_bytes(content)
        self._replaces = markup.is_true(content, "replace")
        self.inputs += (self._link,) if self._link else ()
        self.outputs = (Output.receipt_of(node, "resultStream"),)

    def run(self, context: Context) -> None:
        with context.turn() as files:
            place = self._path.read(context)
            files.make_folders_above(place, context.cancellation)
            chunks = context.read(self._link) if self._link else [self._written]
            size = files.write(place, chunks, self._replaces, context.cancellation)
        context.write(self.outputs[0], markup.empty_element("writtenFile", path=spell(place), bytes=str(size)))


class RemoveFile(_FileActivity):
    element = "removeFile"
    schema = _PATH + _RECEIPT
    writes = True

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self.outputs = (Output.receipt_of(node, "resultStream"),)

    def run(self, context: Context) -> None:
        with context.turn() as files:
            entry = files.require(self._path.read(context), None, context.cancellation)
            if entry.is_folder and next(files.walk(entry.place, False, context.cancellation), None):
                raise BadInput(f"The directory '{spell(entry.place)}' is not empty.", hint="Remove its files first.")
            files.remove(entry, context.cancellation)
        context.write(self.outputs[0], markup.empty_element("removedFile", path=spell(entry.place)))
