"""Many files in one request, as a tar archive."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from gds import markup
from gds.core.files import FilePath
from gds.errors import BadDocument, BadInput
from gds.markup import Element
from gds.perform.activities.files import PATH, RECEIPT, FileActivity, matching
from gds.perform.activities.xml_management import checking_contents
from gds.perform.activity import Context, Input, Output, Scope
from gds.resources.tree.base import TreeView, check_length
from gds.resources.tree.listing import exact_path
from gds.soap import tar


class ReadFiles(FileActivity):
    """The activity that packs files, and directories with all that they hold, into an archive."""

    element = "readFiles"
    schema = """
        <xsd:element name="path" maxOccurs="unbounded">
          <xsd:complexType><xsd:simpleContent><xsd:extension base="dai:TextOrInputType">
            <xsd:attribute name="ifMatch" type="xsd:token"/>
          </xsd:extension></xsd:simpleContent></xsd:complexType>
        </xsd:element>
        <xsd:element name="output" type="dai:OutputType"/>"""
    _takes_root = True

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        nodes = list(markup.children(node, "path"))
        paths = [self._path, *map(self._path_in, nodes[1:])]
        self._wanted = [(path, child.get("ifMatch")) for path, child in zip(paths, nodes, strict=True)]
        self.outputs = (replace(Output.of(node[-1]), base64=True),)

    def run(self, context: Context) -> None:
        with context.turn() as files:
            for chunk in tar.pack(self._members(files, context)):
                context.write(self.outputs[0], chunk)

    def _members(self, files: TreeView, context: Context) -> Iterator[tar.Member]:
        cancellation = context.cancellation
        for path, tag in self._wanted:
            top = matching(files, path.read(context), tag, cancellation)
            below = files.walk(top.path, True, cancellation, detailed=True) if top.is_folder else ()
            for entry in chain([top] if top.path else [], below):
                chunks = () if entry.is_folder else files.read_version(entry, cancellation)
                yield tar.Member(exact_path(entry.path), entry.size, entry.modified, chunks)


class WriteFiles(FileActivity):
    """The activity that unpacks an archive into a directory."""

    element = "writeFiles"
    schema = f"""{PATH}
        <xsd:element name="archive">
          <xsd:complexType>
            <xsd:attribute name="from" type="dai:NameType" use="required"/>
            <xsd:attribute name="replace" type="xsd:boolean"/>
          </xsd:complexType>
        </xsd:element>{RECEIPT}"""
    writes = True
    _takes_root = True

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self._archive = Input.of(node[1], takes_rows=False)
        self._replaces = markup.is_true(node[1], "replace")
        self.inputs += (self._archive,)

    def run(self, context: Context) -> None:
        cancellation, count, size = context.cancellation, 0, 0
        with context.turn() as files, checking_contents(self.scope, cancellation) as checked:
            files.ensure_folder(top := self._path.read(context), cancellation)
            for member in tar.unpack(context.read(self._archive)):
                path = self._path_of(member, top)
                if member.size is None:
                    files.ensure_folder(path, cancellation)
                else:
                    files.make_folders_above(path, cancellation)
                    chunks = checked(path, member.chunks)
                    files.write(path, chunks, self._replaces, cancellation, modified=member.modified)
                    count, size = count + 1, size + member.size
        self._report(context, "writtenFiles", top, files=str(count), bytes=str(size))

    def _path_of(self, member: tar.Member, top: FilePath) -> FilePath:
        try:
            check_length(path := top + self._parse(member.name))
        except BadDocument as error:
            raise BadInput(error.message, hint=error.hint) from None
        return path
