"""One GridFTP server sends a file straight to another, in extended block mode. We hold only the control channels."""

import ftplib
import re
import select
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_address

from gds.core.cancellation import Cancellation
from gds.errors import GdsError
from gds.transport.base import Address
from gds.transport.gridftp.channels import SETTLE_SECONDS, STALL_SECONDS, ControlChannel
from gds.transport.gridftp.file_system import FtpFileSystem
from gds.transport.gridftp.gsi import GsiError, ephemeral_credential
from gds.transport.resolving import may_stand_for

# A server's buffer has 256 kB unless its owner has tuned it.
_HEAD_BYTES = 16 << 20


@dataclass(frozen=True)
class RestartMarker:
    """Byte ranges, sorted and disjoint. Each includes its start and not its end, as in GridFTP."""

    spans: tuple[tuple[int, int], ...] = ()

    @classmethod
    def read(cls, text: str) -> "RestartMarker":
        return cls().plus((int(start), int(end)) for start, end in re.findall(r"(\d+)-(\d+)", text))

    def __str__(self) -> str:
        return ",".join(f"{start}-{end}" for start, end in self.spans)

    def plus(self, more: Iterable[tuple[int, int]]) -> "RestartMarker":
        joined: list[tuple[int, int]] = []
        for start, end in sorted(span for span in (*self.spans, *more) if span[0] < span[1]):
            if joined and start <= joined[-1][1]:
                joined[-1] = (joined[-1][0], max(joined[-1][1], end))
            else:
                joined.append((start, end))
        return RestartMarker(tuple(joined))

    @property
    def size(self) -> int:
        return sum(end - start for start, end in self.spans)

    @property
    def unbroken(self) -> int:
        """Where the first hole is."""
        return self.spans[0][1] if self.spans and self.spans[0][0] == 0 else 0

    @property
    def end(self) -> int:
        return self.spans[-1][1] if self.spans else 0


class NotDirect(Exception):
    """The reason why the data must pass through us."""


