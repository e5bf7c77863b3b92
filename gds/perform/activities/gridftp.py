"""Delivery by GridFTP."""

from gds.markup import Element
from gds.perform.activities.url import DeliverFrom, DeliverTo
from gds.perform.activity import Scope
from gds.transport.base import Address
from gds.transport.gridftp.file_system import check_globus_can_name

_LOCATION = """
    <xsd:complexType>
      <xsd:attribute name="host" type="dai:NameType" use="required"/>
      <xsd:attribute name="port" type="xsd:unsignedShort"/>
      <xsd:attribute name="file" type="xsd:string" use="required"/>
    </xsd:complexType>"""


class DeliverFromGridFtp(DeliverFrom):
    """The activity that fetches a file from a GridFTP server."""

    element = "deliverFromGFTP"
    schema = f"""
        <xsd:element name="fromGFTP">{_LOCATION}</xsd:element>
        <xsd:element name="toLocal" type="dai:OutputType"/>"""

    def locate(self, location: Element) -> Address:
        return _locate(location, self.scope, write=False)


class DeliverToGridFtp(DeliverTo):
    """The activity that stores its input on a GridFTP server."""

    element = "deliverToGFTP"
    schema = f"""
        <xsd:element name="fromLocal" type="dai:InputType"/>
        <xsd:element name="toGFTP">{_LOCATION}</xsd:element>"""

    def locate(self, location: Element) -> Address:
        return _locate(location, self.scope, write=True)


def _locate(location: Element, scope: Scope, *, write: bool) -> Address:
    port = location.get("port")
    address = scope.remotes.locate_file(
        ("gsiftp", "ftp"), location.get("host", ""), int(port) if port else None, location.get("file", ""), write=write
    )
    check_globus_can_name(address)
    return address
