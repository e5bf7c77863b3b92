"""A live session on the wire: its lifetime, its requests, and replies that are whole or raise."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from typing import Self
from urllib.parse import quote

import requests

from gds import markup
from gds.builder import templates
from gds.client.http import Credentials, content_of, packs_for
from gds.client.lease import Lease
from gds.client.reply import Reply
from gds.client.stub import RESULT_TIMEOUT, Stub, not_a_service, reaching
from gds.errors import BadMessage, CallerGone, GdsError, IncompleteResult, ServiceHasTerminated, ServiceUnreachable
from gds.markup import GDS, Element
from gds.soap import addresses, codings, envelope, faults

_CHUNK_BYTES = 1 << 20
_PERFORM = f'<g:perform xmlns:g="{GDS}">'.encode(), b"</g:perform>"


class Channel:
    def __init__(self, factory: str, lifetime: float, credentials: Credentials) -> None:
        self._credentials = credentials
        self._http = credentials.http()
        try:
            created = Stub("GDSFactory", factory, self._http).call("createService")
            self.handle: str = created.locator.handle[0]
            self._stub = Stub("GDS", self.handle, self._http)
            self._lease = Lease(self._stub, lifetime, created.currentTerminationTime)
        except BaseException:
            self._http.close()
            raise
        self._requests_sent = 0
        self._may_be_busy = self._closed = False
        self._open: set[requests.Response] = set()
        # What is closed after the session.
        self.ending = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._lease.release()
        with self.ending, self._http:
            # A session that we cannot reach, or that has ended, needs nothing more from us.
            with suppress(GdsError):
                self._stub.call("destroy")
            for response in list(self._open):
                response.close()

    def service_data(self, *names: str) -> list[Element]:
        return self._stub.service_data(*names)

    def _download(self, document: bytes) -> Iterator[bytes]:
        list(self._start(document, Reply()))
        request = self._requests_sent

        def chunks() -> Iterator[bytes]:
            yield from self._stream(templates.STREAM, request)
            self._may_be_busy &= request != self._requests_sent

        # Taking the first chunk now raises an early fault here, and brings in a small result whole.
        rest = chunks()
        return chain([next(rest, b"")], rest)

    def _start(self, document: bytes, reply: Reply) -> Iterator[tuple[str, bytes]]:
        if self._may_be_busy:
            self._may_be_busy = False
            list(self._start(templates.control("terminate"), Reply()))
        self._requests_sent += 1
        self._may_be_busy = True
        message = envelope.around(document.join(_PERFORM))
        headers = {"Content-Type": envelope.CONTENT_TYPE, "SOAPAction": f'"{GDS}#perform"'}
        with self._exchange("POST", self.handle, self._requests_sent, message, headers) as response:
            yield from reply.read(self._body(response))

    def _call(self, request: Element) -> None:
        """An operation that may take as long as a request."""
        message, headers = envelope.around(markup.serialise(request)), {"Content-Type": envelope.CONTENT_TYPE}
        with self._exchange("POST", self.handle, self._requests_sent, message, headers):
            pass

    def _upload(self, name: str, chunks: Iterator[bytes]) -> None:
        url = self.handle + addresses.STREAMS + quote(name, safe="")
        body, headers = codings.upload(filter(None, chunks), packs=packs_for(url))
        try:
            with self._exchange("PUT", url, self._requests_sent, body, headers):
                pass
        except ServiceUnreachable as error:
            raise self._cause_of_break(error) from None

    def _stream(self, name: str, request: int) -> Iterator[bytes]:
        self._check_is_latest(request)
        received = 0
        with self._exchange("GET", self.handle + addresses.STREAMS + quote(name, safe=""), request) as response:
            for chunk in self._body(response):
                received += len(chunk)
                yield chunk
            # Plain bytes have no end mark, and a proxy can hide a cut, so the service's own count decides.
            if str(received) != (response.headers.get("GDS-Length") or self._bytes_sent(name, request)):
                raise IncompleteResult(f"The stream '{name}' broke off after {received} bytes.")

    def _body(self, response: requests.Response) -> Iterator[bytes]:
        if "GDS-Length" in response.headers:
            yield content_of(response)
            return
        for chunk in response.iter_content(_CHUNK_BYTES):
            yield chunk
            if self._closed:
                raise ServiceHasTerminated("The session was closed before the end of this result.")

    def _bytes_sent(self, name: str, request: int) -> str | None:
        self._check_is_latest(request)
        results = self.service_data("runningRequests")[0].iterfind("{*}request/{*}result[@status='COMPLETED']")
        return next((result.get("bytes") for result in results if result.get("name") == name), None)

    def _check_is_latest(self, request: int) -> None:
        if request != self._requests_sent:
            raise IncompleteResult(
                "A later request on this session ended this result.",
                hint="Read a result before the next request, or use a second session.",
            )

    @contextmanager
    def _exchange(
        self,
        method: str,
        url: str,
        request: int,
        data: bytes | Iterator[bytes] | None = None,
        headers: dict[str, str] | None = None,
    ) -> Iterator[requests.Response]:
        with reaching(url):
            response = self._http.request(
                method,
                url,
                data=data,
                headers=headers,
                stream=True,
                timeout=RESULT_TIMEOUT,
                allow_redirects=False,
            )
            if response.status_code != requests.codes.ok:
                with response:
                    raise refusal(url, response)
        self._open.add(response)
        try:
            with response:
                yield response
        except (requests.RequestException, IncompleteResult) as error:
            self._check_is_latest(request)
            raise self._cause_of_break(error) from None
        finally:
            self._open.discard(response)

    def _cause_of_break(self, symptom: Exception) -> GdsError:
        """A request that fails after its reply has begun can only drop the connection. Its fault is kept."""
        with suppress(ServiceUnreachable):
            # If the connection broke on the way, all that the service knows is that we hung up.
            if (error := self._await_end(seconds=30)) and not isinstance(error, CallerGone):
                return error
        if isinstance(symptom, GdsError):
            return symptom
        return IncompleteResult(f"The connection to {self.handle} broke before the end of the result.")

    def _await_end(self, seconds: float = float("inf")) -> GdsError | None:
        pause, deadline = 0.005, time.monotonic() + seconds
        while time.monotonic() < deadline:
            status, *last_fault = self.service_data("requestStatus", "lastFault")
            if status.text != "PROCESSING":
                return faults.from_xml(last_fault[0][0]) if status.text in ("ERROR", "TERMINATED") else None
            time.sleep(pause := min(pause * 1.5, 1))
        return None


def refusal(url: str, response: requests.Response) -> GdsError:
    content = content_of(response)
    try:
        body = envelope.body_of(markup.parse(content))
    except BadMessage:
        return not_a_service(url, f"HTTP status {response.status_code}", content)
    return envelope.error_in(body.find("detail"), body.findtext("faultstring"))
