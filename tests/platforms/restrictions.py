"""Shows the project's modules a standard library that lacks what another system lacks.

Other libraries still see this system, since they support the others by their own means.
"""

import builtins
import errno
import os
import sys
from pathlib import Path
from types import ModuleType

_OUR_PACKAGES = ("gds", "gds_factory", "gds_registry")
_BETWEEN = sys.stdlib_module_names | {"sitecustomize"}
_LINUX_ONLY = {
    "os": "O_PATH O_TMPFILE O_NOATIME O_DIRECT posix_fadvise posix_fallocate fdatasync splice copy_file_range pipe2 "
    "memfd_create eventfd pidfd_open sched_getaffinity sched_setaffinity getxattr setxattr listxattr waitid",
    "fcntl": "F_SETPIPE_SZ F_GETPIPE_SZ FICLONE",
    "resource": "prlimit RUSAGE_THREAD",
    "select": "epoll POLLRDHUP",
    "signal": "pidfd_send_signal sigtimedwait sigwaitinfo",
    "socket": "TCP_CORK TCP_INFO TCP_QUICKACK TCP_USER_TIMEOUT SO_PEERCRED SOCK_CLOEXEC SOCK_NONBLOCK MSG_MORE",
    "time": "CLOCK_BOOTTIME",
}


class _Restricted(ModuleType):
    def __init__(self, module, missing, replaced):
        super().__init__(module.__name__)
        vars(self).update(replaced, _module=module, _missing=missing)

    def __getattr__(self, name):
        if name in self._missing:
            raise AttributeError(f"module '{self.__name__}' has no attribute '{name}' on this system")
        return getattr(self._module, name)

    def __setattr__(self, name, value):
        setattr(self._module, name, value)


def restrict(*, modules=(), missing, replaced):
    """`missing` has, by module, the names that it lacks beyond Linux's own. `replaced` has those that differ."""
    real_import = builtins.__import__

    def restricted_import(name, globals=None, locals=None, fromlist=(), level=0):
        is_ours = is_our_module(globals or {})
        if is_ours and name in modules:
            raise ModuleNotFoundError(f"No module named '{name}' on this system")
        module = real_import(name, globals, locals, fromlist, level)
        if is_ours and name in {*_LINUX_ONLY, *missing, *replaced}:
            absent = f"{_LINUX_ONLY.get(name, '')} {missing.get(name, '')}".split()
            return _Restricted(module, absent, replaced.get(name, {}))
        return module

    builtins.__import__ = restricted_import
    sys.addaudithook(_hide_proc)


def is_our_module(names):
    return str(names.get("__name__")).partition(".")[0] in _OUR_PACKAGES


def is_our_call():
    """Whether the audited call comes from the project, directly or through the standard library."""
    frame = sys._getframe(2)
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in _BETWEEN:
        frame = frame.f_back
    return bool(frame) and is_our_module(frame.f_globals)


def _hide_proc(event, arguments):
    is_reading = event in ("open", "os.listdir", "os.scandir") and isinstance(arguments[0], str | Path)
    if is_reading and str(arguments[0]).startswith(("/proc", "/sys")) and is_our_call():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), arguments[0])
