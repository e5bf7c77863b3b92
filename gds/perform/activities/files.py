"""The files and directories of a resource. In an XML resource, they are its documents and collections."""

import re
from collections.abc import Iterator
from typing import ClassVar

from gds import markup
from gds.core.cancellation import Cancellation
from gds.core.files import FileInfo, FilePath
from gds.errors import BadDocument, BadInput, PreconditionFailed, Subcode
from gds.markup import Element
from gds.perform.activities.arguments import TextArgument, link_of, written_bytes
from gds.perform.activities.xml_management import check_is_document, check_xml_names, checking_contents
from gds.perform.activity import Activity, Context, Output, Scope
from gds.resources.tree import listing
from gds.resources.tree.base import TreeView, format_path, parse_path
from gds.resources.tree.store import TreeResource, XmlResource
from gds.resources.tree.transaction import TreeTransaction
from gds.rows import copy
from gds.soap import lifetime

PATH = '<xsd:element name="path" type="dai:TextOrInputType"/>'
RECEIPT = '<xsd:element name="resultStream" type="dai:OutputType" minOccurs="0"/>'
_IF_MATCH = '<xsd:element name="ifMatch" type="xsd:token" minOccurs="0"/>'
# A name may well end in a space, but a line break around a path only lays the document out.
_LAYOUT = re.compile(r"\A[ \t]*+[\r\n]\s*+|(?<!\s)[ \t]*+[\r\n]\s*+\Z", re.ASCII)


def _flag(name: str) -> str:
    return f'<xsd:element name="{name}" minOccurs="0"><xsd:complexType/></xsd:element>'


def _replacing(name: str, more: str = "") -> str:
    return f"""
        <xsd:element name="{name}">
          <xsd:complexType><xsd:simpleContent><xsd:extension base="dai:TextOrInputType">
            <xsd:attribute name="replace" type="xsd:boolean"/>{more}
          </xsd:extension></xsd:simpleContent></xsd:complexType>
        </xsd:element>"""


def matching(
    files: TreeView, path: FilePath, tag: str | None, cancellation: Cancellation, is_folder: bool | None = None
) -> FileInfo:
    """What is at the path. With the tag of an `ifMatch`, it must be a file that has it."""
    if tag is None:
        return files.stat(path, cancellation, is_folder=is_folder)
    if (file := files.find(path, cancellation)) and not file.is_folder and file.tag == tag:
        return file
    raise PreconditionFailed(
        f"'{format_path(path)}' has been changed or removed since its tag was read.", subcode=Subcode.CHANGED
    )


class FileActivity(Activity):
    """An activity with a `path`."""

    needs = TreeResource
    _takes_root: ClassVar[bool] = False

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self._is_xml = isinstance(scope.resource, XmlResource)
        self._path = self._path_in(markup.child(node, "path"))
        self._tag = next(iter(markup.texts(node, "ifMatch")), None)
        self._is_recursive = markup.child(node, "recursive") is not None
        self._needs_parent = markup.child(node, "needsParent") is not None
        if self.writes:
            self.processes = int(self._is_xml)
            self.outputs = (Output.receipt_of(node, "resultStream"),)

    def _path_in(self, node: Element | None) -> TextArgument[FilePath]:
        # A path in base64 has no layout.
        is_exact = node is not None and "encoding" in node.attrib and "from" not in node.attrib
        argument = TextArgument(node, lambda text: self._parse(text if is_exact else _LAYOUT.sub("", text)))
        self.inputs += argument.links
        return argument

    def _parse(self, text: str) -> FilePath:
        if not (path := parse_path(text)) and not self._takes_root:
            raise BadDocument("The path names no file.", hint="Name something below the resource's root.")
        return check_xml_names(path) if self._is_xml else path

    def _make_parents(self, files: TreeTransaction, path: FilePath, cancellation: Cancellation) -> None:
        if not self._needs_parent:
            files.make_folders_above(path, cancellation)

    def _report(self, context: Context, element: str, path: FilePath, **more: str) -> None:
        context.write(self.outputs[0], markup.empty_element(element, path=format_path(path), **more))


class StatFile(FileActivity):
    """The activity that gives a row for each of its paths that exists."""

    element = "statFile"
    schema = """
        <xsd:element name="path" type="dai:TextOrInputType" maxOccurs="unbounded"/>
        <xsd:element ref="dai:rowOutput"/>"""
    _takes_root = True

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self._paths = [self._path, *map(self._path_in, list(node)[1:-1])]
        self.outputs = (scope.row_output(node),)

    def run(self, context: Context) -> None:
        with context.turn() as files:
            entries = filter(None, (files.find(path.read(context), context.cancellation) for path in self._paths))
            rows = listing.rows_of(entries, listing.TAGGED_COLUMNS)
            copy(rows, context.rows(self.outputs[0]), context.cancellation.check)


class ListDirectory(FileActivity):
    """The activity that lists a directory as rows."""

    element = "listDirectory"
    schema = f"""
        <xsd:element name="path" type="dai:TextOrInputType" minOccurs="0"/>{_flag("recursive")}{_flag("tags")}
        <xsd:element ref="dai:rowOutput"/>"""
    _takes_root = True

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self._columns = listing.COLUMNS if markup.child(node, "tags") is None else listing.TAGGED_COLUMNS
        self.outputs = (scope.row_output(node),)

    def run(self, context: Context) -> None:
        with context.turn() as files:
            folder = files.stat(self._path.read(context), context.cancellation, is_folder=True)
            entries = files.walk(folder.path, self._is_recursive, context.cancellation, detailed=True)
            copy(listing.rows_of(entries, self._columns), context.rows(self.outputs[0]), context.cancellation.check)


