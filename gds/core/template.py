"""The far end of `gds.core.process`: the template process, and the functions that its children call.

A template imports a program once, and forks a child for each request on its standard input. A request is one byte with
four descriptors: a socket, which is the child's link, and its three standard streams. The link first names the modules
to import. The template sends the child's id and later its exit status over it, and takes each further byte for a signal
to send. So no caller's data ever passes through a template. It must have no second thread: a fork copies only one.
"""

import gc
import os
import resource
import select
import signal
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import NoReturn

# Exit statuses. After FAILED, standard error holds a message for the caller.
FAILED, OUT_OF_MEMORY = 3, 4
# The signal that ends a child which has used up its processor time.
OUT_OF_TIME = signal.SIGPROF
# A child's last byte of output after a job that has succeeded: it ends, or it waits for another job.
DONE, READY = b"d", b"r"
# A process id, an exit status, or the negative errno of a fork that has failed.
NUMBER = struct.Struct("i")

_READ_BYTES = 4096
_PEAK_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass
class _Child:
    link: socket.socket
    # Zero once it has been reaped, since the id may then be another process's.
    pid: int = 0

    def send_signal(self, number: int) -> None:
        if self.pid:
            os.kill(self.pid, number)

    def report(self, number: int) -> None:
        with suppress(OSError):
            self.link.send(NUMBER.pack(number))


class _ForkServer:
    def __init__(self, main: Callable[[], object]) -> None:
        self._main = main
        self._children: dict[int, _Child] = {}
        self._requests = socket.socket(fileno=0)
        self._woken, self._waker = socket.socketpair()
        self._poll = select.poll()

    def serve(self) -> None:
        """Returns when the server has closed its end, or has died."""
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for source in (self._requests, self._woken):
            self._poll.register(source, select.POLLIN)
        while True:
            for descriptor, _ in self._poll.poll():
                if descriptor == self._woken.fileno():
                    self._reap()
                elif descriptor != self._requests.fileno():
                    self._obey(descriptor)
                elif descriptors := socket.recv_fds(self._requests, 1, 4)[1]:
                    self._fork(*descriptors)
                else:
                    return

    def _fork(self, link: int, *streams: int) -> None:
        child = self._children[link] = _Child(socket.socket(fileno=link))
        self._poll.register(link, select.POLLIN)
        for module in child.link.recv(_READ_BYTES).decode().split():
            import_module(module)
        # A collection in the child would copy every page that holds an object of ours.
        gc.freeze()
        try:
            child.pid = os.fork()
        except OSError as error:
            child.report(-(error.errno or 1))
        else:
            if not child.pid:
                self._run(streams)
            child.report(child.pid)
        for stream in streams:
            os.close(stream)

    def _run(self, streams: tuple[int, ...]) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for own in (self._woken, self._waker, *(child.link for child in self._children.values())):
                own.close()
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
                os.close(stream)
            self._main()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)

    def _obey(self, link: int) -> None:
        child, signals = self._children[link], b""
        with suppress(OSError):
            signals = child.link.recv(_READ_BYTES)
        for number in signals or [signal.SIGKILL]:
            child.send_signal(number)
        if not signals:
            self._poll.unregister(link)
            self._children.pop(link).link.close()

    def _reap(self) -> None:
        self._woken.recv(_READ_BYTES)
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for child in self._children.values():
                    if child.pid == ended[0]:
                        child.pid = 0
                        child.report(os.waitstatus_to_exitcode(ended[1]))


def serve(program: str) -> None:
    """Be the template of a module, whose `prepare()` returns the function that each child runs."""
    _cap(resource.RLIMIT_CORE, 0)
    signal.signal(OUT_OF_TIME, signal.SIG_DFL)
    _ForkServer(import_module(program).prepare()).serve()
    # It leads a group, which has all its children.
    os.killpg(os.getpid(), signal.SIGKILL)


def cap_memory(megabytes: int, *, with_mappings: bool = False) -> None:
    _cap(resource.RLIMIT_AS if with_mappings else resource.RLIMIT_DATA, megabytes << 20)


def cap_time(seconds: int) -> None:
    """Processor time, counted from now."""
    signal.setitimer(signal.ITIMER_PROF, seconds)


def forbid_writing_files() -> None:
    _cap(resource.RLIMIT_FSIZE, 0)


def _cap(limit: int, most: int) -> None:
    hard = resource.getrlimit(limit)[1]
    resource.setrlimit(limit, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard))


def finish_job(*, reusable_megabytes: int = 0) -> None:
    """Tell the server that the job has succeeded. It returns only if the process has never held that much memory."""
    is_reusable = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _PEAK_UNIT_BYTES < reusable_megabytes << 20
    sys.stdout.buffer.write(READY if is_reusable else DONE)
    sys.stdout.buffer.flush()
    if not is_reusable:
        exit_now(0)


def exit_now(code: int, message: str = "") -> NoReturn:
    with suppress(OSError):
        os.write(2, message.encode(errors="replace"))
    os._exit(code)
