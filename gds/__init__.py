"""A SOAP grid data service. The client is `gds.connect` and `gds.find`; its errors are in `gds.errors`."""

from importlib import import_module
from typing import TYPE_CHECKING

from gds.errors import GdsError

if TYPE_CHECKING:
    from gds.client.kept import KeptResult, detach, fetch
    from gds.client.registry import find, watch_registry
    from gds.client.sink import Sink
    from gds.client.subscription import subscribe
    from gds.connecting.connect import connect

__all__ = ["GdsError", "KeptResult", "Sink", "connect", "detach", "fetch", "find", "subscribe", "watch_registry"]

_MODULES = {
    "connect": "gds.connecting.connect",
    "Sink": "gds.client.sink",
    "subscribe": "gds.client.subscription",
    **dict.fromkeys(("find", "watch_registry"), "gds.client.registry"),
    **dict.fromkeys(("KeptResult", "detach", "fetch"), "gds.client.kept"),
}


def __getattr__(name: str) -> object:
    # Loaded on first use, so that the server and `gds --help` do not pay for the client.
    if name not in _MODULES:
        raise AttributeError(f"module 'gds' has no attribute '{name}'")
    return getattr(import_module(_MODULES[name]), name)
