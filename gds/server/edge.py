"""The HTTP edge: picks a request's route, applies the site's policy, calls the route on a thread, sends the reply."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from urllib.parse import urlsplit

import starlette.requests
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gds.container.calls import peers
from gds.container.calls.link import record_refusal
from gds.container.site import Site
from gds.core.hosts import is_loopback
from gds.core.threads import Steps
from gds.errors import NotPermitted, to_public_error
from gds.server import replies
from gds.server.bodies import StreamedBodyReader, WholeBodyReader
from gds.server.calling import Call, CallScheduler, call_on
from gds.server.compression import Compression
from gds.server.forwarding import Forwarder
from gds.server.routes import Request, Response, Route

# Some stubs send their password only after this challenge.
_CHALLENGE = ("WWW-Authenticate", 'Basic realm="grid-data-service", charset="UTF-8"')
# No browser may run what is in a reply, unless that is a page with a policy of its own.
_SANDBOX = (b"content-security-policy", b"sandbox; default-src 'none'")
_FOREIGN = "The Host or Origin header names another site."


class Edge:
    """The site's ASGI application. `own_headers` are those that the HTTP server adds to every reply."""

    def __init__(self, site: Site, routes: Sequence[Route], own_headers: Collection[str]) -> None:
        self._site, self._container = site, site.container
        self._routes = sorted(routes, key=lambda route: -len(route.path))
        self._no_route = _NoRoute(site)
        self._forwarder = Forwarder(site.container, own_headers)
        self._scheduler = CallScheduler(site.container.threads)
        self._public_url = urlsplit(site.container.public_url)
        self._is_foreign = lru_cache(16)(self._names_another_site)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_sandboxed(message: Message) -> None:
            if message["type"] == "http.response.start" and _SANDBOX[0] not in dict(message["headers"]):
                message["headers"] = [*message["headers"], _SANDBOX]
            await send(message)

        request = Request(self._site, starlette.requests.Request(scope, receive))
        route = next((route for route in self._routes if route.matches(request)), self._no_route)
        here, failure = partial(self._answer_here, route, request), partial(route.failure, request)
        path, proof = route.service_path(request), request.headers.get(peers.HEADER)
        await self._forwarder.answer(path, proof, here, failure, scope, receive, send_sandboxed)

    async def _answer_here(self, route: Route, request: Request, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            reply = await self._read_and_call(route, request)
        except starlette.requests.ClientDisconnect:
            return
        finally:
            # The message may be large, and a streamed reply keeps its request for long.
            request.content, request.call.envelope, request.call.refusal = b"", None, None
        await reply(scope, receive, send)

    async def _read_and_call(self, route: Route, request: Request) -> ASGIApp:
        call: Callable[..., Awaitable[ASGIApp]] = partial(self._scheduler.submit, partial(self._call, route, request))
        headers = request.headers
        if route.checks_origin and self._is_foreign(headers.get("Host", "localhost"), headers.get("Origin")):
            return await call_on(self._container.threads, partial(self._refuse_other_site, route, request))
        if route.streams_body:
            with StreamedBodyReader(request, self._container.limits) as request.content:
                # It waits for the event loop, so the loop must not wait for it.
                return await call(is_quick=False)
        if request.method in ("GET", "HEAD"):
            return await call()
        with WholeBodyReader(request, self._container.memory, self._container.threads) as reader:
            try:
                request.content = await reader.read()
            except starlette.requests.ClientDisconnect:
                raise
            except Exception as error:
                request.content = to_public_error(error)
            return await call()

    def _call(self, route: Route, request: Request, call: Call[ASGIApp]) -> Steps[ASGIApp]:
        try:
            if route.identifies_caller:
                request.identify()
            response = yield from route.answer_in_steps(request)
            if response.status in (401, 403) and not request.call.refusal:
                request.call.refusal = NotPermitted(f"The request was refused with status {response.status}.")
            compression = Compression(request, self._site.settings.server)
            on_failure = partial(self._streaming_failure, route, request, response)
            self._audit_refusal(route, request)
            return (yield from replies.reply_to(response, compression, on_failure, self._container.threads, call))
        except Exception as cause:
            if isinstance(request.content, StreamedBodyReader) and request.content.has_disconnected:
                raise starlette.requests.ClientDisconnect from None
            request.call.refusal = to_public_error(cause)
            failure = _challenging(route.failure(request, request.call.refusal))
        self._audit_refusal(route, request)
        return replies.EarlyFailure(failure) if route.streams_body else replies.uncompressed(failure)

    def _streaming_failure(self, route: Route, request: Request, response: Response, cause: Exception) -> ASGIApp:
        error = to_public_error(cause)
        failure = response.failure(error) if response.failure else _challenging(route.failure(request, error))
        # Other failures are those of a request that has its own record.
        if failure.status == 403:
            request.call.refusal = error
        self._audit_refusal(route, request)
        return replies.uncompressed(failure)

    def _names_another_site(self, host: str, origin: str | None) -> bool:
        """Any page in the owner's browser can send to loopback, also under a name of its own that resolves there."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            is_foreign = origin is not None and urlsplit(origin).netloc not in (host, self._public_url.netloc)
        except ValueError:
            return True
        return is_foreign or not (is_loopback(name) or name == self._public_url.hostname)

    def _refuse_other_site(self, route: Route, request: Request) -> ASGIApp:
        error = request.call.refusal = NotPermitted(_FOREIGN, hint="Behind a proxy, set server.public_url.")
        self._audit_refusal(route, request)
        return replies.uncompressed(route.other_site_failure(request, error))

    def _audit_refusal(self, route: Route, request: Request) -> None:
        if error := request.call.refusal:
            body = None if request.call.envelope is None else request.call.envelope.find("{*}Body/*")
            called = request.method if body is None else body
            record_refusal(self._container, request.caller, route.service_path(request), called, error)


class _NoRoute(Route):
    # So that the body is not read.
    streams_body = True
    identifies_caller = False

    def answer(self, request: Request) -> Response:
        text = b"Use POST for SOAP, GET for WSDL, and GET or PUT for streams.\n"
        return Response(text, 405, headers=[("Allow", "GET, POST")])


def _challenging(failure: Response) -> Response:
    return replace(failure, headers=[*failure.headers, _CHALLENGE]) if failure.status == 401 else failure
