"""The supervisor of child processes: it has a template fork them, kills them on cancellation and says why they died.

What a child is sent, and how far its answers are trusted, is up to the module that runs it.
"""

import fcntl
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING

from gds.core import template, threads
from gds.core.template import DONE, NUMBER, OUT_OF_MEMORY, READY
from gds.errors import LimitExceeded

if TYPE_CHECKING:
    from gds.core.cancellation import Cancellation

# How long an unused template lasts, and how long a child waits for its owner's next job.
_TEMPLATE_SECONDS, _KEPT_SECONDS = 60.0, 5.0
_MOST_KEPT = 8
_SWEEP_SECONDS = 1.0
_PIPE_BYTES = 1 << 20
# A child never gets the server's environment.
_ENVIRONMENT = (
    # Otherwise Arrow and NumPy start threads, and reserve memory that they never use but that counts against the cap.
    ("ARROW_DEFAULT_MEMORY_POOL", "system"),
    ("JE_ARROW_MALLOC_CONF", "background_thread:false"),
    ("OPENBLAS_NUM_THREADS", "1"),
)


@dataclass(frozen=True)
class ExitStatus:
    """How a child's job ended. A negative `code` is the signal that killed it."""

    code: int
    stderr: str = ""

    def to_error(self, subject: str, memory_limit: str, hint: str | None = None) -> Exception:
        """The error for a code that has no meaning of the program's own."""
        if self.code == OUT_OF_MEMORY or self.code < 0:
            needs = "needs" if self.code > 0 else "crashed, perhaps because it needs"
            return LimitExceeded(f"{subject} {needs} more than {memory_limit}.", hint=hint)
        return RuntimeError(f"{subject} failed: its process ended with status {self.code}. {self.stderr}")


class ChildProcess:
    """A child of a template, with pipes for its input and output. The template signals it, and reaps it.

    `channel` is a socket for the child's own requests. Its other end is `gds.core.template.channel()`.
    """

    def __init__(self, requests: socket.socket, imports: Sequence[str]) -> None:
        # Whether it has finished its job, and whether it would take another.
        self._is_done = self.is_ready = False
        self._code: int | None = None
        with ExitStack() as ours, ExitStack() as theirs:

            def socket_pair() -> tuple[socket.socket, socket.socket]:
                own, other = socket.socketpair()
                return ours.enter_context(own), theirs.enter_context(other)

            def pipe(mode: str) -> tuple[IO[bytes], int]:
                own, other = os.pipe() if mode == "rb" else reversed(os.pipe())
                theirs.callback(os.close, other)
                return ours.enter_context(os.fdopen(own, mode)), other

            (self._link, link), (self.channel, channel) = socket_pair(), socket_pair()
            (self.stdin, stdin), (self.stdout, stdout), (self._stderr, stderr) = map(pipe, ("wb", "rb", "rb"))
            _widen(stdin, stdout)
            # Nobody reads it until the child has ended, so what does not fit is dropped.
            os.set_blocking(stderr, False)
            self._link.sendall(" ".join(imports).encode() + b"\n")
            socket.send_fds(requests, [b"f"], [link.fileno(), stdin, stdout, stderr, channel.fileno()])
            # macOS may lose a socket that is closed before it has been received.
            _is_readable([self._link, requests], None)
            link.close()
            if (pid := self._receive()) is None:
                raise ConnectionResetError("The template process has ended.")
            if pid < 0:
                raise OSError(-pid, os.strerror(-pid))
            self.pid, self._open = pid, ours.pop_all()

    def send(self, message: object) -> None:
        """Pickle a message to it. One that has stopped reading has failed, and its exit status says why."""
        with suppress(BrokenPipeError):
            pickle.dump(message, self.stdin)
            self.stdin.flush()

    def finish(self, cancellation: "Cancellation") -> ExitStatus:
        """How the job ended, once its whole answer has been read. A success does not wait for the process to end."""
        if (last := self.stdout.read(1)) not in (DONE, READY):
            return self.wait(cancellation)
        self._is_done, self.is_ready = True, last == READY
        cancellation.check()
        return ExitStatus(0)

    def wait(self, cancellation: "Cancellation") -> ExitStatus:
        """Hang up on an unfinished job, and say why it has failed. If it was cancelled, raise that reason."""
        self.stdout.close()
        with suppress(BrokenPipeError):
            self.stdin.close()
        code = self._exit_code()
        cancellation.check()
        return ExitStatus(code or 1, self._stderr.read().decode(errors="replace"))

    def resume(self) -> bool:
        """Give it another job. False if it has died since the last."""
        self._is_done = self.is_ready = False
        return not _is_readable([self._link], 0)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """If the block raises, the process stays stopped until it is ended."""
        self._send_signal(signal.SIGSTOP)
        yield
        self._send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self._send_signal(signal.SIGKILL)

    def end(self) -> None:
        """Once this returns, it does no more work. Closing its link has the template kill it."""
        with suppress(BrokenPipeError), self._open:
            if not self._is_done:
                self.kill()
                self._exit_code()

    def _send_signal(self, number: int) -> None:
        with suppress(OSError):
            self._link.send(bytes([number]))

    def _exit_code(self) -> int:
        if self._code is None:
            # The children of a template that dies are killed.
            self._code = -signal.SIGKILL if (code := self._receive()) is None else code
        return self._code

    def _receive(self) -> int | None:
        with suppress(ConnectionError):
            if data := self._link.recv(NUMBER.size, socket.MSG_WAITALL):
                return int(NUMBER.unpack(data)[0])
        return None


