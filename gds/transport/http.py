"""HTTP and HTTPS."""

import hashlib
import re
import socket
import ssl
import time
import weakref
from base64 import b64encode
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import httpx

from gds.core import settings
from gds.core.cancellation import Cancellation
from gds.core.files import CannotResume, FileInfo, FileSystem
from gds.errors import AddressRefused, BadSetting, FailedForGood, FileMissing, TransferFailed
from gds.soap.codings import Negotiation
from gds.transport.base import Address, Draft, Moved, Publish, Spooled, Target, cause_of, check_settings
from gds.transport.file_system import ReusedConnection, path_of
from gds.transport.resolving import resolve
from gds.transport.sockets import cut
from gds.transport.tls import client_context, hint_for

# How long the other side may be silent.
TRANSFER_SECONDS = 600
_CONNECT_SECONDS = 10
# A site closes a connection after 75 s of silence. A new one also has its address and certificate checked again.
_KEPT_SECONDS = 60
_MOST_KEPT = 8
_CLOSED = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)
_LARGEST_REPLY = settings.MEGABYTE
READ_FAILURES = {404: FileMissing, 410: FileMissing, 401: FailedForGood, 403: FailedForGood, 405: FailedForGood}
# Of the statuses below 500, those after which the same request may succeed.
_TRANSIENT = (408, 409, 423, 425, 429)
# RFC 9530
_WANT_DIGEST = {"Want-Content-Digest": "sha-256=1"}
_DIGEST = re.compile(r"\bsha-(256|512)=:([^:]*):")


class _Client:
    """An httpx client with at most one connection, which the signal of the present exchange can cut."""

    def __init__(self, tls: ssl.SSLContext, stack: ExitStack, keepalive: float = 5) -> None:
        self.close = stack.close
        self.expiry = time.monotonic() + _KEPT_SECONDS
        self._sockets = stack.enter_context(ExitStack())
        self._wire: socket.socket | None = None
        one = httpx.Limits(max_connections=1, keepalive_expiry=keepalive)
        self._httpx = stack.enter_context(httpx.Client(verify=tls, trust_env=False, limits=one))

    @contextmanager
    def exchange(
        self, method: str, address: Address, cancellation: Cancellation, **options: Any
    ) -> Iterator[httpx.Response]:
        def on_progress(event: str, details: Mapping[str, Any]) -> None:
            if event == "connection.connect_tcp.complete":
                self._sockets.close()
                self._sockets.callback(details["return_value"].close)
                self._wire = self._sockets.enter_context(details["return_value"].get_extra_info("socket").dup())
                cancellation.check()

        self._httpx.cookies.clear()
        extensions = {"trace": on_progress, "sni_hostname": address.host}
        request = self._httpx.build_request(method, str(address), extensions=extensions, **options)
        with (
            cancellation.calling(lambda: cut(self._wire) if self._wire else None),
            closing(_send(self._httpx, request, address)) as response,
        ):
            yield response
            is_empty = response.status_code == httpx.codes.NO_CONTENT or response.headers.get("Content-Length") == "0"
            if (is_empty or method == "HEAD") and not response.is_stream_consumed:
                # httpx keeps a connection only if the reply has been read.
                next(response.iter_raw(), None)


class _ClientPool:
    """The connections to one remote that are kept between calls. Any threads can use it at once."""

    def __init__(self, tls: ssl.SSLContext) -> None:
        self._tls = tls
        self._idle: deque[_Client] = deque()
        weakref.finalize(self, _close_all, self._idle)

    @contextmanager
    def exchange(
        self, method: str, address: Address, cancellation: Cancellation, **options: Any
    ) -> Iterator[httpx.Response]:
        """The other side may close a kept connection just as we use it. The request is then sent again."""

        def exchange(client: _Client) -> AbstractContextManager[httpx.Response]:
            return self._exchange_on(client, cancellation, method=method, address=address, **options)

        with ExitStack() as stack:
            response = None
            if kept := self._take():
                with suppress(*_CLOSED):
                    response = stack.enter_context(exchange(kept))
            yield response or stack.enter_context(exchange(_Client(self._tls, ExitStack(), _KEPT_SECONDS)))

    def _take(self) -> _Client | None:
        with suppress(IndexError):
            while (client := self._idle.pop()).expiry < time.monotonic():
                client.close()
            return client
        return None

    @contextmanager
    def _exchange_on(self, client: _Client, cancellation: Cancellation, **request: Any) -> Iterator[httpx.Response]:
        is_reusable = False
        try:
            with client.exchange(cancellation=cancellation, **request) as response:
                yield response
                # httpx closes a response itself once it has been read to its end.
                was_read = response.is_closed
            is_reusable = was_read and not cancellation.reason
        finally:
            if is_reusable and len(self._idle) < _MOST_KEPT:
                self._idle.append(client)
            else:
                client.close()


