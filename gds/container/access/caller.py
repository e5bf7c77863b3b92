"""Whom a call is from."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Caller:
    """The identity behind a call, and the address that it came from."""

    # None if the call brought no credentials.
    name: str | None = None
    # What proved the name: a token's digest or a certificate's subject. Work stops when it no longer does.
    token_digest: str | None = None
    subject: str | None = None
    # Where the call came from, past any trusted proxy.
    address: str = ""

    def __str__(self) -> str:
        return f"The user '{self.name}'" if self.name else "A caller without a token"


# The site itself, as when a factory registers. No user can have this name.
SITE = Caller("(site)")
