"""The server's end of the sandbox. Each evaluation has an isolated process, from which it takes only bytes."""

import json
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import lxml

from gds import markup
from gds.core.cancellation import Cancellation
from gds.core.limits.quotas import UserQuotas
from gds.core.limits.semaphore import User
from gds.core.process import FAILED, Program, supervised
from gds.core.settings import MEGABYTE, Limits
from gds.errors import BadExpression, BadInput, LimitExceeded, TransformError
from gds.markup import Element
from gds.resources.sandbox import protocol, worker

_TRY_BLOCKS = (
    'A stylesheet that has <gds:blocks xmlns:gds="urn:gds:xslt"/> as a child of xsl:stylesheet takes a rowset of any '
    "size, a block of rows at a time."
)


@dataclass(frozen=True)
class Stylesheet:
    """A caller's XSLT stylesheet."""

    text: bytes
    # For one cut out of a perform document, the line there of each of its elements.
    lines: tuple[int, ...] = ()


class Sandbox:
    """A site's runner of callers' XSLT, XPath and XUpdate, each in a process with capped time and memory."""

    def __init__(self, limits: Limits, quotas: UserQuotas | None = None) -> None:
        self.limits = limits
        self._quotas = quotas or UserQuotas(limits, lambda: True)
        self._user: User = None
        # The slots that each request has reserved and is not using, by its cancellation.
        self._reserved: dict[Cancellation, threading.Semaphore] = {}

    def for_user(self, user: User) -> "Sandbox":
        """The same sandbox, whose processes count as that user's."""
        theirs = copy(self)
        theirs._user = user
        return theirs

    @contextmanager
    def reserved(self, count: int, request: Cancellation, may_wait: bool) -> Iterator[None]:
        """Slots for all of a request's processes. Waiting for them one by one could deadlock a chain."""
        with self._quotas.semaphore("xslt_processes").held(self._user, request, count, may_wait=may_wait):
            self._reserved[request] = threading.Semaphore(count)
            try:
                yield
            finally:
                del self._reserved[request]

    def check_stylesheet(self, stylesheet: Stylesheet) -> None:
        b"".join(self._run("xslt", stylesheet.text, (), lines=stylesheet.lines, only_check=True))

    def transform(
        self, stylesheet: Stylesheet, document: Iterable[bytes], cancellation: Cancellation
    ) -> Iterator[bytes]:
        job = {"lines": stylesheet.lines, "only_check": False}
        with self._worker("xslt", stylesheet.text, cancellation, job) as (stdin, stdout):
            stdin.flush()
            match stdout.read(1):
                case worker.IN_BLOCKS:
                    yield from protocol.ask_in_pieces(stdin, stdout, document)
                case worker.WHOLE:
                    yield from _answer(stdin, stdout, self._size_limited(document))

    def _size_limited(self, document: Iterable[bytes]) -> Iterator[bytes]:
        megabytes, size = self.limits.xslt_input_megabytes, 0
        for chunk in document:
            if (size := size + len(chunk)) > megabytes * MEGABYTE:
                raise LimitExceeded(
                    f"The input is larger than {megabytes} MB (limits.xslt_input_megabytes).", hint=_TRY_BLOCKS
                )
            yield chunk

    def select(self, xpath: str, namespaces: Mapping[str, str], values: Element) -> list[Element]:
        """The matches in each child of `values`. One that is no element comes as the text of a `value`."""
        document = [markup.serialise(values)]
        found = self._run("xpath", xpath.encode(), document, namespaces=dict(namespaces))
        return list(markup.parse(b"".join(found)))

    @contextmanager
    def each_document(
        self, task: protocol.SandboxTask, cancellation: Cancellation, program: bytes = b"", **options: object
    ) -> Iterator[Callable[[tuple[str, ...], bytes], Iterator[bytes]]]:
        """One process for any number of documents. Read each one's answer to its end before asking again."""
        with self._worker("series", program, cancellation, {"task": task, "options": options}) as pipes:
            yield partial(protocol.ask, *pipes)

    @contextmanager
    def _slot(self, is_short: bool, request: Cancellation) -> Iterator[None]:
        if (reserved := self._reserved.get(request)) and reserved.acquire(blocking=False):
            try:
                yield
            finally:
                reserved.release()
        else:
            semaphore = self._quotas.semaphore("xpath_processes" if is_short else "xslt_processes")
            with semaphore.held(self._user, request, may_wait=not reserved):
                yield

    def _run(self, language: str, program: bytes, document: Iterable[bytes], **more: object) -> Iterator[bytes]:
        with self._worker(language, program, Cancellation(), more) as pipes:
            yield from _answer(*pipes, document)

    @contextmanager
    def _worker(
        self, language: str, program: bytes, cancellation: Cancellation, more: Mapping[str, object]
    ) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        failure = TransformError if language == "xslt" else BadExpression
        setting = "xpath_seconds" if language == "xpath" else "xslt_seconds"
        seconds = getattr(self.limits, setting)
        job = dict(more) | {
            "language": language,
            "seconds": seconds,
            "memory_bytes": self.limits.xslt_memory_megabytes * MEGABYTE,
            "program_bytes": len(program),
            "libraries": [str(Path(lxml.__file__).parents[1]), str(Path(worker.__file__).parents[3])],
        }
        with (
            self._slot(language == "xpath" or bool(more.get("only_check")), cancellation),
            supervised(Program(worker.__name__, is_isolated=True), cancellation) as child,
        ):
            # A worker that stops reading or writing has failed, and its status says why.
            with suppress(BrokenPipeError):
                child.stdin.write(json.dumps(job).encode() + b"\n" + program)
            with suppress(BrokenPipeError, protocol.WorkerEnded), child.stdin:
                yield child.stdin, child.stdout
            status = child.wait(cancellation)
        if status.code == FAILED:
            raise failure(status.stderr)
        if status.code == worker.BAD_DOCUMENT:
            raise BadInput(status.stderr)
        if status.code == -signal.SIGXCPU:
            raise LimitExceeded(f"The evaluation took more than {seconds} s (limits.{setting}).")
        if status.code < 0:
            raise failure(f"The evaluation crashed ({signal.strsignal(-status.code)}), perhaps for lack of memory.")
        if status.code:
            memory = f"{self.limits.xslt_memory_megabytes} MB (limits.xslt_memory_megabytes)"
            raise status.to_error("The evaluation", memory, _TRY_BLOCKS if language == "xslt" else None)


def _answer(stdin: IO[bytes], stdout: IO[bytes], document: Iterable[bytes]) -> Iterator[bytes]:
    with suppress(BrokenPipeError), stdin:
        for chunk in document:
            stdin.write(chunk)
    while chunk := stdout.read(MEGABYTE):
        yield chunk
