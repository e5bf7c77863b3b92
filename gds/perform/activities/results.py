"""Delivery to and from the caller."""

from gds import markup
from gds.markup import Element
from gds.perform.activity import Activity, Input, InputActivity, Output, Result, Scope


class DeliverToResponse(Activity):
    """The activity that puts its input in the reply."""

    element = "deliverToResponse"
    schema = '<xsd:element name="fromLocal" type="dai:InputType"/>'

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        link = Input.of(node[0])
        self.results = (Result(link.source, link),)


class OutputStream(Activity):
    """The activity that offers its input as a stream, for a caller to pull."""

    element = "outputStream"
    schema = """
        <xsd:element name="fromLocal" type="dai:InputType"/>
        <xsd:element name="reader" type="xsd:token" minOccurs="0" maxOccurs="unbounded"/>"""

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self.results = (Result(self.name, Input.of(node[0]), pulled=True),)
        self.guests = tuple(markup.texts(node, "reader"))


class InputStream(InputActivity):
    """The activity whose output is a stream that a caller sends."""

    element = "inputStream"
    origin = "stream"
    schema = """
        <xsd:element name="toLocal" type="dai:OutputType"/>
        <xsd:element name="sender" type="xsd:token" minOccurs="0" maxOccurs="unbounded"/>"""

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self.outputs = (Output.of(node[0]),)
        self.guests = tuple(markup.texts(node, "sender"))
