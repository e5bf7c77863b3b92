"""Delivery by GridFTP."""

from gds.markup import Element
from gds.perform.activities.url import DeliverFrom, DeliverTo
from gds.perform.activity import Scope
from gds.transport.base import Address
from gds.transport.gridftp.file_system import check_globus_can_name

_PLACE = """
    <xsd:complexType>
      <xsd:attribute name="host" type="dai:NameType" use="required"/>
      <xsd:attribute name="port" type="xsd:unsignedShort"/>
      <xsd:attribute name="file" type="xsd:string" use="required"/>
    </xsd:complexType>"""


class DeliverFromGridFtp(DeliverFrom):
    element = "deliverFromGFTP"
    schema = f"""
        <xsd:element name="fromGFTP">{_PLACE}</xsd:element>
        <xsd:element name="toLocal" type="dai:OutputType"/>"""

    def locate(self, place: Element) -> Address:
        return _locate(place, self.scope, write=False)


class DeliverToGridFtp(DeliverTo):
    element = "deliverToGFTP"
    schema = f"""
        <xsd:element name="fromLocal" type="dai:InputType"/>
        <xsd:element name="toGFTP">{_PLACE}</xsd:element>"""

    def locate(self, place: Element) -> Address:
        return _locate(place, self.scope, write=True)


def _locate(place: Element, scope: Scope, *, write: bool) -> Address:
    port = place.get("port")
    address = scope.remotes.locate_file(
        ("gsiftp", "ftp"), place.get("host", ""), int(port) if port else None, place.get("file", ""), write=write
    )
    check_globus_can_name(address)
    return address
