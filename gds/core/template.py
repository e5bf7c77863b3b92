"""The far end of `gds.core.process`: the template process, and the functions that its children call.

A template imports a program once, and forks a child for each request on its standard input. A request is one byte with
five descriptors: a socket, which is the child's link, its three standard streams, and its channel. The link first names
the modules to import. The template sends the child's id and later its exit status over it, and takes each further byte
for a signal to send. So no caller's data ever passes through a template. It must have no second thread: a fork copies
only one.
"""

import gc
import mmap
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

# A child's descriptors after its standard streams: to the server, and to the template.
_CHANNEL, _TO_TEMPLATE = 3, 4
# A child's id and its cap in bytes, which it sends to the template if the system does not enforce the cap.
_MEMORY_CAP = struct.Struct("iq")
_MILLISECONDS_BETWEEN_CHECKS = 10
_READ_BYTES = 4096
_PEAK_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass
class _Child:
    link: socket.socket
    # Zero once it has been reaped, since the id may then be another process's.
    pid: int = 0
    # The cap on its memory, if that is ours to enforce.
    most_bytes: int = 0
    is_out_of_memory: bool = False

    def send_signal(self, number: int) -> None:
        if self.pid:
            os.kill(self.pid, number)

    def report(self, number: int) -> None:
        with suppress(OSError):
            self.link.send(NUMBER.pack(number))


class _ForkServer:
    def __init__(self, program: str) -> None:
        # First, so that no library can open a descriptor with one of the numbers that the children use.
        self._caps, self._from_children = socket.socketpair(type=socket.SOCK_DGRAM)
        if (self._caps.fileno(), self._from_children.fileno()) != (_CHANNEL, _TO_TEMPLATE):
            raise RuntimeError("Python has started with more than its standard streams open.")
        self._main: Callable[[], object] = import_module(program).prepare()
        self._children: dict[int, _Child] = {}
        self._requests = socket.socket(fileno=0)
        self._woken, self._waker = socket.socketpair()
        self._poll = select.poll()

    def serve(self) -> None:
        """Returns when the server has closed its end, or has died."""
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for source in (self._requests, self._woken, self._caps):
            self._poll.register(source, select.POLLIN)
        while True:
            for descriptor, _ in self._poll.poll(_MILLISECONDS_BETWEEN_CHECKS if self._check_memory() else None):
                if descriptor == self._woken.fileno():
                    self._reap()
                elif descriptor == self._caps.fileno():
                    self._take_cap()
                elif descriptor != self._requests.fileno():
                    self._obey(descriptor)
                elif descriptors := socket.recv_fds(self._requests, 1, 5)[1]:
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
            for own in (self._caps, self._woken, self._waker, *(child.link for child in self._children.values())):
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

    def _take_cap(self) -> None:
        pid, most_bytes = _MEMORY_CAP.unpack(self._caps.recv(_MEMORY_CAP.size))
        for child in self._children.values():
            if child.pid == pid:
                child.most_bytes = most_bytes

    def _check_memory(self) -> bool:
        """Kill each child that has passed a cap which is ours to enforce. True if there are such caps."""
        capped = [child for child in self._children.values() if child.pid and child.most_bytes]
        for child in capped:
            if resident_bytes(child.pid) > child.most_bytes:
                child.is_out_of_memory = True
                child.send_signal(signal.SIGKILL)
        return bool(capped)

    def _reap(self) -> None:
        self._woken.recv(_READ_BYTES)
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for child in self._children.values():
                    if child.pid == ended[0]:
                        child.pid = 0
                        child.report(OUT_OF_MEMORY if child.is_out_of_memory else os.waitstatus_to_exitcode(ended[1]))


def serve(program: str) -> None:
    """Be the template of a module, whose `prepare()` returns the function that each child runs."""
    _cap(resource.RLIMIT_CORE, 0)
    signal.signal(OUT_OF_TIME, signal.SIG_DFL)
    _ForkServer(program).serve()
    # It leads a group, which has all its children.
    os.killpg(os.getpid(), signal.SIGKILL)


def resident_bytes(pid: int) -> int:
    """Zero for a process that has ended."""
    import psutil

    with suppress(psutil.Error):
        return psutil.Process(pid).memory_info().rss
    return 0


def channel() -> socket.socket:
    """A child's end of `ChildProcess.channel`."""
    return socket.socket(fileno=os.dup(_CHANNEL))


def cap_memory(megabytes: int, *, with_mappings: bool = False) -> None:
    """Where the system refuses or ignores the limit, as macOS does, the template watches this child instead."""
    with suppress(ValueError, OSError):
        _cap(resource.RLIMIT_AS if with_mappings else resource.RLIMIT_DATA, megabytes << 20)
    try:
        mmap.mmap(-1, megabytes << 20, mmap.MAP_PRIVATE).close()
    except OSError:
        return
    os.write(_TO_TEMPLATE, _MEMORY_CAP.pack(os.getpid(), megabytes << 20))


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
