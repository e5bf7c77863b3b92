"""Serves our WSDL and schemas as they are written, but for their addresses."""

from importlib.resources import files

from lxml import etree

from gds.errors import NoSuchService
from gds.markup import WSDL_SOAP, XSD
from gds.soap import addresses


def wsdl_of(port: str, handle: str, site: str) -> bytes:
    return _addressed(f"{port}.wsdl", handle, site)


def document(name: str, site: str) -> bytes:
    """A schema, or the WSDL of a kind of service: stubs for sessions are compiled before there is one to ask."""
    if name not in (file.name for file in files("gds_wsdl").iterdir() if file.is_file()):
        raise NoSuchService(f"There is no schema or WSDL '{name}'.")
    return _addressed(name, f"{site}/", site) if name.endswith(".wsdl") else (files("gds_wsdl") / name).read_bytes()


def _addressed(name: str, handle: str, site: str) -> bytes:
    root = etree.fromstring((files("gds_wsdl") / name).read_bytes())
    for address in root.iter(WSDL_SOAP("address")):
        address.set("location", handle)
    for schema in root.iter(XSD("import")):
        schema.set("schemaLocation", f"{site}{addresses.SCHEMAS}/{schema.get('schemaLocation')}")
    return etree.tostring(root.getroottree(), encoding="UTF-8", xml_declaration=True)
