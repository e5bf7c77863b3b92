"""Runs a decoder in a child process with capped memory.

Compression, dictionaries and run lengths let a few bytes of Arrow, Parquet or xlsx stand for any amount of data, which
the library unpacks before we can measure it. The child has no input of its own: it calls the methods of our file.
"""

import atexit
import io
import mmap
import os
import pickle
import queue
import select
import signal
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from gds.core import process
from gds.core.cancellation import Cancellation
from gds.core.process import Child
from gds.errors import BadInput, GdsError, LimitExceeded
from gds.rows import schema_of
from gds.rows.formats.base import ReadContext
from gds.rows.formats.long_values import LONG_ROW_BYTES, unpacks_too_far
from gds.rows.formats.reading.batches import Items

MEGABYTES = 2048
_USUAL_MEGABYTES = 256
_LONG_READ_BYTES = 32 << 20
_WATCH_MILLISECONDS = 20
# A file that was not packed can be of any size, so only growth beyond this counts as unpacking.
_USUAL_GROWTH = 100
_OUT_OF_MEMORY = 4


@dataclass(frozen=True)
class Decoded:
    """Anything that can be pickled, and the bytes that it stands for."""

    value: object
    size: int = 0


# Starting takes far longer than a small load, so one child waits for the next.
_idle: queue.Queue[Child] = queue.Queue(1)


@atexit.register
def _end_idle() -> None:
    with suppress(queue.Empty):
        process.end(_idle.get_nowait())


def _take() -> Child:
    with suppress(queue.Empty):
        if (child := _idle.get_nowait()).poll() is None:
            return child
        process.end(child)
    return process.start(__name__, start_new_session=True)


@dataclass(frozen=True)
class DecoderLimits:
    cancellation: Cancellation
    megabytes: int
    # What to do about an input that needs more.
    hint: str | None = None
    # As in `ReadContext` and its limits.
    reserve_memory: Callable[[], object] = lambda: None
    decompressed_megabytes: int = 1024
    process_place: Callable[[], AbstractContextManager[object]] = nullcontext

    @classmethod
    def of(cls, reading: ReadContext, hint: str) -> "DecoderLimits":
        unpacked = reading.limits.decompressed_megabytes
        return cls(reading.cancellation, MEGABYTES, hint, reading.reserve_memory, unpacked, reading.process_place)


def decoded(decoder: Callable[[Any], Items], file: object, bounds: DecoderLimits) -> Generator[Any, None, None]:
    """The items of `decoder(file)`. They are columns and then batches, or else `Decoded` values."""
    with bounds.process_place():
        yield from _from_a_child(decoder, file, bounds)


def _from_a_child(decoder: Callable[[Any], Items], file: object, bounds: DecoderLimits) -> Iterator[Any]:
    child, cancellation, is_free = _take(), bounds.cancellation, False
    assert child.stdin and child.stdout
    memory, schema = _Memory(child, bounds.reserve_memory), None
    allowed_bytes = bounds.decompressed_megabytes << 20
    try:
        with cancellation.calling(child.kill):
            answer: object = (decoder, bounds.megabytes)
            while True:
                try:
                    _send(answer, child.stdin)
                    memory.watch_until_readable(child.stdout)
                    kind, content, size = pickle.load(child.stdout)
                except (EOFError, BrokenPipeError, pickle.UnpicklingError):
                    cancellation.check()
                    raise _failure(child.wait(), bounds) from None
                if kind == "end":
                    break
                answer = None
                if size > (_LONG_READ_BYTES if kind == "read" else LONG_ROW_BYTES):
                    memory.reserve()
                if kind in ("read", "seek", "load"):
                    answer = _called(file, kind, content, bounds)
                    allowed_bytes += _USUAL_GROWTH * len(answer) if isinstance(answer, bytes) else 0
                elif (allowed_bytes := allowed_bytes - size) < 0:
                    raise unpacks_too_far(bounds.decompressed_megabytes)
                elif kind == "batch":
                    yield pa.ipc.read_record_batch(content, schema)
                else:
                    schema = schema_of(content) if kind == "columns" else None
                    yield content
        cancellation.check()
        with suppress(queue.Full):
            if not memory.is_reserved:
                _idle.put_nowait(child)
                is_free = True
        if content:
            raise content
    finally:
        if not is_free:
            process.end(child)