@dataclass(frozen=True)
class ThirdParty:
    """A third-party transfer of one file, from the reader's server to the writer's."""

    reader: FtpFileSystem
    source: Address
    writer: FtpFileSystem
    target: Address
    streams: int
    cancellation: Cancellation

    def send(self, skipped: RestartMarker, arrived: Callable[[RestartMarker], bool]) -> None:
        """Send all but `skipped`. `arrived` gets each range marker, and says whether it was news."""
        with (
            self.reader.connected("read", self.source, self.cancellation) as sender,
            self.writer.connected("write", self.target, self.cancellation) as receiver,
        ):
            if not (sender.is_globus and receiver.is_globus):
                raise NotDirect("")
            self.reader.is_third_party = self.writer.is_third_party = True
            self._connect(sender, receiver)
            if skipped.spans:
                receiver.ask_to_restart(str(skipped))
                with self.reader.reporting("read", self.source):
                    sender.ask_to_restart(str(skipped))
            try:
                receiver.putcmd(f"STOR {self.target.path}")
                with self.reader.reporting("read", self.source):
                    sender.putcmd(f"RETR {self.source.path}")
                self._follow(sender, receiver, arrived)
            finally:
                _settle(sender, receiver, arrived)

    def repair_head(self, size: int) -> int:
        """Return the bytes sent again. In a broken transfer, Globus may write a stale buffer at the file's start."""
        length = min(size, _HEAD_BYTES)
        if (known := self.reader.checksum(self.source, "MD5", self.cancellation, length)) and (
            known == self.writer.checksum(self.target, "MD5", self.cancellation, length)
        ):
            return 0
        self.send(RestartMarker().plus([(length, size)]), lambda _: True)
        return length

    def _connect(self, sender: ControlChannel, receiver: ControlChannel) -> None:
        self._ask_both(sender, receiver, partial(_require, ["MODE E"]))
        self._protect(sender, receiver)
        host, port = self._listen(sender, receiver)
        with self.reader.reporting("read", self.source):
            streams = self.streams
            command = (
                f"EPRT |2|{host}|{port}|" if ":" in host else f"PORT {host.replace('.', ',')},{port >> 8},{port & 255}"
            )
            _require([f"OPTS RETR Parallelism={streams},{streams},{streams};", command], sender, "source")

    def _protect(self, sender: ControlChannel, receiver: ControlChannel) -> None:
        """The stricter of what the two remotes ask for."""
        ends = ((sender, self.reader), (receiver, self.writer))
        encrypt = any(control.delegation and files.remote.encrypt for control, files in ends)
        if sender.delegation and receiver.delegation:
            if self._ask_both(sender, receiver, lambda control, _: control.secure_data_channels(encrypt=encrypt)):
                if sender.delegation[0].chain != receiver.delegation[0].chain:
                    # Each server expects the other to be its own user, so both get one new identity for this channel.
                    self._ask_both(sender, receiver, partial(_require, [f"DCSC P {ephemeral_credential()}"]))
                return
            if encrypt:
                raise NotDirect("one of the servers has no secure data channel")
        elif encrypt:
            raise NotDirect("only one of the servers can encrypt")
        self._ask_both(sender, receiver, partial(_require, ["DCAU N"]))

    def _ask_both(
        self, sender: ControlChannel, receiver: ControlChannel, ask: Callable[[ControlChannel, str], bool]
    ) -> bool:
        if not ask(receiver, "target"):
            return False
        with self.reader.reporting("read", self.source):
            return ask(sender, "source")

    def _listen(self, sender: ControlChannel, receiver: ControlChannel) -> tuple[str, int]:
        """The source connects wherever we tell it to, so that must be the target and no other machine."""
        peer = receiver.sock.getpeername()[0]
        if ":" in peer:
            host, port = receiver.makepasv()
        else:
            host, port = ftplib.parse227(receiver.sendcmd("PASV"))
        if host != peer and not (self.target.networks and may_stand_for("", host, self.target.networks)):
            raise NotDirect(f"the target named the address {host}, which is not its own")
        if not 1024 <= port < 1 << 16:
            raise NotDirect(f"the target named the port {port}")
        if ip_address(host).is_loopback and not ip_address(sender.sock.getpeername()[0]).is_loopback:
            raise NotDirect("the target has only a loopback address")
        return host, port

    def _follow(
        self, sender: ControlChannel, receiver: ControlChannel, arrived: Callable[[RestartMarker], bool]
    ) -> None:
        working, deadline = [sender, receiver], time.monotonic() + STALL_SECONDS
        while working:
            if not (speaking := [end for end in working if end.has_unread]):
                ready = receiver.sockets.wait({end.sock: select.POLLIN for end in working}, deadline)
                speaking = [end for end in working if end.sock.fileno() in ready]
            for control in speaking:
                if control is sender:
                    with self.reader.reporting("read", self.source):
                        reply = _next_reply(sender)
                elif (reply := _next_reply(receiver)).startswith("111") and arrived(RestartMarker.read(reply[4:])):
                    deadline = time.monotonic() + STALL_SECONDS
                if reply.startswith("2"):
                    working.remove(control)


def _next_reply(control: ControlChannel) -> str:
    if not (reply := control.getresp()).startswith(("1", "2")):
        raise ftplib.error_reply(reply)
    return reply


def _require(commands: list[str], control: ControlChannel, role: str) -> bool:
    for command in commands:
        try:
            control.ask(command)
        except ftplib.error_perm:
            # Its words may repeat the command, which may hold a key.
            raise NotDirect(f"the {role} refused {command.split()[0]}") from None
    return True


def _settle(sender: ControlChannel, receiver: ControlChannel, arrived: Callable[[RestartMarker], bool]) -> None:
    """Let the target finish with a transfer that has failed. It could still create the file after its removal."""
    if receiver.owes_a_reply:
        sender.sock.close()
        receiver.sockets.ignore_cancellation()
        deadline = time.monotonic() + SETTLE_SECONDS
        with suppress(ftplib.Error, OSError, ValueError, GsiError, GdsError):
            while (reply := receiver.getresp(deadline)).startswith("1"):
                if reply.startswith("111"):
                    arrived(RestartMarker.read(reply[4:]))
