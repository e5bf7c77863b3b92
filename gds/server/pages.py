"""What a `gds.pages` entry point implements, and the route that serves those pages."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol, Self

from gds.container.access.caller import Caller
from gds.container.ogsi.service import StreamedReply
from gds.container.site import Site
from gds.core import plugins
from gds.errors import GdsError
from gds.server.data.route import attachment
from gds.server.identity import ConnectionFacts
from gds.server.routes import CallFacts, Request, Response
from gds.server.soap_routes import ServiceRoute
from gds.soap import addresses


@dataclass(frozen=True)
class PageRequest:
    """A browser's request for a page."""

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
    # For code that a page shares with a route.
    raw: Request

    @classmethod
    def of(cls, request: Request, body: bytes | GdsError) -> Self:
        head = (request.method, request.path, request.query, request.headers, request.http.cookies)
        return cls(*head, body, request.connection, request.identify, request.call, request)


@dataclass(frozen=True)
class Page(Response):
    """A web page. It is not compressed, because it may hold both a secret and a stranger's text."""

    body: bytes
    media_type: str = "text/html; charset=utf-8"
    compress: bool = False


@dataclass(frozen=True)
class Attachment:
    """A file to save. An early failure is answered with a page, and a late one drops the connection."""

    stream: StreamedReply
    name: str
    failure: Callable[[Exception], Page]


# A `Page`, a file to save, or a response that a route's code has made.
Answer = Response | Attachment


class Pages(Protocol):
    """A set of web pages. A `gds.pages` entry point is called with the site, and returns one."""

    def serves(self, path: str) -> bool: ...

    def answer(self, request: PageRequest) -> Answer:
        """It is called on a thread, once the edge has checked the Host and Origin headers."""


class PagesRoute(ServiceRoute):
    """The route of all `gds.pages` entry points, such as the console."""

    path = "/"
    methods = ("GET", "HEAD", "POST")
    # A page may know its visitor by a cookie instead.
    identifies_caller = False

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._all: list[Pages] = [make(site) for make in plugins.load_all("pages")]

    def matches(self, request: Request) -> bool:
        if request.method not in self.methods or not self._pages_at(request.path):
            return False
        # A SOAP call to a page's address is owed a fault that says where the services are.
        return not (request.method == "POST" and "xml" in request.headers.get("Content-Type", ""))

    def service_path(self, request: Request) -> str:
        return request.path.removeprefix(addresses.CONSOLE)

    def answer(self, request: Request) -> Response:
        body = request.content if isinstance(request.content, GdsError) else request.body
        return response_of(self._pages_at(request.path)[0].answer(PageRequest.of(request, body)))

    def _pages_at(self, path: str) -> list[Pages]:
        return [pages for pages in self._all if pages.serves(path)]


def response_of(answer: Answer) -> Response:
    if isinstance(answer, Response):
        return answer
    return Response(answer.stream, headers=[attachment(answer.name)], failure=answer.failure)
