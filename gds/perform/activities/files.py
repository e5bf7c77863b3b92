"""The files under one root."""

import re

from gds import markup
from gds.core.files import FilePath
from gds.errors import BadDocument, BadInput
from gds.markup import Element
from gds.perform.activities.arguments import TextArgument, link_of, written_bytes
from gds.perform.activity import Activity, Context, Output, Scope
from gds.resources.tree import listing
from gds.resources.tree.base import format_path, parse_path
from gds.resources.tree.store import FileResource
from gds.rows import copy

_PATH = '<xsd:element name="path" type="dai:TextOrInputType"/>'
_RECEIPT = '<xsd:element name="resultStream" type="dai:OutputType" minOccurs="0"/>'
# A name may well end in a space, but a line break around a path only lays the document out.
_LAYOUT = re.compile(r"\A[ \t]*+[\r\n]\s*+|(?<!\s)[ \t]*+[\r\n]\s*+\Z", re.ASCII)


class _FileActivity(Activity):
    needs = FileResource

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self._path = TextArgument(markup.child(node, "path"), lambda path: self._parse(_LAYOUT.sub("", path)))
        self.inputs = self._path.links

    def _parse(self, text: str) -> FilePath:
        if not (path := parse_path(text)):
            raise BadDocument("The path names no file.")
        return path


class ListDirectory(_FileActivity):
    """The activity that lists a folder's files as rows."""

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
            folder = files.stat(self._path.read(context), context.cancellation, is_folder=True)
            entries = files.walk(folder.path, self._is_deep, context.cancellation)
            copy(listing.rows_of(entries), context.rows(self.outputs[0]), context.cancellation.check)

    def _parse(self, text: str) -> FilePath:
        return parse_path(text)


class ReadFile(_FileActivity):
    """The activity that reads one file of a folder."""

    element = "readFile"
    schema = _PATH + '<xsd:element name="output" type="dai:OutputType"/>'

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self.outputs = (Output.of(node[-1]),)

    def run(self, context: Context) -> None:
        with context.turn() as files:
            file = files.stat(self._path.read(context), context.cancellation, is_folder=False)
            for chunk in files.read(file.path, context.cancellation):
                context.write(self.outputs[0], chunk)


class WriteFile(_FileActivity):
    """The activity that writes one file of a folder."""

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
            path = self._path.read(context)
            files.make_folders_above(path, context.cancellation)
            chunks = context.read(self._link) if self._link else [self._written]
            size = files.write(path, chunks, self._replaces, context.cancellation)
        context.write(self.outputs[0], markup.empty_element("writtenFile", path=format_path(path), bytes=str(size)))


class RemoveFile(_FileActivity):
    """The activity that removes one file of a folder."""

    element = "removeFile"
    schema = _PATH + _RECEIPT
    writes = True

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self.outputs = (Output.receipt_of(node, "resultStream"),)

    def run(self, context: Context) -> None:
        with context.turn() as files:
            entry = files.stat(self._path.read(context), context.cancellation)
            if entry.is_folder and next(files.list(entry.path, context.cancellation), None):
                raise BadInput(
                    f"The directory '{format_path(entry.path)}' is not empty.", hint="Remove its files first."
                )
            files.remove(entry, context.cancellation)
        context.write(self.outputs[0], markup.empty_element("removedFile", path=format_path(entry.path)))
