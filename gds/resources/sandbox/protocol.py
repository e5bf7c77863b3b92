"""Both ends of the protocol with a worker that takes one document after another, or one in pieces.

A document is a line of JSON and its bytes. Its answer is any number of parts, each after its length, and then a zero.
A piece is its length and its bytes, and is answered in the same way. An empty piece ends the document.
"""

import json
import struct
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from itertools import chain
from typing import IO, Any

from gds.errors import GdsError
from gds.resources.sandbox import xpath, xupdate
from gds.resources.sandbox.document import StoredDocument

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
    """A sign that the worker ended in mid-answer. Its exit status says why."""


def ask(stdin: IO[bytes], stdout: IO[bytes], path: tuple[str, ...], data: bytes) -> Iterator[bytes]:
    stdin.write(json.dumps([path, len(data)]).encode() + b"\n")
    stdin.write(data)
    stdin.flush()
    while part := _read_part(stdout):
        yield part


def ask_in_pieces(stdin: IO[bytes], stdout: IO[bytes], document: Iterable[bytes]) -> Iterator[bytes]:
    """The two ends take turns, so neither can fill a pipe that the other is not reading."""
    for piece in chain((piece for chunk in document for piece in _pieces(chunk)), [b""]):
        _write_part(stdin, piece)
        stdin.flush()
        while part := _read_part(stdout):
            yield part


def serve_pieces(answer: Callable[[bytes], bytes], stdin: IO[bytes], stdout: IO[bytes]) -> None:
    while True:
        for part in chain(_pieces(answer(piece := _read_part(stdin))), [b""]):
            _write_part(stdout, part)
        stdout.flush()
        if not piece:
            return


def _pieces(data: bytes) -> Iterator[bytes]:
    return (data[at : at + _PIECE_BYTES] for at in range(0, len(data), _PIECE_BYTES))


def _write_part(pipe: IO[bytes], part: bytes) -> None:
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
    while line := stdin.readline():
        path, size = json.loads(line)
        try:
            for part in answer(path, StoredDocument(stdin.read(size))):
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
