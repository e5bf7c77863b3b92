"""What a transport is given, and what it must offer."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, Protocol, runtime_checkable
from urllib.parse import quote, urlsplit

from gds.core.cancellation import Cancellation
from gds.core.settings import Remote
from gds.errors import AddressRefused, BadSetting
from gds.transport.resolving import Networks

CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_SCHEME_SETTINGS = (
    *("token", "proxy", "login", "password", "key", "host_key"),
    *("endpoint", "region", "access_key", "secret_key", "session_token", "sender", "recipients"),
)


@dataclass(frozen=True)
class Address:
    """A location that the guard has allowed. `path` is absolute, decoded, and free of control characters."""

    remote: str
    scheme: str
    host: str
    # 0 where the scheme has no ports.
    port: int
    path: str
    query: str = ""
    # Where the host's name may lead. See `resolving`.
    networks: Networks = ()

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        port = f":{self.port}" if self.port else ""
        query = f"?{self.query}" if self.query else ""
        return f"{self.scheme}://{host}{port}{quote(self.path)}{query}"


class Moved(Exception):
    """A redirect, which a source raises before any content so that the guard can judge where it leads."""

    def __init__(self, location: str) -> None:
        self.location = location


@dataclass(frozen=True)
class Spooled:
    """The whole content of a delivery, in a file on our own disk."""

    file: BinaryIO
    size: int
    sha256: bytes

    def blocks(self, size: int = 1 << 18) -> Iterator[bytes]:
        self.file.seek(0)
        return iter(lambda: self.file.read(size), b"")


class Draft(Protocol):
    """A delivery that is not yet visible, as its transport sees it."""

    address: Address
    cancellation: Cancellation
    # None is empty. They end only if their producer succeeded.
    chunks: Iterator[bytes]

    def record(self, part: Address) -> None:
        """Say what is about to be put on the server, in place of what was said before.

        Unless the delivery is published, the transport is asked to `remove` it, even after a crash.
        """

    def spool(self) -> Spooled:
        """All the chunks, on our own disk until the delivery is over."""


# Makes a staged delivery visible.
Publish = Callable[[Cancellation], None]


class Transport(Protocol):
    """A protocol's client for one remote. `Transport(settings.Remote)` raises BadSetting if it cannot serve it.

    Failures to reach the remote, and its refusals, raise TransferFailed. A cancelled call raises the reason.
    It may also be a `gds.core.files.FileSystem`, so that folders can be listed and transfers resumed.
    """

    default_port: int

    def check(self, address: Address) -> object:
        """Raise AddressRefused, without connecting, if the protocol cannot name exactly this."""


@runtime_checkable
class Source(Transport, Protocol):
    """A transport that can read a whole file."""

    def read(self, address: Address, cancellation: Cancellation) -> Iterator[bytes]:
        """The whole content, or an error."""


@runtime_checkable
class Target(Protocol):
    """A transport that can stage a delivery."""

    def stage(self, draft: Draft) -> Publish:
        """Take all the chunks, and do all that can be done without showing them."""


@runtime_checkable
class LeavesParts(Protocol):
    """A transport that stages deliveries on the server, where a failure may leave a part."""

    def remove(self, address: Address, cancellation: Cancellation) -> None:
        """Delete a recorded part if it exists."""


def check_settings(remote: Remote, *, needs: tuple[str, ...] = (), takes: tuple[str, ...] = ()) -> None:
    """Refuse a missing setting, and one that would be ignored."""
    scheme = urlsplit(remote.url).scheme
    for name in _SCHEME_SETTINGS:
        if name in needs and not getattr(remote, name):
            raise BadSetting(f"{scheme}:// needs {name}", hint=Remote.model_fields[name].description)
        if name not in needs + takes and getattr(remote, name):
            raise BadSetting(
                f"{name} is set, but {scheme}:// has no use for it", hint=Remote.model_fields[name].description
            )
    if remote.addressing != "auto" and "addressing" not in takes:
        raise BadSetting(f"addressing is set, but {scheme}:// has no use for it")
    if remote.password and not remote.login:
        raise BadSetting("password needs login")


def file_path(address: Address) -> str:
    """The path, if a file server would take the address for exactly one file."""
    path, segments = address.path, address.path.split("/")
    if CONTROL_CHARACTER.search(path):
        raise AddressRefused(f"The path {path!r} holds a control character, or is not Unicode text.")
    if address.query:
        raise AddressRefused(f"{address} has a query.", hint="Write a '?' in a name as %3F.")
    if segments[0] or not segments[-1] or {".", ".."} & set(segments):
        raise AddressRefused(f"{address} is not the full path of a file.")
    return path


def in_blocks(chunks: Iterable[bytes], size: int) -> Iterator[tuple[bytes, bool]]:
    """Blocks of `size`, each with whether it is the last. There is always a last one, which may be shorter."""
    held = bytearray()
    for chunk in chunks:
        held += chunk
        while len(held) > size:
            block = bytes(memoryview(held)[:size])
            del held[:size]
            yield block, False
    yield bytes(held), True


def cause_of(error: Exception) -> str:
    """A library's or a server's words, as one line."""
    cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    if not cause:
        return "timed out waiting for the server" if isinstance(error, TimeoutError) else "the connection was closed"
    return "".join(character if character.isprintable() else " " for character in cause).rstrip(".")
