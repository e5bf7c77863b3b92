"""How one of a site's servers calls another. A header, signed with the callee's secret, says whom the call is for."""

import base64
import hashlib
import hmac
import json
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from ipaddress import ip_network
from typing import Self
from urllib.parse import urlsplit

import httpx

from gds.container.access.caller import Caller
from gds.container.calls.remote_service import RemoteService
from gds.container.state.lease import ClusterPeer
from gds.core.cancellation import Cancellation
from gds.core.settings import Remote
from gds.errors import GdsError, ServerUnavailable, TransferFailed
from gds.transport.base import Address
from gds.transport.http import Http

HEADER = "gds-sibling"
# Where the ASGI scope has the caller that a peer has already identified.
CALLER = "gds.caller"
# The owner's own settings lead there, so its name may stand for any address.
_ANY_NETWORK = (ip_network("0.0.0.0/0"), ip_network("::/0"))


def signed(secret: str, method: str, path: str, claim: Mapping[str, object]) -> str:
    return _with_signature(secret, method, path, base64.b64encode(json.dumps(claim).encode()).decode())


def claim_in(header: str, secret: str, method: str, path: str) -> dict[str, object] | None:
    """None unless a peer signed it for this method and path."""
    encoded = header.partition(" ")[0]
    if not hmac.compare_digest(header.encode(), _with_signature(secret, method, path, encoded).encode()):
        return None
    claim: dict[str, object] = json.loads(base64.b64decode(encoded))
    return claim


def _with_signature(secret: str, method: str, path: str, encoded: str) -> str:
    said = json.dumps([method, path, encoded]).encode()
    return f"{encoded} {hmac.new(secret.encode(), said, hashlib.sha256).hexdigest()}"


@lru_cache(maxsize=32)
def trusting(certificate: str | None) -> ssl.SSLContext:
    """A peer's certificate names the site and not the server, so we trust exactly the one that it has recorded."""
    if not certificate:
        return ssl.create_default_context()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=certificate)
    return context


class _PeerHttp(Http):
    """Calls in the name of a caller whose token we do not keep."""

    def __init__(self, peer: ClusterPeer, caller: Caller) -> None:
        super().__init__(Remote.model_validate({"url": peer.url}), trusting(peer.certificate))
        self._peer = peer
        self._caller = caller

    def address(self, path: str) -> Address:
        url = urlsplit(self._peer.url)
        return Address("", url.scheme, url.hostname or "", url.port or self.default_port, path, networks=_ANY_NETWORK)

    @contextmanager
    def converse(
        self,
        method: str,
        address: Address,
        cancellation: Cancellation,
        content: bytes | Iterator[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        seconds: float | None = None,
        *,
        is_repeatable: bool = False,
    ) -> Iterator[httpx.Response]:
        proof = signed(self._peer.secret, method, address.path, {"caller": vars(self._caller)})
        headers = {**(headers or {}), "Host": "localhost", HEADER: proof}
        # This object serves one call, so it keeps no connection.
        with super().converse(method, address, cancellation, content, headers, seconds) as response:
            yield response


class PeerService(RemoteService):
    """A service that another of the site's servers holds."""

    @classmethod
    def on(cls, peer: ClusterPeer, path: str, caller: Caller) -> Self:
        return cls(http := _PeerHttp(peer, caller), http.address(path))

    def _unreachable(self, error: TransferFailed) -> GdsError:
        return ServerUnavailable("The server that holds the service does not answer.", hint="Try again.")
