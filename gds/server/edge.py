"""The HTTP edge: the only asynchronous code. It reads a request, hands it to a thread, and sends the reply."""

import email.message
from collections.abc import Sequence
from functools import lru_cache, partial
from urllib.parse import urlsplit

from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from gds import markup
from gds.container.access.caller import Caller
from gds.container.calls import peers
from gds.container.calls.decompression import Decompressor
from gds.container.ogsi.container import Container
from gds.container.ogsi.service import StreamedBody, StreamedReply
from gds.core.hosts import is_loopback
from gds.core.settings import Server
from gds.errors import (
    BadMessage,
    GdsError,
    NoSuchService,
    NoSuchStream,
    NotAuthenticated,
    NotPermitted,
    explained,
)
from gds.markup import Element
from gds.server import wsdl
from gds.server.calling import call_on
from gds.server.dispatch import Dispatcher
from gds.server.identity import ConnectionFacts, identify
from gds.server.messages import Message
from gds.server.monitoring import CallFacts
from gds.server.negotiation import coding_for
from gds.server.pages import PageRequest, Pages, response_of
from gds.server.streaming import Choose, StreamResponse, negotiated, on_a_thread
from gds.server.uploads import EarlyFault, receive_body
from gds.soap import addresses, envelope


class Edge:
    """An ASGI application."""

    def __init__(self, container: Container, server: Server, pages: Sequence[Pages]) -> None:
        self._pages = pages
        self._server = server
        self._container = container
        self._dispatcher = Dispatcher()
        self._public_host = urlsplit(container.public_url).hostname

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        fault = partial(self._fault, request)
        try:
            reply = await self._answer(request)
        except ClientDisconnect:
            return
        except Exception as error:
            error = CallFacts.of(request).refusal = explained(error)
            reply = EarlyFault(fault(error)) if request.method == "PUT" else fault(error)
        response = StreamResponse(reply, fault, self._chooser(request)) if isinstance(reply, StreamedReply) else reply
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response | StreamedReply:
        if self._is_from_a_web_page(request):
            return PlainTextResponse(
                "The Host or Origin header names another site. Behind a proxy, set server.public_url.\n", 403
            )
        path: str = request.scope["path"]
        # A SOAP call to a page's address is owed a fault that says where the services are.
        is_soap = request.method == "POST" and "xml" in request.headers.get("content-type", "")
        pages = [it for it in self._pages if it.serves(path)]
        if request.method in ("GET", "HEAD", "POST") and pages and not is_soap:
            return await self._page(pages[0], request)
        if request.method == "POST":
            return await self._post(request)
        if request.method == "GET":
            return await on_a_thread(self._get, request)
        if request.method == "PUT" and addresses.STREAMS in path:
            return await self._put(path, request)
        return PlainTextResponse(
            "Use POST for SOAP, GET for WSDL, and GET or PUT for streams.\n", 405, {"Allow": "GET, POST"}
        )

    def _identify(self, request: Request, envelope: Element | None = None) -> Caller:
        (call := CallFacts.of(request)).envelope = envelope
        caller: Caller = request.scope.get(peers.CALLER) or identify(
            self._container.access, ConnectionFacts.of(request, self._server), request.headers, envelope
        )
        call.caller = caller
        return caller

    async def _page(self, pages: Pages, request: Request) -> Response:
        connection = ConnectionFacts.of(request, self._server)
        message = Message(self._container.memory, "utf-8", lambda _: Caller(address=connection.address))
        with message.held():
            try:
                body: bytes | GdsError = await message.receive(request)
            except GdsError as refusal:
                body = refusal
            asked = PageRequest.of(request, body, connection, partial(self._identify, request))
            return await on_a_thread(lambda: response_of(pages.answer(asked), self._chooser(request)))

    async def _post(self, request: Request) -> Response | StreamedReply:
        message = Message(self._container.memory, _charset(request), partial(self._identify, request))
        with message.held():
            work = partial(self._call, request, await message.receive(request))
            return await call_on(self._container.threads, work)

    def _call(self, request: Request, message: bytes) -> Response | StreamedReply:
        container, path = self._container, request.scope["path"].rstrip("/")
        if self._conceals_absence(path):
            # The message is judged step by step as a real resource's service would judge it.
            envelope.body_of(root := markup.parse(message, _charset(request), container.limits.xml_depth))
            container.check_may_learn_of_absence(path, self._identify(request, root))
        service = container.find(path)
        action = request.headers.get("SOAPAction", "").strip('"')
        reply = self._dispatcher.call(service, message, _charset(request), action, partial(self._identify, request))
        return reply if isinstance(reply, StreamedReply) else self._packed_xml(request, reply)

    def _chooser(self, request: Request) -> Choose:
        return partial(coding_for, request, self._server)

    def _packed_xml(self, request: Request, document: bytes) -> Response:
        return negotiated(document, envelope.CONTENT_TYPE, self._chooser(request))

    def _get(self, request: Request) -> Response | StreamedReply:
        """WSDL needs no credentials: it is the same for every service of a kind, and stub generators send none."""
        path, query = request.scope["path"], request.scope["query_string"].lower()
        if path.startswith(f"{addresses.SCHEMAS}/"):
            name = path.removeprefix(f"{addresses.SCHEMAS}/")
            return self._packed_xml(request, wsdl.document(name, self._container.public_url))
        path, stream = addresses.split_stream(path)
        if stream is not None:
            service = self._container.admitted(path, caller := self._identify(request), "getFully")
            return service.stream(stream, query == b"lossless=true", caller)
        port, site = self._port_at(path), self._container.public_url
        if query == b"wsdl":
            return self._packed_xml(request, wsdl.wsdl_of(port, site + path, site))
        return PlainTextResponse(f"This is a SOAP service, described at {site}{path}?wsdl\n")

    def _port_at(self, path: str) -> str:
        if self._conceals_absence(path):
            # Every resource has the same services, so any one of them serves as the pattern.
            path = f"{path.rpartition('/')[0]}/{self._container.access.resource_names[0]}"
        return self._container.find(path).port

    def _conceals_absence(self, path: str) -> bool:
        return bool(self._container.absent_resource_at(path)) and self._container.access.hides_resources_from(Caller())

    async def _put(self, path: str, request: Request) -> Response:
        unpacker = Decompressor(request.headers)
        if "Content-Range" in request.headers:
            raise BadMessage("A stream takes its bytes whole, with no Content-Range.", hint="putBlock sends parts.")
        if "Content-Length" not in request.headers and "Transfer-Encoding" not in request.headers:
            # HTTP reads that as an empty body, whatever follows the headers.
            raise BadMessage("A PUT needs a Content-Length, or the Transfer-Encoding chunked.")
        upload = unpacker.before(await on_a_thread(self._upload, path, request))
        await receive_body(request, upload)
        return _xml(envelope.around(markup.serialise(await on_a_thread(upload.finish))))

    def _upload(self, path: str, request: Request) -> StreamedBody:
        path, stream = addresses.split_stream(path)
        if stream is None:
            raise NoSuchStream("Only a session has streams.")
        return self._container.admitted(path, caller := self._identify(request), "putFully").upload(stream, caller)

    def _is_from_a_web_page(self, request: Request) -> bool:
        """Any page in the owner's browser can send to loopback, also under a name of its own that resolves there."""
        host, origin = request.headers.get("Host", "localhost"), request.headers.get("Origin")
        try:
            name = urlsplit(f"//{host}").hostname or ""
            own_origins = (host, urlsplit(self._container.public_url).netloc)
            foreign = origin is not None and urlsplit(origin).netloc not in own_origins
        except ValueError:
            return True
        return foreign or not (is_loopback(name) or name == self._public_host)

    def _fault(self, request: Request, cause: Exception) -> Response:
        error = explained(cause)
        originator = self._container.public_url + request.scope["raw_path"].decode("latin-1")
        service = self._container.deployed.get(request.scope["path"].rstrip("/"))
        detail = service.fault_for(error) if service else None
        response = _xml(
            envelope.fault(error, originator, self._container.clock(), detail), _status(error, request.method)
        )
        if isinstance(error, NotAuthenticated):
            # Some stubs send their password only after this challenge.
            response.headers["WWW-Authenticate"] = 'Basic realm="grid-data-service", charset="UTF-8"'
        return response


def _status(error: GdsError, method: str) -> int:
    if isinstance(error, NotAuthenticated):
        return 401
    if method == "POST":
        return 500
    return 404 if isinstance(error, NoSuchService | NoSuchStream) else 403 if isinstance(error, NotPermitted) else 500


def _xml(document: bytes, status: int = 200) -> Response:
    return Response(document, status, media_type=envelope.CONTENT_TYPE)


def _charset(request: Request) -> str | None:
    return _charset_in(request.headers.get("Content-Type", ""))


@lru_cache(32)
def _charset_in(content_type: str) -> str | None:
    headers = email.message.Message()
    headers["Content-Type"] = content_type
    return headers.get_content_charset()
