"""Mail, from the owner's sender to the recipients that the owner allows."""

import re
import smtplib
import socket
from base64 import encodebytes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from gds.core.cancellation import Cancellation
from gds.core.settings import Remote
from gds.errors import AddressRefused, BadSetting, FailedForGood, TransferFailed
from gds.transport.base import Address, Draft, Publish, Spooled, cause_of, check_settings
from gds.transport.mail_message import MAILBOX, MailMessage
from gds.transport.sockets import Sockets
from gds.transport.tls import client_context, hint_for

# RFC 5321 gives a server 5 minutes for most replies. The commit's own time-out may be shorter.
REPLY_SECONDS = 300.0
# A multiple of the 57 bytes in a line of base64.
_BLOCK_BYTES = 57 << 12


class Smtp:
    """The `smtp:` and `smtps:` transport."""

    def __init__(self, remote: Remote) -> None:
        check_settings(remote, needs=("sender", "recipients"), takes=("login", "password"))
        self._is_implicit = remote.url.lower().startswith("smtps")
        self.default_port = 465 if self._is_implicit else 25
        self._encrypts = self._is_implicit or remote.encrypt
        self._tls = client_context(remote.ca_dir)
        self.sender = remote.sender or ""
        self._allowed = {entry.lower() for entry in remote.recipients}
        self._login = remote.login and (remote.login, remote.password.get_secret_value() if remote.password else "")
        if self._login and not self._encrypts:
            raise BadSetting("with encrypt = false the password would go in the clear", hint="Remove one of them.")
        if self._login and not "".join(self._login).isascii():
            raise BadSetting("login and password must be ASCII")
        if not MAILBOX.fullmatch(self.sender):
            raise BadSetting("write sender as name@example.org")
        if wrong := [entry for entry in remote.recipients if not MAILBOX.fullmatch(re.sub("^@", "anyone@", entry))]:
            raise BadSetting(f"recipients: write '{wrong[0]}' as name@example.org, or as @example.org for a domain")

    def check(self, address: Address) -> None:
        pass

    def allows(self, mailbox: str) -> bool:
        return not self._allowed.isdisjoint([mailbox.lower(), f"@{mailbox.lower().partition('@')[2]}"])

    def posting(self, message: MailMessage) -> "_MailTarget":
        """The target that sends its content with this message."""
        if refused := [mailbox for mailbox in message.recipients if not self.allows(mailbox)]:
            raise AddressRefused(
                f"This site sends no mail to {refused[0]}.",
                hint="The site's owner can add the address to recipients under [remotes].",
            )
        return _MailTarget(self, message)

    @contextmanager
    def envelope(
        self, address: Address, recipients: tuple[str, ...], size: int, cancellation: Cancellation
    ) -> Iterator[smtplib.SMTP]:
        """A session in which the server has accepted the sender, the size and every recipient."""
        hint = None
        try:
            with ExitStack() as stack:
                sock = Sockets(stack, cancellation, address.networks).lend(address.host, address.port, REPLY_SECONDS)
                if self._is_implicit:
                    sock = stack.enter_context(self._tls.wrap_socket(sock, server_hostname=address.host))
                smtp = _Session(sock, stack, address, self.sender.partition("@")[2])
                if self._encrypts and not self._is_implicit:
                    smtp.ehlo_or_helo_if_needed()
                    if not smtp.has_extn("starttls"):
                        hint = "The site's owner can set encrypt = false."
                    smtp.starttls(context=self._tls)
                smtp.ehlo_or_helo_if_needed()
                if self._login:
                    smtp.login(*self._login)
                _expect(250, smtp.mail(self.sender, [f"SIZE={size}"] if smtp.has_extn("size") else []))
                for mailbox in recipients:
                    _expect(250, smtp.rcpt(mailbox), f"{mailbox}: ")
                yield smtp
                # The outcome is known, so the reply is not worth a wait.
                with suppress(OSError):
                    smtp.putcmd("quit")
        except OSError as error:
            cancellation.check()
            failure, hint = TransferFailed, hint or hint_for(error, address.remote)
            if isinstance(error, smtplib.SMTPResponseException):
                # 552 is also what a full mailbox answers.
                failure = FailedForGood if error.smtp_code >= 500 and error.smtp_code != 552 else failure
                words = error.smtp_error if isinstance(error.smtp_error, str) else error.smtp_error.decode("latin-1")
                error = OSError(words if isinstance(error, _Unexpected) else f"{error.smtp_code} {words}")
            raise failure(f"Could not send mail through {address}: {cause_of(error)}.", hint=hint) from None


@dataclass(frozen=True)
class _MailTarget:
    smtp: Smtp
    message: MailMessage

    def stage(self, draft: Draft) -> Publish:
        content = draft.spool()
        head, tail = self.message.around(self.smtp.sender, content)
        size = len(head) + -(-content.size // 57) * 78 + len(tail)
        # A rehearsal, so that a wrong login or recipient fails the request before its other writes commit.
        with self.smtp.envelope(draft.address, self.message.recipients, size, draft.cancellation):
            return partial(self._send, draft.address, head, content, tail, size)

    def _send(
        self, address: Address, head: bytes, content: Spooled, tail: bytes, size: int, cancellation: Cancellation
    ) -> None:
        with self.smtp.envelope(address, self.message.recipients, size, cancellation) as smtp:
            _expect(354, smtp.docmd("DATA"))
            # No line starts with a dot: they are headers, our own words, and base64.
            smtp.send(head)
            for block in content.blocks(_BLOCK_BYTES):
                smtp.send(encodebytes(block).replace(b"\n", b"\r\n"))
            smtp.send(tail + b".\r\n")
            _expect(250, smtp.getreply())


class _Session(smtplib.SMTP):
    """smtplib on a connection that a cancellation can cut."""

    def __init__(self, sock: socket.socket, stack: ExitStack, address: Address, own_name: str) -> None:
        self._given = sock
        stack.callback(self.close)
        super().__init__(address.host, address.port, own_name)

    def _get_socket(self, *_: object) -> socket.socket:
        return self._given


class _Unexpected(smtplib.SMTPResponseException):
    """Its words hold its code."""


def _expect(wanted: int, reply: tuple[int, bytes], about: str = "") -> None:
    if reply[0] // 10 != wanted // 10:
        raise _Unexpected(reply[0], f"{about}{reply[0]} {reply[1].decode('latin-1')}")
