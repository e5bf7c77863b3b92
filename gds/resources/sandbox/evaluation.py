"""The server's end of the sandbox. Each evaluation runs in a child process, from which it takes only bytes."""

import hashlib
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import IO

from gds import markup
from gds.core.cancellation import Cancellation
from gds.core.limits.quotas import UserQuotas
from gds.core.limits.semaphore import User
from gds.core.process import Template
from gds.core.settings import MEGABYTE, Limits
from gds.core.template import FAILED, OUT_OF_TIME
from gds.errors import BadExpression, BadInput, LimitExceeded, TransformError
from gds.markup import Element
from gds.resources.sandbox import protocol

_MOST_CHECKED = 1000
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
        self._template = Template(f"{__package__}.worker")
        self._user: User = None
        self._session = ""
        # The digests of stylesheets that have passed the check, each with its user.
        self._checked: set[tuple[User, bytes]] = set()
        # The slots that each request has reserved and is not using, by its cancellation.
        self._reserved: dict[Cancellation, threading.Semaphore] = {}

    def for_user(self, user: User, session: str = "") -> "Sandbox":
        """The same sandbox, whose processes count as that user's. Only within a `session` may one serve twice."""
        theirs = copy(self)
        theirs._user, theirs._session = user, session
        return theirs

    def end_session(self, user: User, session: str) -> None:
        self._template.release((user, session))

    def close(self) -> None:
        self._template.close()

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
        if (key := (self._user, hashlib.sha256(stylesheet.text).digest())) not in self._checked:
            with self._worker("xslt", stylesheet.text, Cancellation(), {"lines": stylesheet.lines, "only_check": True}):
                pass
            if len(self._checked) >= _MOST_CHECKED:
                self._checked.clear()
            self._checked.add(key)

    def transform(
        self, stylesheet: Stylesheet, document: Iterable[bytes], cancellation: Cancellation
    ) -> Iterator[bytes]:
        job = {"lines": stylesheet.lines, "only_check": False}
        with self._worker("xslt", stylesheet.text, cancellation, job) as (stdin, stdout):
            match stdout.read(1):
                case protocol.IN_BLOCKS:
                    yield from protocol.ask_in_pieces(stdin, stdout, document)
                case protocol.WHOLE:
                    protocol.send(stdin, self._size_limited(document))
                    yield from protocol.receive(stdout)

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
        with self._worker("xpath", xpath.encode(), Cancellation(), {"namespaces": dict(namespaces)}) as (stdin, stdout):
            protocol.send(stdin, [markup.serialise(values)])
            found = b"".join(protocol.receive(stdout))
        return list(markup.parse(found))

    @contextmanager
    def each_document(
        self, task: protocol.SandboxTask, cancellation: Cancellation, program: bytes = b"", **options: object
    ) -> Iterator[Callable[[tuple[str, ...], bytes], Iterator[bytes]]]:
        """One process for any number of documents. Read each one's answer to its end before asking again."""
        with self._worker("series", program, cancellation, {"task": task, "options": options}) as pipes:
            yield partial(protocol.ask, *pipes)
            protocol.send(pipes[0], ())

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

    @contextmanager
    def _worker(
        self, language: str, program: bytes, cancellation: Cancellation, more: Mapping[str, object]
    ) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        failure = TransformError if language == "xslt" else BadExpression
        setting = "xpath_seconds" if language == "xpath" else "xslt_seconds"
        seconds = getattr(self.limits, setting)
        job = {**more, "language": language, "seconds": seconds, "megabytes": self.limits.xslt_memory_megabytes}
        with (
            self._slot(language == "xpath" or bool(more.get("only_check")), cancellation),
            self._template.child(cancellation, owner=(self._user, self._session) if self._session else None) as child,
        ):
            # A worker that stops reading or writing has failed, and its status says why.
            with suppress(BrokenPipeError):
                protocol.send_job(child.stdin, job, program)
            try:
                yield child.stdin, child.stdout
            except (BrokenPipeError, protocol.WorkerEnded):
                status = child.wait(cancellation)
            else:
                status = child.finish(cancellation)
        if status.code == FAILED:
            raise failure(status.stderr)
        if status.code == protocol.BAD_DOCUMENT:
            raise BadInput(status.stderr)
        if status.code == -OUT_OF_TIME:
            raise LimitExceeded(f"The evaluation took more than {seconds} s (limits.{setting}).")
        if status.code < 0:
            raise failure(f"The evaluation crashed ({signal.strsignal(-status.code)}), perhaps for lack of memory.")
        if status.code:
            memory = f"{self.limits.xslt_memory_megabytes} MB (limits.xslt_memory_megabytes)"
            raise status.to_error("The evaluation", memory, _TRY_BLOCKS if language == "xslt" else None)
