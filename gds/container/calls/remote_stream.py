"""Another session's stream, and how it travels between servers: as one HTTP body, or as numbered blocks over SOAP."""

import binascii
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import httpx
import pybase64

from gds import markup
from gds.container.calls.remote_service import SOAP_HEADERS, RemoteService
from gds.core.cancellation import Cancellation
from gds.core.settings import MEGABYTE
from gds.errors import BadMessage, GdsError, IncompleteResult, TransferFailed
from gds.markup import GDS, Element, element
from gds.soap import envelope, faults, raw_results
from gds.soap.queries import by_names, find_service_data
from gds.soap.reply import only_result

# In base64 a block fits the smallest limits.message_megabytes.
_BLOCK_BYTES = 700_000
_BLOCKS_AT_ONCE = 2
_MAX_REPLY_BYTES = 8 * MEGABYTE
_PAUSES_SECONDS = (0.1, 0.5, 1, 2)
# A silence this long may be a lost reply or a slow query, so we ask again for as long as the request lasts.
_REPLY_SECONDS = 60
_ABORT_SECONDS = 2


class SessionStream(ABC):
    """A stream of another session, wherever that is."""

    def __init__(self, handle: str, stream_id: str) -> None:
        self._stream_id = stream_id
        self._name = f"The stream '{stream_id}' of {handle}"
        # What the other end has answered, if that was a fault.
        self.fault: GdsError | None = None

    @abstractmethod
    def read(self, lossless: bool, cancellation: Cancellation) -> Generator[bytes, None, None]:
        """The whole of an output stream, or an error."""

    @abstractmethod
    def wants_rows(self, cancellation: Cancellation) -> bool:
        """Whether an input stream takes lossless Arrow. It raises once the stream's request has failed."""

    @abstractmethod
    def write(self, chunks: Iterator[bytes], cancellation: Cancellation) -> None:
        """Feed an input stream. Only if the chunks end without an error, end it and await the outcome."""

    def abort(self, reason: GdsError) -> None:
        """Fail the other request, unless it refused us: then it has failed, or the stream is somebody else's."""
        if not self.fault:
            with suppress(GdsError):
                self._abort(str(reason))

    @abstractmethod
    def _abort(self, reason: str) -> None: ...

    def _refusal(self, fault: GdsError) -> TransferFailed:
        self.fault = fault
        place = f" in its activity '{fault.activity}'" if fault.activity else ""
        return TransferFailed(f"{self._name} failed{place} ({fault.code}): {fault.message}", hint=fault.hint)


