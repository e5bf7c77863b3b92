"""One GridFTP server sends a file straight to another, in extended block mode. We hold only the control channels."""

import ftplib
import select
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from ipaddress import ip_address

from gds.errors import GdsError
from gds.transport.base import Address
from gds.transport.gridftp.channels import SETTLE_SECONDS, STALL_SECONDS, ControlChannel
from gds.transport.gridftp.file_session import FtpFileSession
from gds.transport.gridftp.gsi import GsiError, passing_credential
from gds.transport.resolving import may_stand_for
from gds.transport.restart_marker import RestartMarker

# A server's buffer has 256 kB unless its owner has tuned it.
_HEAD_BYTES = 16 << 20


class NotDirect(Exception):
    """Why the data must pass through us."""


class ThirdParty:
    def __init__(
        self, reader: FtpFileSession, source: Address, writer: FtpFileSession, target: Address, streams: int
    ) -> None:
        self._reader, self._source, self._writer, self._target = reader, source, writer, target
        self._streams = streams

    def send(self, skipped: RestartMarker, arrived: Callable[[RestartMarker], bool]) -> None:
        """Send all but `skipped`. `arrived` gets each range marker, and says whether it was news."""
        with self._reader.doing("read", self._source) as sender, self._writer.doing("write", self._target) as taker:
            if not (sender.is_globus and taker.is_globus):
                raise NotDirect("")
            self._reader.is_third_party = self._writer.is_third_party = True
            self._connect(sender, taker)
            if skipped.spans:
                taker.ask_to_restart(str(skipped))
                with self._reader.judging("read", self._source):
                    sender.ask_to_restart(str(skipped))
            try:
                taker.putcmd(f"STOR {self._target.path}")
                with self._reader.judging("read", self._source):
                    sender.putcmd(f"RETR {self._source.path}")
                self._follow(sender, taker, arrived)
            finally:
                _settle(sender, taker, arrived)

    def mend_head(self, size: int) -> int:
        """The bytes sent again. When a transfer is broken off, Globus may write a stale buffer at the file's start."""
        length = min(size, _HEAD_BYTES)
        if (known := self._reader.checksum(self._source, "MD5", length)) and (
            known == self._writer.checksum(self._target, "MD5", length)
        ):
            return 0
        self.send(RestartMarker().plus([(length, size)]), lambda _: True)
        return length

    def _connect(self, sender: ControlChannel, taker: ControlChannel) -> None:
        self._ask_both(sender, taker, partial(_agree, ["MODE E"]))
        self._protect(sender, taker)
        host, port = self._listen(sender, taker)
        with self._reader.judging("read", self._source):
            streams = self._streams
            place = (
                f"EPRT |2|{host}|{port}|" if ":" in host else f"PORT {host.replace('.', ',')},{port >> 8},{port & 255}"
            )
            _agree([f"OPTS RETR Parallelism={streams},{streams},{streams};", place], sender, "source")

    def _protect(self, sender: ControlChannel, taker: ControlChannel) -> None:
        """The stricter of what the two remotes ask for."""
        ends = ((sender, self._reader), (taker, self._writer))
        encrypt = any(control.delegation and visit.transport.remote.encrypt for control, visit in ends)
        if sender.delegation and taker.delegation:
            if self._ask_both(sender, taker, lambda control, _: control.secure_data_channels(encrypt=encrypt)):
                if sender.delegation[0].chain != taker.delegation[0].chain:
                    # Each server expects the other to be its own user, so both get one new identity for this channel.
                    self._ask_both(sender, taker, partial(_agree, [f"DCSC P {passing_credential()}"]))
                return
            if encrypt:
                raise NotDirect("one of the servers has no secure data channel")
        elif encrypt:
            raise NotDirect("only one of the servers can encrypt")
        self._ask_both(sender, taker, partial(_agree, ["DCAU N"]))

    def _ask_both(
        self, sender: ControlChannel, taker: ControlChannel, ask: Callable[[ControlChannel, str], bool]
    ) -> bool:
        if not ask(taker, "target"):
            return False
        with self._reader.judging("read", self._source):
            return ask(sender, "source")

    def _listen(self, sender: ControlChannel, taker: ControlChannel) -> tuple[str, int]:
        """The source connects wherever we tell it to, so that must be the target and no other machine."""
        peer = taker.sock.getpeername()[0]
        if ":" in peer:
            host, port = taker.makepasv()
        else:
            host, port = ftplib.parse227(taker.sendcmd("PASV"))
        if host != peer and not (self._target.networks and may_stand_for("", host, self._target.networks)):
            raise NotDirect(f"the target named the address {host}, which is not its own")
        if not 1024 <= port < 1 << 16:
            raise NotDirect(f"the target named the port {port}")
        if ip_address(host).is_loopback and not ip_address(sender.sock.getpeername()[0]).is_loopback:
            raise NotDirect("the target has only a loopback address")
        return host, port

    def _follow(self, sender: ControlChannel, taker: ControlChannel, arrived: Callable[[RestartMarker], bool]) -> None:
        working, deadline = [sender, taker], time.monotonic() + STALL_SECONDS
        while working:
            if not (speaking := [it for it in working if it.has_unread]):
                ready = taker.sockets.wait({it.sock: select.POLLIN for it in working}, deadline)
                speaking = [it for it in working if it.sock.fileno() in ready]
            for control in speaking:
                if control is sender:
                    with self._reader.judging("read", self._source):
                        reply = _next_reply(sender)
                elif (reply := _next_reply(taker)).startswith("111") and arrived(RestartMarker.read(reply[4:])):
                    deadline = time.monotonic() + STALL_SECONDS
                if reply.startswith("2"):
                    working.remove(control)


def _next_reply(control: ControlChannel) -> str:
    if not (reply := control.getresp()).startswith(("1", "2")):
        raise ftplib.error_reply(reply)
    return reply


def _agree(commands: list[str], control: ControlChannel, role: str) -> bool:
    for command in commands:
        try:
            control.ask(command)
        except ftplib.error_perm:
            # Its words may repeat the command, which may hold a key.
            raise NotDirect(f"the {role} refused {command.split()[0]}") from None
    return True


def _settle(sender: ControlChannel, taker: ControlChannel, arrived: Callable[[RestartMarker], bool]) -> None:
    """Let the target finish with a transfer that has failed. It could still create the file after its removal."""
    if taker.owes_a_reply:
        sender.sock.close()
        taker.sockets.ignore_cancellation()
        deadline = time.monotonic() + SETTLE_SECONDS
        with suppress(ftplib.Error, OSError, ValueError, GsiError, GdsError):
            while (reply := taker.getresp(deadline)).startswith("1"):
                if reply.startswith("111"):
                    arrived(RestartMarker.read(reply[4:]))
