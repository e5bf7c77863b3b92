"""Both ends of the protocol with a worker.

A part is its length and its bytes, and a sequence of parts ends with an empty one. A job begins with two parts: its
JSON and its program. Then comes one of these:

- a document, as a sequence, and its answer as another;
- a document in pieces, each of which is a part and is answered with a sequence, as is the empty part that ends them;
- a series of documents, each a part of JSON and a part of bytes and answered with a sequence, and then an empty part.
"""

import io
import json
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import StrEnum
from functools import partial
from itertools import chain
from typing import IO, Any

from gds.errors import GdsError
from gds.resources.sandbox import xpath, xupdate
from gds.resources.sandbox.document import StoredDocument

# An exit status, after which standard error holds a message for the caller.
BAD_DOCUMENT = 5
# A transform first answers with one of these, which says how it takes its document.
WHOLE, IN_BLOCKS = b"w", b"b"
_LENGTH = struct.Struct("!Q")
_PIECE_BYTES = 1 << 20


class SandboxTask(StrEnum):
    """The task that a worker does with each document, and so what its answer holds."""

    # No parts: the document can be read.
    CHECK = "check"
    # The document in UTF-8, with its DOCTYPE applied and left out.
    FLATTEN = "flatten"
    # A `resource` element for each match.
    XPATH = "xpath"
    # The number of modified nodes and the new document, or no parts.
    XUPDATE = "xupdate"


class WorkerEnded(Exception):
    """A sign that the other end has gone in mid-message. If that is the worker, its exit status says why."""


class PartWriter(io.RawIOBase):
    """A file whose bytes become parts. It does not end their sequence."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if piece := data[:_PIECE_BYTES]:
            _write_part(self._pipe, piece)
        return len(piece)


def send_job(stdin: IO[bytes], job: Mapping[str, object], program: bytes) -> None:
    _write_part(stdin, json.dumps(job).encode())
    _write_part(stdin, program)
    stdin.flush()


def receive_job(stdin: IO[bytes]) -> tuple[dict[str, Any], bytes]:
    return json.loads(_read_part(stdin)), _read_part(stdin)


def send(pipe: IO[bytes], chunks: Iterable[bytes | memoryview]) -> None:
    write(pipe, chunks)
    pipe.flush()


def write(pipe: IO[bytes], chunks: Iterable[bytes | memoryview]) -> None:
    for piece in _pieces(chunks):
        _write_part(pipe, piece)


def receive(pipe: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(_read_part, pipe), b"")


def ask(stdin: IO[bytes], stdout: IO[bytes], path: tuple[str, ...], data: bytes) -> Iterator[bytes]:
    _write_part(stdin, json.dumps(path).encode())
    _write_part(stdin, data)
    stdin.flush()
    yield from receive(stdout)


def ask_in_pieces(stdin: IO[bytes], stdout: IO[bytes], document: Iterable[bytes]) -> Iterator[bytes]:
    """The two ends take turns, so neither can fill a pipe that the other is not reading."""
    for piece in _pieces(document):
        _write_part(stdin, piece)
        stdin.flush()
        yield from receive(stdout)


def serve_pieces(answer: Callable[[bytes], bytes], stdin: IO[bytes], stdout: IO[bytes]) -> None:
    for piece in chain(receive(stdin), [b""]):
        send(stdout, [answer(piece)])


def _pieces(chunks: Iterable[bytes | memoryview]) -> Iterator[bytes | memoryview]:
    """With the empty one that ends them."""
    for chunk in chunks:
        yield from (chunk[at : at + _PIECE_BYTES] for at in range(0, len(chunk), _PIECE_BYTES))
    yield b""


def _write_part(pipe: IO[bytes], part: bytes | memoryview) -> None:
    pipe.write(_LENGTH.pack(len(part)))
    pipe.write(part)


def _read_part(pipe: IO[bytes]) -> bytes:
    def exactly(size: int) -> bytes:
        if len(part := pipe.read(size)) < size:
            raise WorkerEnded
        return part

    return exactly(_LENGTH.unpack(exactly(_LENGTH.size))[0])


def serve(program: bytes, job: dict[str, Any], stdin: IO[bytes], stdout: IO[bytes]) -> None:
    answer = _answerer(SandboxTask(job["task"]), program, job["options"])
    for path in map(json.loads, receive(stdin)):
        try:
            for part in answer(path, StoredDocument(_read_part(stdin))):
                _write_part(stdout, part)
        except GdsError as error:
            raise type(error)(f"In '{'/'.join(path)}': {error.message}") from error.__cause__
        _write_part(stdout, b"")
        stdout.flush()


def _answerer(
    task: SandboxTask, program: bytes, options: dict[str, Any]
) -> Callable[[list[str], StoredDocument], Iterable[bytes]]:
    match task:
        case SandboxTask.CHECK:
            return lambda path, document: ()
        case SandboxTask.FLATTEN:
            return lambda path, document: [document.flattened().encode()]
        case SandboxTask.XPATH:
            return xpath.XPathQuery(program.decode(), **options).answer
        case SandboxTask.XUPDATE:
            return xupdate.Modifications(program, **options).answer
