"""Tells this machine from others. A client needs that, and should not have to load the settings for it."""

import ipaddress
from functools import lru_cache


@lru_cache(64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
