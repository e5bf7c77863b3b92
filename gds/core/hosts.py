"""What a client needs to know of this machine, without loading the settings."""

import ipaddress
import sys
from functools import lru_cache

from gds.errors import BadSetting


@lru_cache(64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_can_serve(work: str, hint: str = "Run it on Linux or macOS, or in WSL.") -> None:
    """The server forks its child processes, and opens files through their folders. Windows can do neither."""
    if sys.platform == "win32":
        raise BadSetting(f"{work} needs the server, which does not run on Windows.", hint=hint)