class RemoteStream(SessionStream):
    """A stream of a session at another server."""

    def __init__(
        self, handle: str, stream_id: str, session: RemoteService, *, write: bool, in_blocks: bool = False
    ) -> None:
        super().__init__(handle, stream_id)
        self._service, self._session, self._in_blocks = session, session.address, in_blocks
        self._stream = session.stream_address(stream_id, write=write)
        self._negotiation = session.http.negotiation

    @contextmanager
    def raising_faults(self) -> Iterator[None]:
        """Raise the other end's own fault, instead of the failed transfer that quotes it."""
        try:
            yield
        except TransferFailed as error:
            raise self.fault or error from None

    def read(self, lossless: bool, cancellation: Cancellation) -> Generator[bytes, None, None]:
        yield from (self._get_blocks if self._in_blocks else self._get)(lossless, cancellation)

    def result_of(self, query: bytes, cancellation: Cancellation) -> Iterator[bytes]:
        """Perform a document that only reads, and give its one result from the reply: all of it, or an error."""
        content, headers = self._negotiation.message(envelope.perform(query, raw_results.HEADER))
        headers, has_begun = headers | SOAP_HEADERS, False
        try:
            with self._service.converse(
                "POST", self._session, cancellation, content, headers, is_repeatable=True
            ) as response:
                if not (has_begun := response.status_code == httpx.codes.OK):
                    self._reply_in(response)
                    raise self._no_service(response)
                yield from only_result(response.headers.get("Content-Type"), self._service.body(response))
        except (TransferFailed, IncompleteResult, binascii.Error) as error:
            if has_begun:
                self._bytes_sent(cancellation)
            if isinstance(error, TransferFailed):
                raise
            raise TransferFailed(f"{self._name} broke off, or is damaged.") from None

    def wants_rows(self, cancellation: Cancellation) -> bool:
        return self._call(self._message("putBlock"), cancellation).findtext(GDS("wantsRows")) in ("true", "1")

    def write(self, chunks: Iterator[bytes], cancellation: Cancellation) -> None:
        (self._put_blocks if self._in_blocks else self._put)(chunks, cancellation)

    def _abort(self, reason: str) -> None:
        with Cancellation().or_after(_ABORT_SECONDS, TransferFailed("No answer.")) as briefly:
            self._post(self._message("abortStream", reason=reason), briefly)

    def _get(self, lossless: bool, cancellation: Cancellation) -> Iterator[bytes]:
        address, size = replace(self._stream, query="lossless=true" if lossless else ""), 0
        # Such a stream is no session's. It ends in a digest, which its reader checks: see gds.soap.downloads.
        is_marked = self._stream_id.endswith("/fromByte=0")
        try:
            with self._service.converse("GET", address, cancellation) as response:
                if response.status_code != httpx.codes.OK:
                    self._reply_in(response)
                    raise self._no_service(response)
                for chunk in self._service.body(response):
                    size += len(chunk)
                    yield chunk
        except TransferFailed:
            if size and not is_marked:
                self._bytes_sent(cancellation)
            raise
        # Plain bytes have no end mark, and a proxy can hide a cut, so the source's own count decides.
        if not is_marked and str(size) != (response.headers.get("GDS-Length") or self._bytes_sent(cancellation)):
            raise TransferFailed(f"{self._name} broke off after {size} bytes.")

    def _bytes_sent(self, cancellation: Cancellation) -> str | None:
        """The size of the stream, if it is complete. A source that failed could only hang up, so ask it why."""
        reply = self._call(find_service_data(by_names("runningRequests", "lastFault")), cancellation)
        request, fault = reply.find(".//{*}runningRequests/{*}request"), reply.find(".//{*}lastFault/*")
        if request is None:
            return None
        if request.get("status") in ("ERROR", "TERMINATED") and fault is not None:
            raise self._refusal(faults.from_xml(fault))
        results = {result.get("name"): result for result in markup.children(request, "result")}
        result = results.get(self._stream_id, results.get(self._stream_id.partition("/")[2]))
        return result.get("bytes") if result is not None and result.get("status") == "COMPLETED" else None

    def _get_blocks(self, lossless: bool, cancellation: Cancellation) -> Iterator[bytes]:
        count = size = 0
        while True:
            blocks, end = self._blocks_after(count, lossless, cancellation)
            count, size = count + len(blocks), size + sum(map(len, blocks))
            is_last = end is not None or not blocks
            while blocks:
                yield blocks.pop(0)
            if is_last:
                break
        if end != (str(count), str(size)):
            raise TransferFailed(f"{self._name} has no end that agrees with the {count} blocks that arrived.")

    def _blocks_after(
        self, count: int, lossless: bool, cancellation: Cancellation
    ) -> tuple[list[bytes], tuple[str | None, str | None] | None]:
        """The next blocks, and at the end the source's totals. No element is returned, as it would hold the reply."""
        asked = self._message("getNBlocks", blockNumber=count + 1, count=_BLOCKS_AT_ONCE, lossless=int(lossless))
        reply, blocks = self._call(asked, cancellation), []
        for number, block in enumerate(markup.children(reply, "block"), count + 1):
            if block.get("number") != str(number):
                raise TransferFailed(f"{self._name} gave another block where block {number} was due.")
            try:
                blocks.append(pybase64.b64decode(block.text or "", validate=True))
            except ValueError:
                raise TransferFailed(f"{self._name} gave a block {number} that is not base64.") from None
        end = markup.child(reply, "end")
        return blocks, None if end is None else (end.get("blocks"), end.get("bytes"))

    def _put(self, chunks: Iterator[bytes], cancellation: Cancellation) -> None:
        whole_size = None

        def body() -> Iterator[bytes]:
            nonlocal whole_size
            size = 0
            for chunk in chunks:
                size += len(chunk)
                yield chunk
            whole_size = size

        content, headers = self._negotiation.upload(body())
        try:
            with self._service.converse("PUT", self._stream, cancellation, content, headers) as response:
                reply = self._reply_in(response)
        except TransferFailed:
            if self.fault:
                raise
            # The reply is lost, but the receiver still knows the outcome.
            reply = self._call(self._message("putBlock"), cancellation)
            if reply.findtext(GDS("status")) != "COMPLETED":
                raise
        if reply.findtext(GDS("bytes")) != str(whole_size):
            raise TransferFailed(f"{self._name} did not receive the bytes that were sent.")

    def _put_blocks(self, chunks: Iterator[bytes], cancellation: Cancellation) -> None:
        waiting, count, size = bytearray(), 0, 0

        def put(number: int) -> None:
            message = self._message("putBlock", blockNumber=number)
            markup.add(message, GDS("data")).text = pybase64.b64encode_as_string(waiting[:_BLOCK_BYTES])
            self._call(message, cancellation)
            del waiting[:_BLOCK_BYTES]

        for chunk in chunks:
            waiting += chunk
            size += len(chunk)
            # An empty chunk asks us to hold nothing back.
            while len(waiting) >= (_BLOCK_BYTES if chunk else 1):
                put(count := count + 1)
        if waiting:
            put(count := count + 1)
        end = self._message("putBlock")
        markup.add(end, GDS("end"), attributes={"blocks": count, "bytes": size})
        self._call(end, cancellation)

    def _message(self, operation: str, **arguments: object) -> Element:
        parts = {"streamId": self._stream_id, **arguments}
        return element(GDS(operation), *(element(GDS(name), str(value)) for name, value in parts.items()))

    def _call(self, message: Element, cancellation: Cancellation) -> Element:
        """Every operation that we use is harmless to repeat."""
        pauses = iter(_PAUSES_SECONDS)
        while True:
            began = time.monotonic()
            try:
                return self._post(message, cancellation)
            except TransferFailed:
                pause = 0 if time.monotonic() - began >= _REPLY_SECONDS else next(pauses, None)
                if pause is None or self.fault:
                    raise
            cancellation.pause(pause)

    def _post(self, message: Element, cancellation: Cancellation) -> Element:
        content, headers = self._negotiation.message(envelope.around(markup.serialise(message)))
        headers |= SOAP_HEADERS
        with self._service.converse("POST", self._session, cancellation, content, headers, _REPLY_SECONDS) as response:
            return self._reply_in(response)

    def _reply_in(self, response: httpx.Response) -> Element:
        content = self._service.whole_body(response, _MAX_REPLY_BYTES)
        try:
            body = envelope.body_of(markup.parse(content))
        except BadMessage:
            raise self._no_service(response) from None
        if fault := envelope.error_in(body):
            raise self._refusal(fault)
        return body

    def _no_service(self, response: httpx.Response) -> TransferFailed:
        return TransferFailed(f"{self._session} did not answer as a session: HTTP status {response.status_code}.")
