"""The collections and documents of an XML resource."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from gds import markup
from gds.core.cancellation import Cancellation
from gds.core.files import FilePath
from gds.errors import BadDocument, BadInput
from gds.markup import Element
from gds.perform.activities.arguments import TextArgument, cut_out, link_of
from gds.perform.activity import Activity, Context, Output, Scope
from gds.resources.sandbox.document import is_document
from gds.resources.sandbox.protocol import SandboxTask
from gds.resources.tree.base import TreeView, format_path, parse_path, read_document
from gds.resources.tree.store import XmlResource
from gds.resources.tree.transaction import TreeTransaction

COLLECTION = '<xsd:element name="collection" type="dai:TextOrInputType" minOccurs="0"/>'
RECEIPT = '<xsd:element name="outputStream" type="dai:OutputType" minOccurs="0"/>'
_NAME = '<xsd:attribute name="name" type="xsd:string" use="required"/>'
_DECLARATION = b'<?xml version="1.0" encoding="UTF-8"?>\n'


def xml_path(text: str) -> FilePath:
    return check_xml_names(parse_path(text.strip()))


def check_xml_names(path: FilePath) -> FilePath:
    """Only names that a folder and BaseX can both hold, so that requests mean the same on either."""
    if any("\\" in name or name.endswith(".") or markup.FORBIDDEN.search(name) for name in path):
        shown = markup.visible(format_path(path))
        raise BadDocument(f"The name '{shown}' has a backslash, a control character or a final dot.")
    return path


def check_is_document(path: FilePath, head: Callable[[], bytes]) -> None:
    if not is_document(path[-1], head):
        raise BadInput(
            f"'{format_path(path)}' would not be known for an XML document.",
            hint="End its name in .xml, or start it with an XML declaration.",
        )


@contextmanager
def checking_contents(
    scope: Scope, cancellation: Cancellation
) -> Iterator[Callable[[FilePath, Iterable[bytes]], Iterable[bytes]]]:
    """A filter for the files that are to be stored. An XML resource takes only well-formed documents."""

    def checked(path: FilePath, chunks: Iterable[bytes]) -> Iterator[bytes]:
        data = read_document(path, chunks, scope.limits)
        check_is_document(path, lambda: data)
        list(started()(path, data))
        yield data

    with ExitStack() as stack:
        started = cache(lambda: stack.enter_context(scope.sandbox.each_document(SandboxTask.CHECK, cancellation)))
        yield checked if isinstance(scope.resource, XmlResource) else lambda _, chunks: chunks


def _named(element: str) -> str:
    return f'<xsd:element name="{element}"><xsd:complexType>{_NAME}</xsd:complexType></xsd:element>'


class _Management(Activity):
    needs = XmlResource
    # Whether it manages collections or documents, and what its outputs call them.
    _of_folders: bool
    _noun: str

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        collection = markup.child(node, "collection")
        self._collection = TextArgument(collection, xml_path)
        self._command = node[0 if collection is None else 1]
        self._verb = markup.local_name(self._command).removesuffix("s").removesuffix(self._noun)
        self._name = xml_path(self._command.get("name", ""))
        if self._verb != "list" and not self._name:
            raise BadDocument(f"{markup.local_name(self._command)} needs a name.")
        self.writes = self._verb in ("create", "remove")
        if not self.writes and node[-1] is self._command:
            raise BadDocument(f"{markup.local_name(self._command)} needs an outputStream.")
        self.inputs = self._collection.links
        self.outputs = (Output.receipt_of(node, "outputStream") if self.writes else Output.of(node[-1]),)

    def run(self, context: Context) -> None:
        cancellation, output = context.cancellation, self.outputs[0]
        with context.turn() as documents:
            path = documents.stat(self._collection.read(context), cancellation, is_folder=True).path + self._name
            if self._verb == "list":
                self._list(documents, path, context)
            elif self._verb == "get":
                for chunk in documents.read(documents.stat(path, cancellation, is_folder=False).path, cancellation):
                    context.write(output, chunk)
            elif self._verb == "remove":
                documents.remove(documents.stat(path, cancellation, is_folder=self._of_folders), cancellation)
            else:
                self._create(documents, path, context)
        if self.writes:
            context.write(output, markup.empty_element(f"{self._verb}d{self._noun}", name=format_path(self._name)))

    def _create(self, documents: TreeTransaction, path: FilePath, context: Context) -> None:
        documents.make_folder(path, context.cancellation)

    def _list(self, documents: TreeView, path: FilePath, context: Context) -> None:
        entries = documents.walk(path, False, context.cancellation)
        names = [markup.visible(entry.path[-1]) for entry in entries if entry.is_folder == self._of_folders]
        root, listed = f"{self._noun.lower()}Names", "".join(f"<name>{markup.escape(name)}</name>" for name in names)
        context.write(self.outputs[0], f'<{root} count="{len(names)}">{listed}</{root}>'.encode())


class XmlCollectionManagement(_Management):
    """The activity that lists, creates and removes collections."""

    element = "xmlCollectionManagement"
    schema = f"""{COLLECTION}
        <xsd:choice>
          {_named("createCollection")}
          {_named("removeCollection")}
          <xsd:element name="listCollections"><xsd:complexType/></xsd:element>
        </xsd:choice>{RECEIPT}"""
    _of_folders, _noun = True, "Collection"


class XmlResourceManagement(_Management):
    """The activity that lists, reads, stores and removes documents."""

    element = "xmlResourceManagement"
    processes = 1
    schema = f"""{COLLECTION}
        <xsd:choice>
          <xsd:element name="createResource">
            <xsd:complexType mixed="true">
              <xsd:sequence><xsd:any minOccurs="0" processContents="skip"/></xsd:sequence>
              {_NAME}
              <xsd:attribute name="from" type="dai:NameType"/>
              <xsd:attribute name="replace" type="xsd:boolean"/>
            </xsd:complexType>
          </xsd:element>
          {_named("getResource")}
          {_named("removeResource")}
          <xsd:element name="listResources"><xsd:complexType/></xsd:element>
        </xsd:choice>{RECEIPT}"""
    _of_folders, _noun = False, "Resource"

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self._link = link_of(self._command)
        self._inline = cut_out(self._command)
        self.inputs += (self._link,) if self._link else ()
        if self._verb == "create" and not (self._link or self._inline):
            raise BadDocument("createResource needs either a document or `from`.")

    def _create(self, documents: TreeTransaction, path: FilePath, context: Context) -> None:
        replaces = markup.is_true(self._command, "replace")
        chunks = context.read(self._link) if self._link else [_DECLARATION, self._inline]
        with checking_contents(self.scope, context.cancellation) as checked:
            documents.write(path, checked(path, chunks), replaces, context.cancellation)
