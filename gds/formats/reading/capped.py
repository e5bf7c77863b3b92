"""Runs a decoder in a child process with capped memory.

Compression, dictionaries and run lengths let a few bytes of Arrow or Parquet stand for any amount of data, which the
library unpacks before we can measure it. The child has no input of its own: it calls the methods of our file.
"""

import atexit
import io
import os
import pickle
import queue
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

import pyarrow as pa

from gds import children
from gds.cancellation import Cancellation
from gds.children import Child
from gds.errors import BadInput, GdsError, LimitExceeded
from gds.formats.reading.batches import Items
from gds.rows import schema_of

MEGABYTES = 2048
_OUT_OF_MEMORY = 4


# Starting takes far longer than a small load, so one child waits for the next.
_idle: queue.Queue[Child] = queue.Queue(1)


@atexit.register
def _end_idle() -> None:
    with suppress(queue.Empty):
        children.end(_idle.get_nowait())


def _take() -> Child:
    with suppress(queue.Empty):
        if (child := _idle.get_nowait()).poll() is None:
            return child
        children.end(child)
    return children.start(__name__, start_new_session=True)


def decoded(decoder: Callable[[Any], Items], file: object, cancellation: Cancellation) -> Items:
    """The items of `decoder(file)`."""
    child, is_free = _take(), False
    assert child.stdin and child.stdout
    try:
        with cancellation.calling(child.kill):
            answer: object = (decoder, MEGABYTES)
            while True:
                try:
                    kind, content = _exchange(child.stdin, answer, child.stdout)
                except (EOFError, BrokenPipeError, pickle.UnpicklingError):
                    cancellation.check()
                    raise _failure(child.wait()) from None
                if kind == "end":
                    break
                answer = None
                if kind == "columns":
                    schema = schema_of(content)
                    yield content
                elif kind == "batch":
                    yield pa.ipc.read_record_batch(content, schema)
                else:
                    try:
                        answer = getattr(file, kind)(*content)
                    except BadInput as error:
                        answer = error
        cancellation.check()
        with suppress(queue.Full):
            _idle.put_nowait(child)
            is_free = True
        if content:
            raise content
    finally:
        if not is_free:
            children.end(child)


def _failure(status: int) -> Exception:
    if status > 0 and status != _OUT_OF_MEMORY:
        return RuntimeError(f"The decoder's process ended with status {status}.")
    return LimitExceeded(
        f"Reading the input {'needs' if status > 0 else 'crashed, perhaps because it needs'} "
        f"more than the limit of {MEGABYTES} MB of memory.",
        hint="Write it with smaller batches or row groups.",
    )


def _exchange(out: IO[bytes], message: object, back: IO[bytes]) -> Any:
    pickle.dump(message, out)
    out.flush()
    return pickle.load(back)


def _tell(kind: str, content: object) -> Any:
    try:
        answer = _exchange(sys.stdout.buffer, (kind, content), sys.stdin.buffer)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        # The server has gone.
        os._exit(0)
    if isinstance(answer, BadInput):
        raise answer
    return answer


class _ParentsFile(io.RawIOBase):
    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> Any:
        return _tell("read", [size])

    def seek(self, offset: int, whence: int = 0) -> Any:
        return _tell("seek", [offset, whence])


def main() -> None:
    decoder, megabytes = pickle.load(sys.stdin.buffer)
    while True:
        children.cap_own_memory(megabytes)
        failure = None
        try:
            items = decoder(_ParentsFile())
            _tell("columns", next(items))
            for batch in items:
                _tell("batch", batch.serialize().to_pybytes())
        except GdsError as error:
            failure = error.at()
        except MemoryError:
            os._exit(_OUT_OF_MEMORY)
        pa.default_memory_pool().release_unused()
        decoder, megabytes = _tell("end", failure)