class Template:
    """The source of a program's child processes, which are forked from one process that has already imported it.

    That process starts with the first child, and ends when it has been idle for a while or this process dies.
    `program` names a module, as `gds.core.template.serve` describes.
    """

    def __init__(self, program: str) -> None:
        self._program, self._lock = program, threading.RLock()
        self._running: tuple[socket.socket, threads.Task] | None = None
        self._started_by = 0
        self._busy, self._last_used = 0, 0.0
        # By owner, oldest first, each with the time at which it is ended.
        self._kept: dict[Hashable, tuple[ChildProcess, float]] = {}

    @contextmanager
    def child(
        self, cancellation: "Cancellation", imports: Sequence[str] = (), owner: Hashable = None
    ) -> Iterator[ChildProcess]:
        """A process for the block, which the cancellation kills. The template first imports those modules.

        It is a new process, unless one has just finished a job for the same `owner` and is ready for another.
        """
        cancellation.check()
        with self._lock:
            self._busy += 1
            child, _ = self._kept.pop(owner, (None, 0))
        is_kept = False
        try:
            if child and not child.resume():
                child.end()
                child = None
            child = child or self._fork(imports)
            with cancellation.calling(child.kill):
                yield child
            # One that has just been killed may still look alive.
            is_kept = owner is not None and child.is_ready and not cancellation.reason
        finally:
            with self._lock:
                self._busy, self._last_used = self._busy - 1, time.monotonic()
                if child and is_kept:
                    self._keep(owner, child)
            if child and not is_kept:
                child.end()

    def release(self, owner: Hashable) -> None:
        """End the child that is waiting for that owner's next job, if there is one."""
        with self._lock:
            if owner in self._kept:
                self._kept.pop(owner)[0].end()

    def close(self) -> None:
        """End the template and all its children. A forked copy of this process leaves them to the original."""
        if (running := self._running) and self._started_by == os.getpid():
            self._stop(running[0])
            running[1].wait()

    def _keep(self, owner: Hashable, child: ChildProcess) -> None:
        self.release(owner)
        if len(self._kept) == _MOST_KEPT:
            self.release(next(iter(self._kept)))
        self._kept[owner] = child, time.monotonic() + _KEPT_SECONDS

    def _fork(self, imports: Sequence[str], *, may_retry: bool = True) -> ChildProcess:
        with self._lock:
            self._running = self._running or self._start()
            # A copy, since the watcher closes the original if the template dies.
            requests = (original := self._running[0]).dup()
        try:
            with requests:
                return ChildProcess(requests, imports)
        except ConnectionError:
            self._stop(original)
            if not may_retry:
                raise
        return self._fork(imports, may_retry=False)

    def _start(self) -> tuple[socket.socket, threads.Task]:
        ours, theirs = socket.socketpair()
        with ExitStack() as undo, theirs:
            undo.enter_context(ours)
            popen = subprocess.Popen(
                [sys.executable, "-B", "-P", "-c", f"import {template.__name__} as it; it.serve({self._program!r})"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                env=dict(_ENVIRONMENT, PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path))),
                cwd="/",
                # A group of its own keeps Ctrl-C from it, and lets one signal reach all its children.
                process_group=0,
            )
            watcher = threads.start(lambda: self._watch(popen, ours), "template-watch")
            undo.pop_all()
        self._started_by = os.getpid()
        return ours, watcher

    def _watch(self, popen: "subprocess.Popen[bytes]", requests: socket.socket) -> None:
        """Ends what is idle. When the template has died or been stopped, it kills all that is left of it."""
        with suppress(ConnectionError):
            while not _is_readable([requests], _SWEEP_SECONDS) or requests.recv(1):
                with self._lock:
                    self._end_kept(time.monotonic())
                    if not self._busy and time.monotonic() > self._last_used + _TEMPLATE_SECONDS:
                        self._stop(requests)
        self._stop(requests)
        # Until the template is reaped, no other group can have its id.
        with requests, suppress(ProcessLookupError, PermissionError):
            os.killpg(popen.pid, signal.SIGKILL)
        popen.wait()

    def _stop(self, requests: socket.socket) -> None:
        with self._lock:
            if self._running and self._running[0] is requests:
                self._running = None
                self._end_kept(float("inf"))
                with suppress(OSError):
                    requests.shutdown(socket.SHUT_RDWR)

    def _end_kept(self, now: float) -> None:
        for owner in [owner for owner, (_, ends) in self._kept.items() if ends <= now]:
            self.release(owner)


def _widen(*pipes: int) -> None:
    """The two ends then wait less for each other. Only Linux can, and only while the user has few such pipes."""
    if sys.platform == "linux":
        with suppress(OSError):
            for pipe in pipes:
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


def _is_readable(connections: Sequence[socket.socket], seconds: float | None) -> bool:
    poll = select.poll()
    for connection in connections:
        poll.register(connection, select.POLLIN)
    return bool(poll.poll(seconds and seconds * 1000))
