"""Web pages at the edge: a plain request and a plain response, so that their makers need no asynchronous code."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gds.container.access.caller import Caller
from gds.container.ogsi.service import StreamedReply
from gds.errors import GdsError
from gds.server.identity import ConnectionFacts
from gds.server.monitoring import CallFacts
from gds.server.streaming import Choose, StreamResponse


@dataclass(frozen=True)
class PageRequest:
    method: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    cookies: Mapping[str, str]
    # Or the limit on messages that it has passed.
    body: bytes | GdsError
    connection: ConnectionFacts
    # Who is calling, by the credentials that a SOAP call could bring.
    identify: Callable[[], Caller]
    # A refusal that is noted here goes into the audit record.
    call: CallFacts

    @classmethod
    def of(
        cls, request: Request, body: bytes | GdsError, connection: ConnectionFacts, who: Callable[[], Caller]
    ) -> Self:
        said = (request.method, request.scope["path"], request.query_params, request.headers, request.cookies)
        return cls(*said, body, connection, who, CallFacts.of(request))


@dataclass(frozen=True)
class Page:
    body: bytes
    status: int = 200
    media_type: str = "text/html; charset=utf-8"
    headers: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True)
class Attachment:
    """A file to save. An early failure is answered with a page, and a late one drops the connection."""

    stream: StreamedReply
    # Of letters, digits, dots, hyphens and underscores.
    name: str
    failure: Callable[[Exception], Page]


class Pages(Protocol):
    """What a `gds.pages` entry point makes of a site."""

    def serves(self, path: str) -> bool: ...

    def answer(self, request: PageRequest) -> Page | Attachment:
        """It is called on a thread, once the edge has checked the Host and Origin headers."""


def response_of(answer: Page | Attachment, choose: Choose) -> Response:
    if isinstance(answer, Attachment):
        headers = {"Content-Disposition": f'attachment; filename="{answer.name}"'}
        return StreamResponse(answer.stream, lambda error: response_of(answer.failure(error), choose), choose, headers)
    # Never compressed: the size of a page that holds both a secret and a stranger's text would betray the secret.
    response = Response(answer.body, answer.status, media_type=answer.media_type)
    for name, value in answer.headers:
        response.headers.append(name, value)
    return response


class Sandboxed:
    """An ASGI application. No browser may run what is in a reply, unless that is a page with a policy of its own."""

    def __init__(self, application: ASGIApp) -> None:
        self._application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).setdefault("Content-Security-Policy", "sandbox; default-src 'none'")
            await send(message)

        await self._application(scope, receive, send_with_policy)