def _called(file: Any, method: str, arguments: list[Any], bounds: DecoderLimits) -> object:
    """The result, or an error for the child to raise. Offsets and sizes are whatever the input says."""
    impossible = BadInput("The input is damaged: it refers to bytes that it cannot have.")
    if method == "seek":
        try:
            return file.seek(*arguments)
        except (OSError, OverflowError, ValueError):
            return impossible
    if method == "read" and not 0 <= arguments[0] <= bounds.megabytes << 20:
        return impossible if arguments[0] < 0 else _failure(_OUT_OF_MEMORY, bounds)
    try:
        return getattr(file, method)(*arguments)
    except BadInput as error:
        return error


class _Memory:
    """Each child may hold a usual amount of memory. One that grows past that waits for a place."""

    def __init__(self, child: Child, reserve_memory: Callable[[], object]) -> None:
        self.is_reserved = False
        self._child, self._reserve_memory = child, reserve_memory

    def watch_until_readable(self, pipe: IO[bytes]) -> None:
        (poll := select.poll()).register(pipe, select.POLLIN)
        is_readable = False
        while not (self.is_reserved or is_readable):
            is_readable = bool(poll.poll(_WATCH_MILLISECONDS))
            if self._resident_bytes() > _USUAL_MEGABYTES << 20:
                self.reserve()

    def reserve(self) -> None:
        if not self.is_reserved:
            self._child.send_signal(signal.SIGSTOP)
            self._reserve_memory()
            self._child.send_signal(signal.SIGCONT)
            self.is_reserved = True

    def _resident_bytes(self) -> int:
        try:
            return int(Path(f"/proc/{self._child.pid}/statm").read_bytes().split()[1]) * mmap.PAGESIZE
        except OSError:
            # It has ended, or this is not Linux.
            return 0


def _failure(status: int, bounds: DecoderLimits) -> Exception:
    if status > 0 and status != _OUT_OF_MEMORY:
        return RuntimeError(f"The decoder's process ended with status {status}.")
    return LimitExceeded(
        f"Reading the input {'needs' if status > 0 else 'crashed, perhaps because it needs'} "
        f"more than the limit of {bounds.megabytes} MB of memory.",
        hint=bounds.hint,
    )


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _tell(kind: str, content: object, size: int = 0) -> Any:
    try:
        _send((kind, content, size), sys.stdout.buffer)
        answer = pickle.load(sys.stdin.buffer)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        # The server has gone.
        os._exit(0)
    if isinstance(answer, Exception):
        raise answer
    return answer


class _ParentsFile(io.RawIOBase):
    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> Any:
        return _tell("read", [size], size)

    def seek(self, offset: int, whence: int = 0) -> Any:
        return _tell("seek", [offset, whence])

    def load(self, name: str) -> Any:
        """For an input of several documents."""
        return _tell("load", [name])


def main() -> None:
    decoder, megabytes = pickle.load(sys.stdin.buffer)
    while True:
        process.cap_own_memory(megabytes)
        failure = None
        try:
            for item in decoder(_ParentsFile()):
                if isinstance(item, pa.RecordBatch):
                    _tell("batch", data := item.serialize().to_pybytes(), len(data))
                elif isinstance(item, Decoded):
                    _tell("value", item.value, item.size)
                else:
                    _tell("columns", item)
        except GdsError as error:
            failure = error.at()
        except MemoryError:
            os._exit(_OUT_OF_MEMORY)
        item, data = None, b""
        pa.default_memory_pool().release_unused()
        decoder, megabytes = _tell("end", failure)
