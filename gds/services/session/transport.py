"""The GridDataTransport port type: the streams of a session's latest request."""

import threading
from collections.abc import Iterator

import pybase64

from gds import markup
from gds.container.access.caller import Caller
from gds.container.ogsi.instance import Instance, Parent
from gds.container.ogsi.service import StreamedBody, StreamedReply, argument, operation
from gds.errors import BadMessage, CallerGone, NoSuchStream
from gds.markup import GDS, Element, element
from gds.perform.run import Run, RunStatus
from gds.perform.streams import InputStreamPort, Streams
from gds.services.session import blocks
from gds.soap.envelope import CONTENT_TYPE

# What the other end of a stream may call, though the session is not theirs.
_FOR_GUESTS = ("getFully", "getBlock", "getNBlocks", "putFully", "putBlock", "abortStream", "findServiceData")
_BLANKS = b" \t\r\n"


class TransportPort(Instance):
    """The part of a session that gives and takes streams, also for users whom its request names as guests."""

    def __init__(self, factory: Parent, path: str) -> None:
        super().__init__(factory, path)
        self._run: Run | None = None
        # Held while a request starts, whose activities may ask for `streams` before `_run` is set.
        self._admitting = threading.Lock()
        self._streams: Streams | None = None
        self._block_streams: dict[str, blocks.BlockStream] = {}
        self._streams_lock = threading.RLock()

    def admit(self, caller: Caller, operation: str) -> None:
        if caller.name != self.owner and operation in _FOR_GUESTS and self._run and self.streams().welcomes(caller):
            self._run.plan.scope.check_rights(writes=False)
        else:
            super().admit(caller, operation)

    @operation("getFully")
    def get_fully(self, request: Element, caller: Caller) -> StreamedReply:
        streams = self.streams_for(caller, _stream_id(request))
        chunks, _ = streams.read(_stream_id(request), _is_lossless(request))
        return streamed(streams.run, blocks.reply("getFully", blocks.elements(chunks)), CONTENT_TYPE)

    @operation("getBlock")
    def get_block(self, request: Element, caller: Caller) -> bytes:
        return self._take_blocks(request, caller, 1)

    @operation("getNBlocks")
    def get_n_blocks(self, request: Element, caller: Caller) -> bytes:
        return self._take_blocks(request, caller, _positive(request, "count"))

    @operation("putFully")
    def put_fully(self, request: Element, caller: Caller) -> Element:
        intake, data = self.streams_for(caller, stream_id := _stream_id(request)).intake(stream_id), data_in(request)
        intake.put_block(1, data)
        intake.put_end(1, len(data))
        return _put_reply("putFully", intake)

    @operation("putBlock")
    def put_block(self, request: Element, caller: Caller) -> Element:
        intake = self.streams_for(caller, stream_id := _stream_id(request)).intake(stream_id)
        end = markup.child(request, "end")
        counts = None if end is None else [blocks.whole_number(name, end.get(name)) for name in ("blocks", "bytes")]
        if any(markup.child(request, name) is not None for name in ("blockNumber", "data")):
            intake.put_block(_positive(request, "blockNumber"), data_in(request))
        if counts:
            intake.put_end(*counts)
        return _put_reply("putBlock", intake)

    @operation("abortStream")
    def abort_stream(self, request: Element, caller: Caller) -> Element:
        streams = self.streams_for(caller, stream_id := _stream_id(request))
        streams.abort(stream_id, argument(request, "reason").text or "")
        return element(GDS("abortStreamResponse"))

    def stream(self, name: str, lossless: bool, caller: Caller) -> StreamedReply:
        streams = self.streams_for(caller, name)
        return streamed(streams.run, *streams.read(name, lossless))

    def upload(self, name: str, caller: Caller) -> StreamedBody:
        intake = self.streams_for(caller, name).intake(name)
        intake.claim()

        def finish() -> Element:
            intake.end()
            return _put_reply("putFully", intake)

        return StreamedBody(intake.write, finish, intake.abandon, intake.check)

    def streams_for(self, caller: Caller, stream_id: str) -> Streams:
        (streams := self.streams()).admit(caller, stream_id)
        return streams

    def streams(self) -> Streams:
        with self._streams_lock, self._admitting:
            if not self._run:
                raise NoSuchStream("The session has no request with streams.", hint="Perform one first.")
            if not self._streams or self._streams.run is not self._run:
                self._streams, self._block_streams = Streams(self._run), {}
            return self._streams

    def _take_blocks(self, request: Element, caller: Caller, count: int) -> bytes:
        first = _positive(request, "blockNumber")
        with self._streams_lock:
            streams = self.streams_for(caller, _stream_id(request))
            if (name := streams.name_of(_stream_id(request))) not in self._block_streams:
                self._block_streams[name] = blocks.BlockStream(streams.read(name, _is_lossless(request))[0])
            block_stream = self._block_streams[name]
        return b"".join(blocks.reply(markup.local_name(request), block_stream.take(first, count)))


def _stream_id(request: Element) -> str:
    return argument(request, "streamId").text or ""


def _is_lossless(request: Element) -> bool:
    return markup.texts(request, "lossless") in (["true"], ["1"])


def data_in(request: Element) -> bytes:
    text = (argument(request, "data").text or "").encode()
    if any(blank in text for blank in _BLANKS):
        text = text.translate(None, _BLANKS)
    try:
        return pybase64.b64decode(text, validate=True)
    except ValueError:
        raise BadMessage("data is not base64.") from None


def _positive(request: Element, name: str) -> int:
    return blocks.whole_number(name, argument(request, name).text, 1)


def _put_reply(operation_name: str, intake: InputStreamPort) -> Element:
    status = intake.status()
    facts = {"status": status, "blocks": intake.blocks, "bytes": intake.size, "wantsRows": int(intake.wants_rows)}
    return element(GDS(f"{operation_name}Response"), *(element(GDS(name), str(value)) for name, value in facts.items()))


def streamed(run: Run, chunks: Iterator[bytes], media_type: str) -> StreamedReply:
    def abandon() -> None:
        run.cancellation.cancel(CallerGone("The caller hung up."))
        run.start()

    def has_failed() -> bool:
        return run.status in (RunStatus.ERROR, RunStatus.TERMINATED)

    return StreamedReply(chunks, media_type, abandon, has_failed, run if run.plan.only_answers else None)