def _close_all(clients: deque[_Client]) -> None:
    while clients:
        clients.pop().close()


class Http(FileSystem[Address]):
    """The `http:` and `https:` transport, which also carries SOAP calls to other sites."""

    def __init__(self, remote: settings.Remote, tls: ssl.SSLContext | None = None) -> None:
        check_settings(remote, takes=("token",) if remote.token else ("login", "password"))
        self._remote = remote
        self.default_port = 443 if remote.url.lower().startswith("https") else 80
        self._tls = tls or client_context(remote.ca_dir)
        # Without it, each exchange has a connection of its own, so that any threads can call at once.
        self._kept: ReusedConnection[_Client] | None = None
        self._pool = _ClientPool(self._tls)
        # For calls to services. Files travel as they are.
        self.negotiation = Negotiation(urlsplit(remote.url).hostname or "")
        # A cut gzip stream can pass for a whole one, so we ask for the bytes as they are.
        self._headers = {"Accept-Encoding": "identity"}
        if remote.token:
            token = remote.token.get_secret_value().strip()
            if not (token and token.isascii() and token.isprintable()):
                raise BadSetting("`token` must be one line of ASCII.")
            self._headers["Authorization"] = f"Bearer {token}"
        elif remote.login:
            pair = f"{remote.login}:{remote.password.get_secret_value() if remote.password else ''}"
            self._headers["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"

    def __reduce__(self) -> tuple[object, ...]:
        """A TLS context cannot be pickled, so another process makes its own."""
        return Http, (self._remote,), {"_headers": self._headers}

    def with_token(self, token: str) -> "Http":
        """The same remote, reached with a token that the caller has given for it."""
        return self._copy(_headers=self._headers | {"Authorization": f"Bearer {token}"})

    def file_system(self) -> "Http":
        return self._copy(_kept=ReusedConnection())

    def close(self) -> None:
        if self._kept:
            self._kept.close()

    def _copy(self, **changes: object) -> "Http":
        other = Http.__new__(Http)
        vars(other).update(vars(self), **changes)
        return other

    def check(self, address: Address) -> None:
        pass

    def stat(self, address: Address, cancellation: Cancellation) -> FileInfo:
        with self.converse("HEAD", address, cancellation, None, _WANT_DIGEST, TRANSFER_SECONDS) as response:
            if response.has_redirect_location:
                raise Moved(response.headers["Location"])
            return file_info(response, address)

    def list(self, folder: Address, cancellation: Cancellation) -> Iterator[FileInfo]:
        raise AddressRefused(f"The service cannot list {folder.scheme} addresses.")

    def read(self, address: Address, cancellation: Cancellation, offset: int = 0) -> Iterator[bytes]:
        headers = _WANT_DIGEST | ({"Range": f"bytes={offset}-"} if offset else {})
        with self.converse("GET", address, cancellation, None, headers, TRANSFER_SECONDS) as response:
            if response.has_redirect_location:
                raise Moved(response.headers["Location"])
            check_content(response, address, offset)
            if (coding := response.headers.get("Content-Encoding", "identity")) != "identity":
                raise TransferFailed(f"{address} sent its content as {coding}, which we did not ask for.")
            yield from whole_body(response, address)

    def stage(self, draft: Draft) -> Publish:
        return self.sending("PUT", {}).stage(draft)

    def sending(self, method: str, headers: Mapping[str, str]) -> Target:
        return _HttpTarget(self, method, headers)

    def send(
        self, method: str, more: Mapping[str, str], address: Address, content: Spooled, cancellation: Cancellation
    ) -> None:
        headers = {
            "Content-Type": "application/octet-stream",
            "Content-Length": str(content.size),
            "Content-Digest": f"sha-256=:{b64encode(content.sha256).decode()}:",
            **more,
        }
        with self.converse(method, address, cancellation, content.blocks(), headers, TRANSFER_SECONDS) as response:
            if not response.is_success:
                moved = " A delivery follows no redirect." if response.is_redirect else ""
                is_final = response.status_code not in _TRANSIENT and response.status_code < 500
                failure = FailedForGood if is_final or response.status_code == 501 else TransferFailed
                raise failure(answered(response, address) + moved)

    @contextmanager
    def converse(
        self,
        method: str,
        address: Address,
        cancellation: Cancellation,
        content: bytes | Iterator[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        seconds: float | None = None,
        *,
        is_repeatable: bool = False,
    ) -> Iterator[httpx.Response]:
        """One exchange, in which the other side may be silent for `seconds`, or else until we cancel.

        Only a request that is harmless to send twice uses the connections that the remote's callers share.
        """
        cancellation.check()
        timeout = httpx.Timeout(seconds, connect=_CONNECT_SECONDS)
        (sent := httpx.Headers(self._headers)).update(headers)
        with ExitStack() as stack:
            connect = partial(_Client, self._tls)
            client = self._pool if is_repeatable else self._kept.get(None, connect) if self._kept else connect(stack)
            try:
                with client.exchange(
                    method, address, cancellation, content=content, headers=sent, timeout=timeout
                ) as response:
                    yield response
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                cancellation.check()
                action = "write to" if method == "PUT" else "read from"
                hint = hint_for(error, address.remote)
                raise TransferFailed(f"Cannot {action} {address}: {cause_of(error)}.", hint=hint) from None
            # Where only the end of the connection ends the content, our own cut looks like success.
            cancellation.check()


@dataclass(frozen=True)
class _HttpTarget:
    http: Http
    method: str
    headers: Mapping[str, str]

    def stage(self, draft: Draft) -> Publish:
        # Some receivers keep whatever a cut request has brought, so holding back only its end would not do.
        return partial(self.http.send, self.method, self.headers, draft.address, draft.spool())


def _send(client: httpx.Client, request: httpx.Request, address: Address) -> httpx.Response:
    """To a checked IP address. The Host header, and the name that the certificate must have, stay the remote's."""
    try:
        *others, last = resolve(address.host, address.port, address.networks)
    except OSError as error:
        raise httpx.ConnectError(cause_of(error)) from None
    for host in others:
        request.url = request.url.copy_with(host=host)
        with suppress(httpx.ConnectError, httpx.ConnectTimeout):
            return client.send(request, stream=True)
    request.url = request.url.copy_with(host=last)
    return client.send(request, stream=True)


def answered(response: httpx.Response, address: Address) -> str:
    return f"{address} answered {response.status_code} {response.reason_phrase}."


def file_info(response: httpx.Response, address: Address) -> FileInfo:
    """What the reply to HEAD says of a file."""
    if response.is_client_error or response.status_code == httpx.codes.NOT_IMPLEMENTED:
        # Some servers answer only GET, so that has the last word.
        return FileInfo(path_of(address))
    check_content(response, address)
    size = int(length) if (length := response.headers.get("Content-Length", "")).isdecimal() else None
    if (tag := response.headers.get("ETag", "")).startswith("W/"):
        return FileInfo(path_of(address), size=size)
    modified = None
    with suppress(ValueError):
        modified = parsedate_to_datetime(response.headers.get("Last-Modified", "")).timestamp()
    return FileInfo(path_of(address), False, size, modified, tag)


def check_content(response: httpx.Response, address: Address, offset: int = 0) -> None:
    """Require a reply with the file's content from the offset on."""
    if response.status_code != httpx.codes.OK and not (offset and response.status_code == httpx.codes.PARTIAL_CONTENT):
        raise READ_FAILURES.get(response.status_code, TransferFailed)(answered(response, address))
    if offset:
        if not response.headers.get("Content-Range", "").startswith(f"bytes {offset}-"):
            raise CannotResume
        # It is of the whole.
        response.headers.pop("Repr-Digest", None)


def short_body(response: httpx.Response, address: Address) -> bytes:
    reply = bytearray()
    for chunk in response.iter_raw():
        reply += chunk
        if len(reply) > _LARGEST_REPLY:
            raise TransferFailed(f"{address} answered at too great a length.")
    return bytes(reply)


def whole_body(response: httpx.Response, address: Address) -> Iterator[bytes]:
    """The content, checked against its digests. httpx checks its length or its last chunk."""
    headers = response.headers
    stated = _DIGEST.findall(f"{headers.get('Content-Digest')}, {headers.get('Repr-Digest')}")
    if not stated and "Content-Length" not in headers and "Transfer-Encoding" not in headers:
        raise TransferFailed(f"{address} gives no length, chunks or digest, so a cut content would pass for whole.")
    hashes = {bits: hashlib.new(f"sha{bits}") for bits, _ in stated}
    for chunk in response.iter_raw():
        for running in hashes.values():
            running.update(chunk)
        yield chunk
    for bits, digest in stated:
        if b64encode(hashes[bits].digest()).decode().rstrip("=") != digest.rstrip("="):
            raise TransferFailed(f"The content of {address} does not have the SHA-{bits} digest that came with it.")
