"""Delivery by URL, and what every delivery to or from a remote shares."""

from collections.abc import Iterator

from gds.container.staging import StagedDelivery
from gds.markup import Element
from gds.perform.activity import Activity, Context, Input, Output, Scope
from gds.transport.base import Address, Target


class DeliverFrom(Activity):
    """An activity that fetches from a remote. Its children are the location and `toLocal`."""

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        location, to_local = node
        self._address = self.locate(location)
        scope.remotes.source(self._address)
        self.origin = str(self._address)
        self.outputs = (Output.of(to_local),)

    def locate(self, location: Element) -> Address:
        raise NotImplementedError

    def run(self, context: Context) -> None:
        for chunk in self.scope.remotes.read(self._address, context.cancellation):
            context.write(self.outputs[0], chunk)


class DeliverTo(Activity):
    """An activity that delivers to a remote. Its children are `fromLocal` and the location."""

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        from_local, location = node
        self._address = self.locate(location)
        self._target = scope.remotes.target(self._address)
        self.replaces = self.destination = str(self._address)
        self.inputs = (Input.of(from_local),)

    def locate(self, location: Element) -> Address:
        raise NotImplementedError

    def run(self, context: Context) -> None:
        deliver(context.read(self.inputs[0]), self._target, self._address, self.scope, context)


def deliver(chunks: Iterator[bytes], target: Target, address: Address, scope: Scope, context: Context) -> None:
    """Stage the chunks, to be published when the whole request has succeeded."""
    delivery = StagedDelivery(scope.staging, scope.spool, address, context.cancellation)
    context.hold(delivery)
    delivery.stage(target, chunks)


class DeliverFromUrl(DeliverFrom):
    """The activity that fetches a URL."""

    element = "deliverFromURL"
    schema = """
        <xsd:element name="fromURL">
          <xsd:complexType><xsd:simpleContent><xsd:extension base="xsd:string">
            <xsd:attribute name="blockSizeInBytes" type="xsd:positiveInteger"/>
          </xsd:extension></xsd:simpleContent></xsd:complexType>
        </xsd:element>
        <xsd:element name="toLocal" type="dai:OutputType"/>"""

    def locate(self, location: Element) -> Address:
        return self.scope.remotes.locate((location.text or "").strip())


class DeliverToUrl(DeliverTo):
    """The activity that stores its input at a URL."""

    element = "deliverToURL"
    schema = """
        <xsd:element name="fromLocal" type="dai:InputType"/>
        <xsd:element name="toURL" type="xsd:string"/>"""

    def locate(self, location: Element) -> Address:
        return self.scope.remotes.locate((location.text or "").strip(), write=True)


class DeliverToFile(DeliverTo):
    """The activity that stores its input in a file on the server."""

    element = "deliverToFile"
    schema = """
        <xsd:element name="fromLocal" type="dai:InputType"/>
        <xsd:element name="toFile" type="xsd:string"/>"""

    def locate(self, location: Element) -> Address:
        if (file := (location.text or "").strip()).startswith("file:/"):
            return self.scope.remotes.locate(file, write=True)
        return self.scope.remotes.locate_file(("file",), "", None, file)
