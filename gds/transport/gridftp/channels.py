"""GridFTP's control and data channels, on which every wait has a deadline and can be cancelled."""

import ftplib
import select
import socket
import time
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cryptography import x509

from gds.errors import GdsError
from gds.transport.gridftp.gsi import Credential, GsiError, SecurityContext, check_host
from gds.transport.sockets import Sockets

REPLY_SECONDS = 60.0
STALL_SECONDS = 600.0
LONGEST_REPLY = 1 << 18
# Small enough to stay in the processor's cache between encrypting and sending.
SLICE = 1 << 18
SETTLE_SECONDS = 2.0
# The server reads the whole file again for a checksum. It gets as long as a very busy disk would need.
_SLOWEST_BYTES_PER_SECOND = 5_000_000


class ControlChannel(ftplib.FTP):
    """An FTP control connection: ftplib's commands, on our own sockets and, after `secure`, inside GSI."""

    sock: socket.socket

    def __init__(self, sockets: Sockets, host: str, port: int) -> None:
        super().__init__()
        self.sockets, self.host = sockets, host
        self.sock = sockets.connect(host, port)
        self.af = self.sock.family
        self.delegation: tuple[Credential, x509.Certificate] | None = None
        self._security: SecurityContext | None = None
        self._received = self._unwrapped = b""
        self._deadline = self._allowance = 0.0
        self.owes_a_reply = False
        self.features: set[str] = set()
        self.outcome(REPLY_SECONDS)

    def learn_features(self) -> None:
        with suppress(ftplib.error_perm):
            self.features = {line.split()[0].upper() for line in self.ask("FEAT").splitlines()[1:-1] if line.strip()}

    def secure(self, credential: Credential, ca_dir: Path, *, delegate: bool) -> None:
        """Authenticate both ends. Only a session that opens a data channel needs to delegate."""
        self.sendcmd("AUTH GSSAPI")
        security = SecurityContext(credential.context(ca_dir), self._adat)
        check_host(security.handshake(), self.host)
        if delegate:
            self.delegation = credential, security.delegate(credential)
        else:
            security.unwrap(self._adat(security.decline_to_delegate()))
        self._security = security

    def _adat(self, records: bytes) -> bytes:
        if not records:
            raise GsiError("the server broke off the GSI handshake")
        return b64decode(self.sendcmd(f"ADAT {b64encode(records).decode()}").partition("ADAT=")[2])

    def ask(self, command: str, seconds: float | None = None) -> str:
        """The text of a command's successful reply."""
        self.putcmd(command)
        return self.outcome(seconds or REPLY_SECONDS)

    def size_of(self, path: str) -> int:
        return int(self.ask(f"SIZE {path}"))

    def checksum_of(self, path: str, algorithm: str, size: int, length: int = -1) -> str:
        """Of the file's first `length` bytes, or of all."""
        seconds = STALL_SECONDS + size / _SLOWEST_BYTES_PER_SECOND
        return self.ask(f"CKSM {algorithm} 0 {length} {path}", seconds).lower().zfill(8)

    def agrees_to(self, command: str) -> bool:
        """Whether the server will do it. 202 looks like success, but means that it ignores the command."""
        try:
            return not self.sendcmd(command).startswith("202")
        except ftplib.error_perm:
            return False

    def secure_data_channels(self, *, encrypt: bool) -> bool:
        """Ask for authenticated data channels, and return whether the server will have them."""
        if not self.agrees_to("DCAU A"):
            return False
        self.ask(f"PBSZ {1 << 20}")
        if encrypt:
            return self.agrees_to("PROT P")
        self.ask("PROT C")
        return True

    def ask_to_restart(self, marker: str) -> None:
        if not (reply := self.sendcmd(f"REST {marker}")).startswith("3"):
            raise ftplib.error_reply(reply)

    def outcome(self, seconds: float) -> str:
        """The text of the next final reply, which must be a success. Progress markers buy no more time."""
        deadline = time.monotonic() + seconds
        while (reply := self.getresp(deadline)).startswith("1"):
            pass
        if not reply.startswith("2"):
            raise ftplib.error_reply(reply)
        return reply[4:].strip()

    @property
    def is_globus(self) -> bool:
        return "DCAU" in self.features

    @property
    def has_checksums(self) -> bool:
        return "CKSM" in self.features

    @property
    def has_unread(self) -> bool:
        return bool(self._received or self._unwrapped)

    def getresp(self, deadline: float | None = None) -> str:
        self._deadline = deadline or time.monotonic() + REPLY_SECONDS
        self._allowance = LONGEST_REPLY
        self.owes_a_reply = False
        try:
            reply = super().getresp()
        except GdsError:
            self.owes_a_reply = True
            raise
        self.owes_a_reply = reply.startswith("1")
        return reply

    def putline(self, line: str) -> None:
        if "\r" in line or "\n" in line:
            raise ValueError("a command cannot hold a line break")
        data = f"{line}\r\n".encode()
        self.owes_a_reply = True
        if self._security:
            data = b"ENC %b\r\n" % b64encode(self._security.wrap(data))
        deadline = time.monotonic() + REPLY_SECONDS
        while data:
            self.sockets.wait({self.sock: select.POLLOUT}, deadline)
            data = data[self.sock.send(data) :]

    def getline(self) -> str:
        while self._security and b"\n" not in self._unwrapped:
            line = self._line_from_wire()
            if not line.startswith((b"631", b"632", b"633")):
                # Anyone on the way could have written it, so it can only ever be a failure.
                raise ftplib.error_proto(f"unprotected reply: {line.decode(errors='replace')}")
            self._unwrapped += self._security.unwrap(b64decode(line[4:])).replace(b"\0", b"")
        if self._security:
            line, _, self._unwrapped = self._unwrapped.partition(b"\n")
        else:
            line = self._line_from_wire()
        return line.rstrip(b"\r").decode(errors="replace")

    def _line_from_wire(self) -> bytes:
        while b"\n" not in self._received:
            if self._allowance <= 0:
                raise ftplib.error_proto("the server's reply is too long")
            self.sockets.wait({self.sock: select.POLLIN}, self._deadline)
            if not (data := self.sock.recv(1 << 14)):
                raise ConnectionError("the server closed the connection")
            self._received += data
            self._allowance -= len(data)
        line, _, self._received = self._received.partition(b"\n")
        return line


