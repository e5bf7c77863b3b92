"""What a `gds.routes` entry point implements: a plain function from a request to a response, called on a thread."""

import email.message
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Protocol

import starlette.requests
from starlette.datastructures import Headers
from starlette.types import Scope

from gds import errors
from gds.container.access.caller import Caller
from gds.container.calls import peers
from gds.container.ogsi.service import StreamedReply
from gds.container.site import Site
from gds.core.threads import Steps
from gds.errors import GdsError
from gds.markup import Element
from gds.server.identity import ConnectionFacts, identify

_STATUSES = {
    errors.NotAuthenticated: 401,
    errors.NotPermitted: 403,
    errors.NotFound: 404,
    errors.PreconditionFailed: 412,
    errors.NoSuchService: 404,
    errors.ServiceHasTerminated: 410,
    errors.CallerError: 400,
}


@dataclass
class CallFacts:
    """What the audit record will say about a call, if it is refused."""

    caller: Caller | None = None
    envelope: Element | None = None
    # The edge sets this when a route raises an error. A route that answers with its own error page sets it itself.
    refusal: GdsError | None = None


class BodyReader(Protocol):
    """A request's body that is still arriving."""

    def chunks(self, on_silence: Callable[[], None] | None) -> Iterator[bytes]: ...


class _Headers(Headers):
    """Starlette's headers, with an index. Its own search them all for each name, and raise an error to say no."""

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope=scope)
        self._values: dict[str, list[str]] = {}
        for name, value in scope["headers"]:
            self._values.setdefault(name.decode("latin-1"), []).append(value.decode("latin-1"))

    def get(self, key: str, default: Any = None) -> Any:
        return values[0] if (values := self._values.get(key.lower())) else default

    def getlist(self, key: str) -> list[str]:
        return [*self._values.get(key.lower(), ())]


class Request:
    """An HTTP request, as a route sees it."""

    def __init__(self, site: Site, http: starlette.requests.Request) -> None:
        self.method: str = http.method
        self.path: str = http.scope["path"]
        self.headers: Headers = _Headers(http.scope)
        self.call = CallFacts()
        self.http = http
        # Set by the edge: the whole body, the limit that it has passed, or the reader of a streamed one.
        self.content: bytes | GdsError | BodyReader = b""
        self._site = site
        self._connection: ConnectionFacts | None = None

    @property
    def query(self) -> Mapping[str, str]:
        return self.http.query_params

    @property
    def url(self) -> str:
        """The public address that was asked for, without its query."""
        return f"{self._site.container.public_url}{self.http.scope['raw_path'].decode('latin-1')}"

    @property
    def charset(self) -> str | None:
        return _charset_in(self.headers.get("Content-Type", ""))

    @property
    def connection(self) -> ConnectionFacts:
        if not self._connection:
            self._connection = ConnectionFacts.of(self.http.scope, self.headers, self._site.settings.server)
        return self._connection

    @property
    def caller(self) -> Caller:
        """Anonymous until `identify` is called. By default the edge has done that."""
        return self.call.caller or Caller(address=self.connection.address)

    def identify(self, envelope: Element | None = None) -> Caller:
        """Check the credentials in the HTTP headers, and those in the header of a SOAP `envelope`."""
        self.call.envelope = envelope
        caller: Caller = self.http.scope.get(peers.CALLER) or identify(
            self._site.container.access, self.connection, self.headers, envelope
        )
        self.call.caller = caller
        return caller

    @property
    def body(self) -> bytes:
        """The whole body, decompressed. It raises the error of one that passed a limit on messages."""
        if isinstance(self.content, GdsError):
            raise self.content
        if not isinstance(self.content, bytes):
            raise TypeError("A route that sets streams_body reads request.chunks().")
        return self.content

    def chunks(self, on_silence: Callable[[], None] | None = None) -> Iterator[bytes]:
        """The body, decompressed, as it arrives. It ends without an error only if the body was whole.

        Read it before `answer` returns. While the sender is silent, `on_silence` is called a few times a second, and
        can raise an error to give up. By default the wait ends after `limits.idle_seconds`.
        """
        return iter([self.body]) if isinstance(self.content, bytes | GdsError) else self.content.chunks(on_silence)


@dataclass(frozen=True)
class Response:
    """A route's answer. A body that is not `bytes` is sent while it is produced.

    If producing it fails within the first megabytes, the caller gets an error response instead. A later failure drops
    the connection, so a cut body never looks whole. A generator is closed when the caller goes.
    """

    body: bytes | Iterable[bytes] | StreamedReply
    status: int = 200
    media_type: str = "text/plain; charset=utf-8"
    headers: Sequence[tuple[str, str]] = ()
    # Whether `server.compression` applies. Turn it off for a body that holds both a secret and a stranger's text,
    # whose compressed size would betray the secret.
    compress: bool = True
    # Replaces `Route.failure` for an error from this body.
    failure: "Callable[[GdsError], Response] | None" = None
    # Gives the last bytes of a body that fails too late for that, if the caller is still reading.
    cut_mark: Callable[[GdsError], bytes] | None = None


class Route:
    """The base class of a `gds.routes` entry point. A subclass sets `path` and implements `answer`.

    The edge forwards the request to the cluster peer that holds its service, checks Host and Origin, applies the limits
    on messages, identifies the caller and audits a refusal. A route changes that only by the attributes below.
    """

    # One path, or all that begin with it if it is empty or ends in a slash. The longest that matches wins.
    path: ClassVar[str]
    methods: ClassVar[Collection[str]] = ("GET",)
    # Whether the route reads `request.chunks()` as they arrive. It must then bound their size itself.
    streams_body: ClassVar[bool] = False
    # Whether the edge calls `request.identify()`, and refuses wrong credentials, before `answer`.
    identifies_caller: ClassVar[bool] = True
    # Whether the edge refuses a request whose Host or Origin header names another site.
    checks_origin: ClassVar[bool] = True

    def __init__(self, site: Site) -> None:
        self.site = site
        self.container = site.container

    def matches(self, request: Request) -> bool:
        """This and `service_path` run for many requests on the server's event loop, so they must not block."""
        return request.method in self.methods and (
            request.path.startswith(self.path) if self.path[-1:] in ("", "/") else request.path == self.path
        )

    def service_path(self, request: Request) -> str:
        """The path of the service that the request is about. Its holder answers, and the audit record names it."""
        return request.path

    def answer(self, request: Request) -> Response:
        raise NotImplementedError

    def answer_in_steps(self, request: Request) -> Steps[Response]:
        """A route with many small requests can pause between its steps. See `gds.server.calling.CallScheduler`."""
        yield from ()
        return self.answer(request)

    def failure(self, request: Request, error: GdsError) -> Response:
        """The response to an error, with `bytes` as its body."""
        return Response(f"{error}\n".encode(), status_of(error))

    def other_site_failure(self, request: Request, error: GdsError) -> Response:
        """The same for a request whose Host or Origin header names another site."""
        return Response(f"{error.message} {error.hint}\n".encode(), 403)


def status_of(error: GdsError) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)


@lru_cache(32)
def _charset_in(content_type: str) -> str | None:
    headers = email.message.Message()
    headers["Content-Type"] = content_type
    return headers.get_content_charset()
