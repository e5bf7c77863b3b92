"""BaseX's client protocol: strings that end in NUL, over one socket."""

import hashlib
import re
import socket
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from gds.core.cancellation import Cancellation
from gds.core.settings import MEGABYTE, Limits
from gds.errors import DatabaseUnavailable, LimitExceeded

_CONNECT_SECONDS = 10
_QUERY, _CLOSE, _BIND, _RESULTS = b"\0", b"\2", b"\3", b"\4"


class BaseXError(Exception):
    """The server's answer to a command or query that failed. It is only text, which is read here and nowhere else."""

    @property
    def reason(self) -> str:
        """Without the position in the query before it, or the stack trace after it."""
        message = str(self).partition("\n\nStack Trace:")[0]
        return message.partition("\n")[2] if message.startswith("Stopped at") else message

    @property
    def line(self) -> str | None:
        return found[1] if (found := re.match(r"Stopped at .*, (\d+)/\d+:", str(self))) else None

    @property
    def is_timeout(self) -> bool:
        return str(self).endswith(("JobException: Interrupted.", "JobException: Timeout exceeded."))

    def description_of(self, code: str) -> str | None:
        """What our own query gave to `error()` with that code."""
        return next(iter(str(self).partition(f"[{code}] ")[2].splitlines()), None)


@dataclass(frozen=True)
class BaseXLogin:
    """A server's address, with an account on it."""

    host: str
    port: int
    name: str
    password: str = field(repr=False)


class BaseXConnection:
    """A connection to BaseX. It carries only text, in which BaseX escapes nothing."""

    def __init__(self, sock: socket.socket, limits: Limits) -> None:
        self._socket = sock
        self._limits = limits
        self._buffer = bytearray()

    def log_in(self, login: BaseXLogin) -> None:
        def md5(text: str) -> str:
            return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()

        realm, _, nonce = self._string().partition(":")
        self._socket.sendall(f"{login.name}\0{md5(md5(f'{login.name}:{realm}:{login.password}') + nonce)}\0".encode())
        if self._byte():
            raise DatabaseUnavailable(f"BaseX refused the login '{login.name}'.", hint="Check its name and password.")

    def command(self, text: str) -> str:
        self._socket.sendall(f"{text}\0".encode())
        result, message = self._string(), self._string()
        if self._byte():
            raise BaseXError(message)
        return result

    def query(self, text: str, variables: Mapping[str, str | Iterable[bytes]]) -> Iterator[tuple[int, str]]:
        """Each item of the result: the code of its type, and its serialised form."""
        self._socket.sendall(_QUERY + f"{text}\0".encode())
        number = self._reply().encode() + b"\0"
        for name, value in variables.items():
            self._socket.sendall(_BIND + number + f"{name}\0".encode())
            for chunk in [value.encode()] if isinstance(value, str) else value:
                # These would end the value, or split it into several.
                assert not re.search(b"[\0\1\2]", chunk)
                self._socket.sendall(chunk)
            self._socket.sendall(b"\0xs:string\0")
            self._reply()
        self._socket.sendall(_RESULTS + number)
        # A failure within an item ends that item early, so each waits for the code that follows it.
        item = None
        while (code := self._byte()) > 1:
            if item:
                yield item
            item = code, self._string()
        if code or self._byte():
            raise BaseXError(self._string())
        self._socket.sendall(_CLOSE + number)
        self._reply()
        if item:
            yield item

    def texts(self, text: str, **variables: str | Iterable[bytes]) -> Iterator[str]:
        declared = "".join(f"declare variable ${name} external; " for name in variables)
        return (item for _, item in self.query(declared + text, variables))

    def _reply(self) -> str:
        reply = self._string()
        if self._byte():
            raise BaseXError(self._string())
        return reply

    def _byte(self) -> int:
        if not self._buffer:
            self._receive()
        return self._buffer.pop(0)

    def _string(self) -> str:
        searched = 0
        while (end := self._buffer.find(0, searched)) < 0:
            # A document comes in base64.
            if (searched := len(self._buffer)) > (most := self._limits.xslt_input_megabytes) * MEGABYTE * 4 / 3 + 4:
                raise LimitExceeded(f"An item from BaseX is larger than {most} MB (limits.xslt_input_megabytes).")
            self._receive()
        text = self._buffer[:end].decode()
        del self._buffer[: end + 1]
        return text

    def _receive(self) -> None:
        if not (data := self._socket.recv(MEGABYTE // 16)):
            raise ConnectionResetError("it closed the connection")
        self._buffer += data


@contextmanager
def connected(login: BaseXLogin, limits: Limits, cancellation: Cancellation) -> Iterator[BaseXConnection]:
    def interrupt() -> None:
        with suppress(OSError):
            sock.shutdown(socket.SHUT_RDWR)

    try:
        with (
            socket.create_connection((login.host, login.port), _CONNECT_SECONDS) as sock,
            cancellation.calling(interrupt),
        ):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            (connection := BaseXConnection(sock, limits)).log_in(login)
            sock.settimeout(limits.query_seconds + _CONNECT_SECONDS)
            yield connection
    except (OSError, UnicodeDecodeError) as error:
        cancellation.check()
        raise DatabaseUnavailable(f"BaseX does not answer: {getattr(error, 'strerror', None) or error}.") from None