def _agree_on_security(control: ControlChannel, encrypt: bool) -> bool:
    """Whether the data channel is authenticated."""
    if control.secure_data_channels(encrypt=encrypt):
        return True
    if encrypt:
        raise GsiError(
            "the server has no secure data channel",
            "The site's owner can set encrypt = false for the remote. The data then travels in the clear.",
        )
    control.agrees_to("DCAU N")
    return False


class DataChannel:
    """The passive connection of one transfer command, in stream mode."""

    def __init__(self, control: ControlChannel, command: str, *, encrypt: bool, offset: int = 0) -> None:
        self._control = control
        self._security: SecurityContext | None = None
        # A server that sends may report success while its data is still on the way.
        self._may_end_early, self._has_ended = command.startswith(("RETR", "MLSD")), False
        delegation = control.delegation if control.delegation and _agree_on_security(control, encrypt) else None
        # The address in the reply is ignored: it could point us at a host that the owner never allowed.
        _, port = control.makepasv()
        if not 0 < port < 1 << 16:
            raise ftplib.error_proto(f"the server offered the impossible data port {port}")
        self._sock = control.sockets.connect(control.sock.getpeername()[0], port)
        control.sockets.stack.callback(self._settle)
        if offset:
            control.ask_to_restart(str(offset))
        control.putcmd(command)
        if delegation:
            self._authenticate(*delegation, encrypt)
        elif not control.is_globus and not (reply := control.getresp()).startswith("1"):
            # A plain server may drop a data connection that ends before the command reaches it, so we await its word.
            raise ftplib.error_reply(reply)

    def _authenticate(self, credential: Credential, delegated: x509.Certificate, encrypt: bool) -> None:
        security = SecurityContext(credential.context(None), self._exchange)
        # Only the server at the end of the control channel has the key of the proxy that we just signed.
        if security.handshake() != delegated:
            raise GsiError("the data connection was answered by someone other than the server")
        if encrypt:
            self._send(security.wrap(b""))
            self._security = security
        else:
            self._send(security.decline_to_delegate())

    def write(self, chunk: bytes) -> None:
        view = memoryview(chunk)
        for start in range(0, len(view), SLICE):
            part = view[start : start + SLICE]
            self._send(self._security.wrap(part) if self._security else part)

    def read(self) -> Iterator[bytes]:
        """What the server sends. The end of the connection proves nothing, so it must also report success."""
        # The handshake may have taken in the first records.
        chunk = self._security.unwrap(b"") if self._security else b""
        while True:
            if chunk:
                yield chunk
            self._wait(select.POLLIN, STALL_SECONDS)
            with self._with_servers_reason():
                if not (chunk := self._sock.recv(SLICE)):
                    break
            chunk = self._security.unwrap(chunk) if self._security else chunk
        self._sock.close()
        if not self._has_ended:
            self._control.outcome(REPLY_SECONDS)

    def finish(self) -> None:
        """Mark the end of the file, and wait until the server has stored it."""
        with self._with_servers_reason():
            self._sock.shutdown(socket.SHUT_WR)
        self._control.outcome(STALL_SECONDS)
        self._sock.close()

    def _settle(self) -> None:
        """Let the server finish with a transfer that we gave up. It could still create the file after its removal."""
        if self._control.owes_a_reply:
            self._control.sockets.ignore_cancellation()
            self._sock.close()
            with suppress(ftplib.Error, OSError, ValueError, GsiError):
                self._control.outcome(SETTLE_SECONDS)

    def _exchange(self, records: bytes) -> bytes:
        self._send(records)
        self._wait(select.POLLIN, REPLY_SECONDS)
        with self._with_servers_reason():
            if not (answer := self._sock.recv(1 << 16)):
                raise ConnectionError("the server closed the data connection")
        return answer

    def _send(self, data: bytes | memoryview) -> None:
        view = memoryview(data)
        while view:
            self._wait(select.POLLOUT, STALL_SECONDS)
            with self._with_servers_reason():
                view = view[self._sock.send(view) :]

    def _wait(self, event: int, seconds: float) -> None:
        """Wait for the data socket, but heed the control channel: a refusal comes only there."""
        control, deadline = self._control, time.monotonic() + seconds
        wanted = {self._sock: event, control.sock: select.POLLIN}
        while not self._has_ended:
            if not control.has_unread and control.sock.fileno() not in control.sockets.wait(wanted, deadline):
                return
            if not (reply := control.getresp(deadline)).startswith("1"):
                if not (self._may_end_early and reply.startswith("2")):
                    raise ftplib.error_reply(f"the server ended the transfer early: {reply}")
                self._has_ended = True
        control.sockets.wait({self._sock: event}, deadline)

    @contextmanager
    def _with_servers_reason(self) -> Iterator[None]:
        """Prefer the server's reason for a broken data connection, if it gives one soon."""
        try:
            yield
        except OSError:
            with suppress(OSError):
                self._control.outcome(5)
            raise
