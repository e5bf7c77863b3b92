"""A mail message with one attachment, in which a caller's words can be nothing but words."""

import re
import secrets
from dataclasses import dataclass
from email.header import Header
from email.utils import encode_rfc2231, formatdate, make_msgid

from gds.errors import AddressRefused, BadDocument
from gds.transport.base import CONTROL_CHARACTER, Spooled

# Narrower than RFC 5321: `%`, `!` and quotes can ask a server to pass a message on to another domain.
MAILBOX = re.compile(r"(?=.{,254}\Z)[\w+'=-]+(\.[\w+'=-]+)*@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*", re.ASCII)
_LONGEST_WORDS = 255


@dataclass(frozen=True)
class MailMessage:
    """The headers of a mail with one attachment."""

    recipients: tuple[str, ...]
    reply_to: str | None
    subject: str
    file_name: str
    # Letters, digits and hyphens. A message that has one keeps its Message-ID when it is sent again.
    id: str = ""

    def __post_init__(self) -> None:
        for mailbox in (*self.recipients, *filter(None, [self.reply_to])):
            if not MAILBOX.fullmatch(mailbox):
                raise AddressRefused(f"{mailbox!r} is not one plain mail address.", hint="Write name@example.org.")
        for what, words in ("subject", self.subject), ("attachment's name", self.file_name):
            if CONTROL_CHARACTER.search(words) or len(f"{words}.".splitlines()) > 1:
                raise BadDocument(f"The {what} must be one line, with no control characters.")
            if len(words.encode()) > _LONGEST_WORDS:
                raise BadDocument(f"The {what} is longer than {_LONGEST_WORDS} bytes.")
        if not self.file_name.strip(".") or re.search(r"[/\\]", self.file_name):
            raise BadDocument(f"{self.file_name!r} is not a file's name without a folder.")

    def around(self, sender: str, content: Spooled) -> tuple[bytes, bytes]:
        """The message before and after the attachment's base64."""
        boundary = f"=_{secrets.token_hex(12)}"
        # A reader would decode plain text that looks encoded, so that is encoded too.
        is_plain = self.subject.isascii() and "=?" not in self.subject
        subject = self.subject if is_plain else Header(self.subject, "utf-8", header_name="Subject").encode()
        is_token = re.fullmatch(r"[\w .-]+", self.file_name, re.ASCII)
        name = f'="{self.file_name}"' if is_token else f"*={encode_rfc2231(self.file_name, 'utf-8')}"
        domain = sender.partition("@")[2]
        head = [
            f"From: {sender}",
            "To: " + ",\n ".join(self.recipients),
            *([f"Reply-To: {self.reply_to}"] if self.reply_to else []),
            f"Subject: {subject}",
            f"Date: {formatdate(usegmt=True)}",
            f"Message-ID: <{self.id}@{domain}>" if self.id else f"Message-ID: {make_msgid(domain=domain)}",
            *([f"Idempotency-Key: {self.id}"] if self.id else []),
            "Auto-Submitted: auto-generated",
            "MIME-Version: 1.0",
            f'Content-Type: multipart/mixed; boundary="{boundary}"',
            "",
            f"--{boundary}",
            "Content-Type: text/plain; charset=us-ascii",
            "",
            f"The attachment has {content.size} bytes.",
            f"SHA-256: {content.sha256.hex()}",
            "",
            f"--{boundary}",
            "Content-Type: application/octet-stream",
            "Content-Transfer-Encoding: base64",
            f"Content-Disposition: attachment; filename{name}",
            "\n",
        ]
        return "\n".join(head).replace("\n", "\r\n").encode("ascii"), f"\r\n--{boundary}--\r\n".encode()
