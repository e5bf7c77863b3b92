"""XPath, XUpdate and XQuery on an XML resource."""

from collections.abc import Iterable
from typing import Any, ClassVar, cast

from gds import markup
from gds.core.files import FileInfo, FilePath
from gds.errors import BadDocument, TransactionError
from gds.markup import Element
from gds.perform.activities.arguments import TextArgument, cut_out, without_declaration
from gds.perform.activities.xml_management import COLLECTION, RECEIPT, xml_path
from gds.perform.activity import Activity, Context, Output, Scope
from gds.resources.basex import xquery
from gds.resources.basex.resource import BaseX
from gds.resources.sandbox.protocol import SandboxTask
from gds.resources.sandbox.xpath import XPathExpression
from gds.resources.sandbox.xupdate import Modifications
from gds.resources.tree.base import TreeView
from gds.resources.tree.store import XmlResource
from gds.resources.tree.transaction import TreeTransaction

_DOCUMENTS = f'{COLLECTION}<xsd:element name="resourceId" type="dai:TextOrInputType" minOccurs="0"/>'
_VARIABLES = """
    <xsd:element name="variable" minOccurs="0" maxOccurs="unbounded">
      <xsd:complexType><xsd:simpleContent><xsd:extension base="dai:TextOrInputType">
        <xsd:attribute name="name" type="xsd:NCName" use="required"/>
      </xsd:extension></xsd:simpleContent></xsd:complexType>
    </xsd:element>"""
_QUERY = f"""{_VARIABLES}
    <xsd:element name="expression" type="dai:TextOrInputType"/>
    <xsd:element name="resourceSetStream" type="dai:OutputType"/>"""
_CHUNK_BYTES = 1 << 16
# Parsing takes many times the text, so a longer expression is checked only by the sandbox, when it runs.
_LONGEST_CHECKED = 1 << 16


class _Statement(Activity):
    needs: ClassVar[type] = XmlResource

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self._collection = TextArgument(markup.child(node, "collection"), xml_path)
        named = markup.child(node, "resourceId")
        self._document = None if named is None else TextArgument(named, _document_path)
        self._variables = {
            child.get("name", "").strip(): TextArgument(child, _xml_text) for child in markup.children(node, "variable")
        }
        if len(self._variables) < len(list(markup.children(node, "variable"))):
            raise BadDocument("Two variables have the same name.")
        texts: list[TextArgument[Any] | None] = [self._collection, self._document, *self._variables.values()]
        self.inputs = tuple(link for text in texts if text for link in text.links)

    def _start(self, documents: TreeView, context: Context) -> FileInfo:
        collection = documents.stat(self._collection.read(context), context.cancellation, is_folder=True)
        if not self._document:
            return collection
        return documents.stat(collection.path + self._document.read(context), context.cancellation, is_folder=False)

    def _values(self, context: Context) -> dict[str, str]:
        return {name: value.read(context) for name, value in self._variables.items()}

    def _send(self, resources: Iterable[bytes], context: Context) -> None:
        chunk = bytearray(b"<resourceSet>\n")
        for resource in resources:
            chunk += resource
            if len(chunk) >= _CHUNK_BYTES:
                context.write(self.outputs[0], bytes(chunk))
                chunk.clear()
        context.write(self.outputs[0], bytes(chunk) + b"</resourceSet>\n")


class XPathStatement(_Statement):
    """The activity that evaluates an XPath on each document of a collection."""

    element = "xPathStatement"
    processes = 1
    schema = f"""{_DOCUMENTS}
        <xsd:element name="namespace" minOccurs="0" maxOccurs="unbounded">
          <xsd:complexType><xsd:simpleContent><xsd:extension base="xsd:string">
            <xsd:attribute name="prefix" type="xsd:NCName" use="required"/>
          </xsd:extension></xsd:simpleContent></xsd:complexType>
        </xsd:element>{_QUERY}"""

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        declared = markup.children(node, "namespace")
        self._namespaces = {child.get("prefix", "").strip(): (child.text or "").strip() for child in declared}
        self._expression = TextArgument(node[-2], self._xpath)
        self.inputs += self._expression.links
        self.outputs = (Output.of(node[-1]),)

    def _xpath(self, text: str) -> bytes:
        if len(text) <= _LONGEST_CHECKED:
            XPathExpression(text, self._namespaces)
        return text.encode()

    def run(self, context: Context) -> None:
        with context.turn() as documents:
            program = self._expression.read(context)
            options = {"namespaces": self._namespaces, "variables": self._values(context)}
            with (
                documents.scan(self._start(documents, context), context.cancellation) as found,
                self.scope.sandbox.each_document(SandboxTask.XPATH, context.cancellation, program, **options) as ask,
            ):
                self._send((resource for path, data in found for resource in ask(path, data)), context)


class XUpdateStatement(_Statement):
    """The activity that applies an XUpdate to each document of a collection."""

    element = "xUpdateStatement"
    processes = 1
    schema = f"""{_DOCUMENTS}{_VARIABLES}
        <xsd:element name="expression">
          <xsd:complexType mixed="true">
            <xsd:sequence><xsd:any minOccurs="0" processContents="skip"/></xsd:sequence>
            <xsd:attribute name="from" type="dai:NameType"/>
          </xsd:complexType>
        </xsd:element>{RECEIPT}"""
    writes = True

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        expression = next(markup.children(node, "expression"))
        self._expression = TextArgument(expression, _modifications, cut_out(expression))
        self.inputs += self._expression.links
        self.outputs = (Output.receipt_of(node, "outputStream"),)

    def run(self, context: Context) -> None:
        modified, cancellation = 0, context.cancellation
        with context.turn() as documents:
            program, variables = self._expression.read(context), self._values(context)
            documents.lock(cancellation)
            with (
                documents.scan(self._start(documents, context), cancellation) as found,
                self.scope.sandbox.each_document(
                    SandboxTask.XUPDATE, cancellation, program, variables=variables
                ) as ask,
            ):
                for path, old in found:
                    if answer := list(ask(path, old)):
                        modified += int(answer[0])
                        documents.update(path, old, answer[1])
        context.write(self.outputs[0], b"<modifiedNodes>%d</modifiedNodes>" % modified)


class XQueryStatement(_Statement):
    """The activity that has BaseX run an XQuery."""

    element = "xQueryStatement"
    schema = _QUERY
    needs = BaseX

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self._expression = TextArgument(node[-2], xquery.checked)
        self.inputs += self._expression.links
        self.outputs = (Output.of(node[-1]),)

    def run(self, context: Context) -> None:
        server = cast(BaseX, self.scope.resource)
        with context.turn() as documents:
            if isinstance(documents, TreeTransaction) and documents.changes:
                raise TransactionError(
                    "BaseX runs an XQuery, and cannot see writes that have not been committed.",
                    hint="Send it before the writes or after their commit, or use xPathStatement.",
                )
            with server.query(self._expression.read(context), self._values(context), context.cancellation) as found:
                self._send(found, context)


def _document_path(text: str) -> FilePath:
    if not (path := xml_path(text)):
        raise BadDocument("The resourceId is empty.", hint="Leave it out to mean every document.")
    return path


def _xml_text(text: str) -> str:
    if found := markup.FORBIDDEN.search(text):
        raise BadDocument(f"A variable holds U+{ord(found[0]):04X}, which XML cannot carry.")
    return text


def _modifications(text: str) -> bytes:
    if len(program := without_declaration(text)) <= _LONGEST_CHECKED:
        Modifications(program, {}, only_check=True)
    return program
