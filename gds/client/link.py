"""The one way in which the client calls a service, with faults and failures raised as our errors."""

import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlsplit

import requests

from gds import markup
from gds.client.http import FAILURES, Endpoint, Response, content_of, negotiation_with
from gds.core.cancellation import Cancellation
from gds.errors import BadMessage, GdsError, ServiceUnreachable
from gds.markup import GDS, Element
from gds.soap import addresses, data_addresses, envelope

_REPLY_SECONDS = 120


class HttpLink:
    """A link over one HTTP session. Unless it `keeps_connections`, none stays open between calls."""

    def __init__(self, http: requests.Session, *, keeps_connections: bool = False) -> None:
        self.http = http
        # Whether any call has had a reply.
        self.has_answered = False
        # Closing the session instead would run urllib3's finalizer, in which a Ctrl-C is lost.
        self._headers = {} if keeps_connections else {"Connection": "close"}
        self._keeps_connections = keeps_connections
        # That of the latest call. It holds the connections.
        self._endpoint: Endpoint | None = None

    def call(self, handle: str, request: Element, cancellation: Cancellation | None = None) -> Element:
        """The reply to an operation. A client is stopped by Ctrl-C, so it ignores `cancellation`."""
        message, headers = envelope.around(markup.serialise(request)), soap_headers(str(request.tag))
        return self._reply_in(handle, self.open("POST", handle, message, headers, _REPLY_SECONDS))

    def call_typed(self, port: str, handle: str, operation: str, **arguments: object) -> Any:
        """Call an operation with Python values. zeep writes the request and reads the reply, by that port's WSDL."""
        # zeep is slow to load, and most clients never come here.
        import zeep.exceptions

        described = _wsdl(port).bindings[GDS(f"{port}Binding")].get(operation)
        reply = self.call(handle, envelope.body_of(described.create(**arguments).content))
        try:
            return described.process_reply(reply.getroottree().getroot())
        except zeep.exceptions.Error as error:
            raise _not_a_service(handle, error.message) from None

    def put(self, handle: str, stream: str, chunks: Iterator[bytes]) -> None:
        url = handle + addresses.STREAMS + quote(stream, safe="")
        body, headers = negotiation_with(self.http, url).upload(filter(None, chunks))
        self._reply_in(url, self.open("PUT", url, body, headers))

    def open(
        self,
        method: str,
        url: str,
        body: bytes | Iterator[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        seconds: float | None = None,
    ) -> Response:
        """A successful response that is still to be read. Without `seconds`, the service may be silent for any time."""
        with raising_unreachable(url):
            if not (endpoint := self._endpoint) or endpoint.url != url:
                endpoint = Endpoint(self.http, url)
                self._endpoint = endpoint if self._keeps_connections else None
            response = endpoint.send(method, body, {**self._headers, **(headers or {})}, seconds)
        if response.status != HTTPStatus.OK:
            self._reply_in(url, response)
            raise _not_a_service(url, f"HTTP status {response.status}")
        return response

    def close(self) -> None:
        self._endpoint = None
        self.http.close()

    def _reply_in(self, url: str, response: Response) -> Element:
        with raising_unreachable(url), response:
            content = content_of(response, url)
        try:
            reply = envelope.body_of(markup.parse(content))
        except BadMessage:
            is_ok = response.status == HTTPStatus.OK
            symptom = "its reply is no whole SOAP message" if is_ok else f"HTTP status {response.status}"
            raise _not_a_service(url, symptom, content) from None
        if fault := envelope.error_in(reply):
            raise fault
        self.has_answered = True
        return reply


def soap_headers(tag: str) -> dict[str, str]:
    """For a request whose element has that qualified name."""
    return {"Content-Type": envelope.CONTENT_TYPE, "SOAPAction": f'"{tag.removeprefix("{").replace("}", "#")}"'}


def service_address(address: str) -> str:
    """A service's address as the user gave it, checked, and without any `?wsdl` that was copied with it."""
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
def raising_unreachable(address: str) -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        cause: BaseException = error
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise ServiceUnreachable(
                f"Cannot reach {address}: its certificate is not trusted: {cause.verify_message.rstrip('.')}.",
                hint="If the site's owner gave you a certificate, set GDS_CA to that file. Use the host name in it.",
            ) from None
        raise ServiceUnreachable(f"Cannot reach {address}: {getattr(cause, 'strerror', None) or cause}.") from None


@cache
def _wsdl(port: str) -> Any:
    """Our own copy spares three requests for each service. It holds no address and no credential."""
    from importlib.resources import files

    import zeep

    return zeep.Client(str(files("gds_wsdl") / f"{port}.wsdl")).wsdl  # type: ignore[no-untyped-call]


def _not_a_service(address: str, symptom: str, content: bytes = b"") -> GdsError:
    plain = re.match(rf"(.+//.+?){data_addresses.DATA}/([^/.]+)", address)
    if plain and addresses.SERVICES not in address:
        hint = f"Give the address of its factory: {plain[1]}{addresses.factory(plain[2])}"
        return BadMessage(f"{address} is a plain address, for programs such as curl.", hint=hint)
    start = " ".join(content[:200].decode(errors="replace").split())
    return ServiceUnreachable(f"{address} did not answer as a grid service: {symptom}. {start}".strip())
