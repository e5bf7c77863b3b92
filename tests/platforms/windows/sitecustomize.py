"""With this folder and its parent on PYTHONPATH, the project sees Windows' standard library and rules for files."""

import errno
import fcntl
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from restrictions import is_our_call, restrict

_FORBIDDEN_NAME = re.compile(r'.*[<>:"|?*\\\x00-\x1f].*|.*[^.][. ]|(con|prn|aux|nul|com\d|lpt\d)(\..*)?', re.I | re.S)
_O_BINARY = 1 << 30


def without_folder_descriptors(function):
    def call(*arguments, **options):
        if any(name.endswith("dir_fd") for name in options):
            raise NotImplementedError("dir_fd unavailable on this platform")
        return function(*arguments, **options)

    return call


def fsync(file):
    if fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError(errno.EBADF, os.strerror(errno.EBADF))
    os.fsync(file)


def open_descriptor(path, flags, *arguments, **options):
    """A file that is opened to read and write in text mode, the default, loses a final Ctrl-Z."""
    descriptor = os.open(path, flags & ~_O_BINARY, *arguments, **options)
    # The built-in `open` asks its opener for O_BINARY there, and for O_CLOEXEC here.
    is_text = not flags & (_O_BINARY | os.O_CLOEXEC)
    size = os.fstat(descriptor).st_size
    if is_text and flags & os.O_RDWR and size and os.pread(descriptor, 1, size - 1) == b"\x1a":
        os.ftruncate(descriptor, size - 1)
    return descriptor


def open_paths():
    for descriptor in Path("/dev/fd").iterdir():
        with suppress(OSError):
            yield descriptor.readlink()


def check_files(event, arguments):
    count = {"open": 1, "os.mkdir": 1, "os.remove": 1, "os.rename": 2}.get(event, 0)
    paths = [Path(os.fsdecode(path)) for path in arguments[:count] if not isinstance(path, int)]
    if not (paths and is_our_call()):
        return
    for path in paths:
        if _FORBIDDEN_NAME.fullmatch(path.name):
            raise OSError(errno.EINVAL, "The filename syntax is incorrect", str(path))
        if event == "open" and path.is_dir():
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        if event in ("os.remove", "os.rename") and any(it.is_relative_to(path.resolve()) for it in open_paths()):
            raise PermissionError(errno.EACCES, "The file is being used by another process", str(path))


_TAKE_FOLDERS = ("stat", "lstat", "mkdir", "rmdir", "unlink", "remove", "rename", "replace", "utime", "chmod")
restrict(
    modules=("fcntl", "resource", "pwd", "grp", "termios", "tty", "pty"),
    missing={
        "os": "fork register_at_fork getuid geteuid getgid killpg getloadavg uname statvfs chown fchown fchmod pread "
        "pwrite sendfile mkfifo pathconf sync O_NOFOLLOW O_NONBLOCK O_DIRECTORY O_CLOEXEC",
        "select": "poll POLLIN POLLOUT",
        "signal": "SIGHUP SIGKILL SIGPIPE SIGALRM SIGCHLD SIGSTOP SIGCONT SIGPROF SIGWINCH setitimer alarm",
        "socket": "AF_UNIX send_fds recv_fds MSG_DONTWAIT SO_REUSEPORT",
        "time": "clock_gettime tzset",
    },
    replaced={
        "sys": {"platform": "win32"},
        "os": {"name": "nt", "fsync": fsync, "O_BINARY": _O_BINARY, "open": without_folder_descriptors(open_descriptor)}
        | {name: without_folder_descriptors(getattr(os, name)) for name in _TAKE_FOLDERS},
    },
)
sys.addaudithook(check_files)
for stream in (sys.stdout, sys.stderr):
    stream.reconfigure(encoding="cp1252", newline="\r\n", errors=stream.errors)