class ReadFile(FileActivity):
    """The activity that reads a file, or a range of its bytes."""

    element = "readFile"
    schema = f"""{PATH}{_IF_MATCH}
        <xsd:element name="range" minOccurs="0">
          <xsd:complexType>
            <xsd:attribute name="offset" type="xsd:unsignedLong"/>
            <xsd:attribute name="length" type="xsd:unsignedLong"/>
          </xsd:complexType>
        </xsd:element>
        <xsd:element name="output" type="dai:OutputType"/>"""

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        given = {name: int(value) for child in markup.children(node, "range") for name, value in child.items()}
        self._offset, self._length = given.get("offset", 0), given.get("length")
        self.outputs = (Output.of(node[-1]),)

    def run(self, context: Context) -> None:
        with context.turn() as files:
            file = matching(files, self._path.read(context), self._tag, context.cancellation, is_folder=False)
            if self._offset > (file.size or 0):
                raise BadInput(f"'{format_path(file.path)}' has {file.size} bytes, so the range starts past its end.")
            if self._tag is None:
                chunks = files.read(file.path, context.cancellation, self._offset)
            else:
                chunks = files.read_version(file, context.cancellation, self._offset)
            for chunk in filter(None, chunks if self._length is None else _first_bytes(chunks, self._length)):
                context.write(self.outputs[0], chunk)


def _first_bytes(chunks: Iterator[bytes], count: int) -> Iterator[bytes]:
    for chunk in chunks:
        yield chunk[:count]
        if (count := count - len(chunk)) <= 0:
            return


class WriteFile(FileActivity):
    """The activity that writes one file."""

    element = "writeFile"
    _CONTENT = _replacing("content", '<xsd:attribute name="modified" type="xsd:dateTime"/>')
    schema = PATH + _IF_MATCH + _flag("needsParent") + _CONTENT + RECEIPT
    writes = True

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        content = next(markup.children(node, "content"))
        self._link = link_of(content)
        if self._link and "encoding" in content.attrib:
            raise BadDocument("A stream is written as it is, so content takes `from` or `encoding`, but not both.")
        self._written = written_bytes(content)
        self._replaces = markup.is_true(content, "replace") or self._tag is not None
        self._modified = lifetime.time_in(content, "modified")
        self.inputs += (self._link,) if self._link else ()

    def run(self, context: Context) -> None:
        cancellation = context.cancellation
        with context.turn() as files, checking_contents(self.scope, cancellation) as checked:
            path = self._path.read(context)
            if self._tag is not None:
                matching(files, path, self._tag, cancellation)
            self._make_parents(files, path, cancellation)
            chunks = checked(path, context.read(self._link) if self._link else [self._written])
            size = files.write(path, chunks, self._replaces, cancellation, modified=self._modified, tag=self._tag)
        self._report(context, "writtenFile", path, bytes=str(size))


class MakeDirectory(FileActivity):
    """The activity that makes a directory."""

    element = "makeDirectory"
    schema = PATH + _flag("needsParent") + RECEIPT
    writes = True

    def run(self, context: Context) -> None:
        with context.turn() as files:
            self._make_parents(files, path := self._path.read(context), context.cancellation)
            files.make_folder(path, context.cancellation)
        self._report(context, "madeDirectory", path)


class _Relocation(FileActivity):
    schema = PATH + _IF_MATCH + _flag("needsParent") + _replacing("to") + RECEIPT
    writes = True
    _keeps_source: ClassVar[bool]

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self._to = self._path_in(to := next(markup.children(node, "to")))
        self._replaces = markup.is_true(to, "replace")

    def run(self, context: Context) -> None:
        cancellation = context.cancellation
        with context.turn() as files:
            entry, to = matching(files, self._path.read(context), self._tag, cancellation), self._to.read(context)
            if self._is_xml and not entry.is_folder:
                check_is_document(to, lambda: next(files.read_version(entry, cancellation)))
            self._make_parents(files, to, cancellation)
            (files.copy if self._keeps_source else files.move)(entry, to, self._replaces, cancellation)
        self._report(context, "copiedFile" if self._keeps_source else "movedFile", entry.path, to=format_path(to))


class MoveFile(_Relocation):
    """The activity that moves a file, or a directory with all that it holds."""

    element = "moveFile"
    _keeps_source = False


class CopyFile(_Relocation):
    """The activity that copies a file, or a directory with all that it holds."""

    element = "copyFile"
    _keeps_source = True


class RemoveFile(FileActivity):
    """The activity that removes a file or a directory."""

    element = "removeFile"
    schema = PATH + _IF_MATCH + _flag("recursive") + RECEIPT
    writes = True

    def run(self, context: Context) -> None:
        with context.turn() as files:
            entry = matching(files, self._path.read(context), self._tag, context.cancellation)
            if entry.is_folder and not self._is_recursive and next(files.list(entry.path, context.cancellation), None):
                raise BadInput(
                    f"The {files.nouns.folder} '{format_path(entry.path)}' is not empty.",
                    hint="To remove all that it holds, ask for `recursive`.",
                    subcode=Subcode.NOT_EMPTY,
                )
            files.remove(entry, context.cancellation, tag=self._tag)
        self._report(context, "removedFile", entry.path)
