"""With this folder and its parent on PYTHONPATH, the project sees macOS's standard library."""

import resource
import socket
from types import SimpleNamespace

from restrictions import restrict


def setrlimit(limit, values):
    if limit in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        raise ValueError("current limit exceeds maximum limit")
    resource.setrlimit(limit, values)


def getrusage(who):
    return SimpleNamespace(ru_maxrss=resource.getrusage(who).ru_maxrss * 1024)


restrict(
    missing={"socket": "TCP_KEEPIDLE"},
    replaced={
        "sys": {"platform": "darwin"},
        "platform": {"libc_ver": lambda: ("", "")},
        "resource": {"setrlimit": setrlimit, "getrusage": getrusage},
        "socket": {"TCP_KEEPALIVE": socket.TCP_KEEPIDLE},
    },
)
