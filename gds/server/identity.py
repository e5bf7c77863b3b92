"""Finds a call's credentials: in an HTTP header, in a SOAP header, or in what a trusted proxy says."""

import base64
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv6Address, ip_address

from starlette.datastructures import Headers
from starlette.types import Scope

from gds.container.access.caller import Caller
from gds.container.access.control import HOW_TO_SEND_A_TOKEN, AccessControl
from gds.core.hosts import is_loopback
from gds.core.settings import Server
from gds.errors import NotAuthenticated
from gds.markup import Element, local_name
from gds.soap.envelope import header_blocks


@dataclass(frozen=True)
class ConnectionFacts:
    """What a call's connection, or the trusted proxy in front of it, says about the caller."""

    address: str
    # Whether no stranger could have read it.
    is_private: bool
    # Of a client certificate that the proxy has verified.
    subject: str | None

    @classmethod
    def of(cls, scope: Scope, headers: Headers, server: Server) -> "ConnectionFacts":
        peer = plain_address(client[0]) if (client := scope.get("client")) else ""
        if not is_a_proxy(peer, server):
            return cls(peer, scope["scheme"] == "https" or is_loopback(peer), None)
        hops = [plain_address(hop) for value in headers.getlist("X-Forwarded-For") for hop in value.split(",")]
        address = next((hop for hop in reversed(hops) if not is_a_proxy(hop, server)), peer)
        is_private = headers.get("X-Forwarded-Proto", "").lower() != "http" or is_loopback(address)
        subjects = headers.getlist("X-SSL-Client-DN")
        is_verified = server.grid_mapfile and headers.getlist("X-SSL-Client-Verify") == ["SUCCESS"]
        return cls(address, is_private, subjects[0] if is_verified and len(subjects) == 1 else None)


def identify(
    access: AccessControl, connection: ConnectionFacts, headers: Headers, envelope: Element | None = None
) -> Caller:
    tokens = {
        *map(_token_in_header, headers.getlist("Authorization")),
        *(() if envelope is None else _tokens_in_envelope(envelope)),
    }
    if tokens and not connection.is_private:
        raise NotAuthenticated(
            "A token is not accepted without TLS.",
            hint="Use the site's https address. Others may have read this token, so ask the owner to replace it.",
        )
    if len(tokens) > 1:
        raise NotAuthenticated("The call brings two different tokens.")
    if tokens:
        return access.by_token(tokens.pop(), connection.address)
    if connection.subject:
        return access.by_certificate(connection.subject, connection.address)
    return Caller(address=connection.address)


def _token_in_header(header: str) -> str:
    scheme, _, value = header.strip().partition(" ")
    try:
        if scheme.lower() == "basic":
            return base64.b64decode(value).decode().partition(":")[2].strip()
    except ValueError:
        raise NotAuthenticated("The Authorization header is malformed.", hint=HOW_TO_SEND_A_TOKEN) from None
    if scheme.lower() != "bearer":
        raise NotAuthenticated("The Authorization header is neither Bearer nor Basic.", hint=HOW_TO_SEND_A_TOKEN)
    return value.strip()


def _tokens_in_envelope(envelope: Element) -> list[str]:
    blocks = [block for block in header_blocks(envelope) if local_name(block) == "Security"]
    if not blocks:
        return []
    passwords = [password for block in blocks for password in block.findall("{*}UsernameToken/{*}Password")]
    if any("digest" in password.get("Type", "").lower() for password in passwords):
        raise NotAuthenticated(
            "A PasswordDigest cannot be checked, because the site does not keep its tokens.", hint="Send PasswordText."
        )
    return [(password.text or "").strip() for password in passwords]


@lru_cache(64)
def plain_address(address: str) -> str:
    try:
        parsed = ip_address(address.strip())
    except ValueError:
        return ""
    return str(parsed.ipv4_mapped or parsed if isinstance(parsed, IPv6Address) else parsed)


def is_a_proxy(address: str, server: Server) -> bool:
    return bool(address and server.trusted_proxies) and any(
        ip_address(address) in network for network in server.trusted_proxies
    )
