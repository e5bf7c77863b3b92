"""Calls one service's operations through zeep, with its faults raised as our errors."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import requests
import zeep
import zeep.exceptions
from lxml import etree
from zeep.wsdl import Document

from gds.errors import BadMessage, GdsError, ServiceUnreachable
from gds.markup import GDS, Element
from gds.soap import envelope
from gds.soap.queries import by_names

# To connect, and to wait for a reply. A result takes as long as the service's own time limit allows.
OPERATION_TIMEOUT = (10, 120)
RESULT_TIMEOUT = (10, None)
_SETTINGS = zeep.Settings(xml_huge_tree=True)


@cache
def _description(port: str) -> Document:
    """Our own copy of the WSDL spares three requests for each service. It holds no address and no credential."""
    return zeep.Client(str(files("gds_wsdl") / f"{port}.wsdl"), settings=_SETTINGS).wsdl  # type: ignore[no-untyped-call]


class Stub:
    def __init__(self, port: str, address: str, http: requests.Session) -> None:
        self.address = checked(address)
        client = zeep.Client(  # type: ignore[no-untyped-call]
            _description(port),
            transport=zeep.Transport(session=http, operation_timeout=OPERATION_TIMEOUT),  # type: ignore[no-untyped-call]
            settings=_SETTINGS,
        )
        self._service = client.create_service(GDS(f"{port}Binding"), self.address)  # type: ignore[no-untyped-call]

    def call(self, operation: str, **arguments: object) -> Any:
        with reaching(self.address):
            try:
                return self._service[operation](**arguments)
            except zeep.exceptions.Fault as fault:
                if not etree.iselement(fault.detail):
                    raise not_a_service(self.address, fault.message) from None
                raise envelope.error_in(fault.detail, fault.message) from None
            except zeep.exceptions.TransportError as error:
                raise not_a_service(self.address, f"HTTP status {error.status_code}", error.content) from None
            except zeep.exceptions.Error as error:
                raise not_a_service(self.address, error.message) from None

    def query(self, expression: Element) -> list[Element]:
        return list(self.call("findServiceData", queryExpression={"_value_1": expression}))

    def service_data(self, *names: str) -> list[Element]:
        return self.query(by_names(*names))


def checked(address: str) -> str:
    """A service's address, also where it was copied with its `?wsdl`."""
    try:
        parts = urlsplit(address.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.netloc:
            return parts._replace(query="", fragment="").geturl()
    except ValueError:
        pass
    raise BadMessage(
        "That is not the address of a service.",
        hint="Write it like http://127.0.0.1:8080/ogsa/services/ogsadai/NAME; `gds find SITE` lists them.",
    )


@contextmanager
def reaching(address: str) -> Iterator[None]:
    try:
        yield
    except requests.RequestException as error:
        cause: BaseException = error
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise ServiceUnreachable(
                f"Cannot reach {address}: its certificate is not trusted: {cause.verify_message.rstrip('.')}.",
                hint="If the site's owner gave you a certificate, set GDS_CA to that file. Use the host name in it.",
            ) from None
        raise ServiceUnreachable(f"Cannot reach {address}: {getattr(cause, 'strerror', None) or cause}.") from None


def not_a_service(address: str, what: str, content: bytes | None = None) -> GdsError:
    said = " ".join((content or b"")[:200].decode(errors="replace").split())
    return ServiceUnreachable(f"{address} did not answer as a grid service: {what}. {said}".strip())
