"""The supervisor of child processes: it starts them, keeps a spare, kills them on cancellation and says why they died.

What a child is sent, and how far its answers are trusted, is up to the module that runs it.
"""

import os
import pickle
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from gds.core import threads
from gds.errors import LimitExceeded

if TYPE_CHECKING:
    from gds.core.cancellation import Cancellation

# Exit statuses. After FAILED, standard error holds a message for the caller.
FAILED, OUT_OF_MEMORY = 3, 4


@dataclass(frozen=True)
class Program:
    """What a child process runs: a module's `main`, with these arguments. It never gets the server's environment."""

    module: str
    arguments: tuple[object, ...] = ()
    # The module's file runs as a script, with no environment, and with only the standard library on its path.
    is_isolated: bool = False
    # One process takes job after job. Nobody drains its standard error meanwhile, so that is the server's own.
    is_reusable: bool = False


@dataclass(frozen=True)
class ExitStatus:
    """How a child process ended. A negative `code` is the signal that killed it."""

    code: int
    stderr: str = ""

    def to_error(self, subject: str, memory_limit: str, hint: str | None = None) -> Exception:
        """The error for a code that has no meaning of the program's own."""
        if self.code == OUT_OF_MEMORY or self.code < 0:
            needs = "needs" if self.code > 0 else "crashed, perhaps because it needs"
            return LimitExceeded(f"{subject} {needs} more than {memory_limit}.", hint=hint)
        return RuntimeError(f"{subject} failed: its process ended with status {self.code}. {self.stderr}")


class ChildProcess:
    """A running program, with pipes for its input and output. Every child process is started here."""

    def __init__(self, program: Program) -> None:
        if program.is_isolated:
            options, environment = ["-I", "-S", str(import_module(program.module).__file__)], {}
        else:
            options = ["-P", "-c", f"import {program.module} as module; module.main(*{program.arguments!r})"]
            environment = {
                "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
                # Otherwise Arrow and NumPy reserve memory that they never use, and that counts against the cap.
                "ARROW_DEFAULT_MEMORY_POOL": "system",
                "OPENBLAS_NUM_THREADS": "1",
            }
        self.popen = subprocess.Popen(
            [sys.executable, "-B", *options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if program.is_reusable else subprocess.PIPE,
            env=environment,
            cwd="/",
            # A group of its own keeps Ctrl-C from it. That group stays in the server's session, so that the system
            # hangs it up if the server dies while it is paused.
            process_group=0 if program.is_reusable else None,
        )
        assert self.popen.stdin and self.popen.stdout
        self.stdin, self.stdout = self.popen.stdin, self.popen.stdout
        # Set it once a reusable program has finished its job and is fit for another.
        self.is_idle = False

    def send(self, message: object) -> None:
        """Pickle a message to it. One that has stopped reading has failed, and its exit status says why."""
        with suppress(BrokenPipeError):
            pickle.dump(message, self.stdin)
            self.stdin.flush()

    def wait(self, cancellation: "Cancellation") -> ExitStatus:
        """Wait for it to end. If the cancellation is what killed it, raise that reason."""
        stderr = self.popen.stderr.read().decode(errors="replace") if self.popen.stderr else ""
        code = self.popen.wait()
        cancellation.check()
        return ExitStatus(code, stderr)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """If the block raises, the process stays stopped until it is ended."""
        self.popen.send_signal(signal.SIGSTOP)
        yield
        self.popen.send_signal(signal.SIGCONT)

    def resident_bytes(self) -> int:
        try:
            return int(Path(f"/proc/{self.popen.pid}/statm").read_bytes().split()[1]) * resource.getpagesize()
        except OSError:
            # It has ended, or this is not Linux.
            return 0

    def end(self) -> None:
        with suppress(BrokenPipeError), self.popen:
            self.popen.kill()


class SpareProcess:
    """A holder of one process that is ready for the next job, from the end of the first, since starting is slow.

    For a reusable program it is one that has finished a job. For any other it is a new one, so none serves two.
    """

    def __init__(self, program: Program) -> None:
        self._program, self._lock = program, threading.Lock()
        self._child: ChildProcess | None = None
        self._is_closed = False

    def take(self) -> ChildProcess:
        with self._lock:
            child, self._child = self._child, None
        if child and child.popen.poll() is None:
            child.is_idle = False
            return child
        if child:
            child.end()
        return ChildProcess(self._program)

    def release(self, child: ChildProcess) -> None:
        """Keep or end a process that was taken."""
        with self._lock:
            if child.is_idle and not self._child and not self._is_closed:
                self._child = child
                return
        child.end()
        # Any sooner, its start would compete with the job. If it fails, the next job reports why it cannot start one.
        with self._lock, suppress(OSError):
            if not (self._program.is_reusable or self._child or self._is_closed):
                self._child = ChildProcess(self._program)

    def close(self) -> None:
        with self._lock:
            child, self._child, self._is_closed = self._child, None, True
        if child:
            child.end()


@contextmanager
def supervised(source: Program | SpareProcess, cancellation: "Cancellation") -> Iterator[ChildProcess]:
    """A process for the block, which the cancellation kills. Afterwards it is ended, or is kept as the spare."""
    child = ChildProcess(source) if isinstance(source, Program) else source.take()
    try:
        with cancellation.calling(child.popen.kill):
            yield child
    finally:
        if isinstance(source, Program):
            child.end()
        else:
            # One that has just been killed may still look alive.
            child.is_idle = child.is_idle and not cancellation.reason
            source.release(child)


def cap_own_memory(megabytes: int) -> None:
    """For a child to call. If it crashes at the cap, it leaves no core file."""
    for limit, most in ((resource.RLIMIT_DATA, megabytes << 20), (resource.RLIMIT_CORE, 0)):
        hard = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard))


def exit_with_server() -> None:
    """For a child to call once it has read all its input, which stays open for as long as the server lives."""

    def watch() -> None:
        os.read(0, 1)
        exit_now(1)

    threads.start(watch, "server-watch")


def exit_now(code: int, message: str = "") -> NoReturn:
    """For a child to call."""
    os.write(2, message.encode())
    os._exit(code)
