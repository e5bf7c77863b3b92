"""Which content coding a reply gets, by what its caller accepts and by the site's setting."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from gds.core.hosts import is_loopback
from gds.core.settings import Server
from gds.server.routes import Request
from gds.soap import addresses, codings

_CHOICE = re.compile(r"\s*([\w*-]+)\s*(?:;\s*q\s*=\s*(0(?:\.\d*)?|1(?:\.0*)?)\s*)?", re.ASCII)
_HANDLE = re.compile(addresses.SERVICES.encode() + rb"/[\w./-]{1,200}/[0-9a-f]{32}")


@dataclass(frozen=True)
class Compression:
    """The compression of the reply to one request."""

    request: Request
    server: Server

    @property
    def headers(self) -> list[tuple[str, str]]:
        """What one of our own callers learns from any reply: see `codings.Negotiation`."""
        if codings.COLUMNS in self.request.headers.get("Accept-Encoding", "") and (caller := self.request.http.client):
            return [(codings.PORT_HEADER, str(caller.port))]
        return []

    def compressor_for(self, body: bytes, *, is_whole: bool) -> codings.Compressor | None:
        """`body` is the reply, or the first megabytes of it."""
        request, server = self.request, self.server
        if len(body) < codings.SMALLEST_BYTES or server.compression == "never":
            return None
        weights = _weights(",".join(request.headers.getlist("Accept-Encoding")))
        insists = server.compression == "always" or weights.get("identity", weights.get("*")) == 0
        # With a public_url, a call from loopback is a proxy's. Without, it may yet turn out to come through a tunnel.
        seems_near = not (insists or server.public_url) and is_loopback(request.connection.address)
        if seems_near and is_whole:
            return None

        def weight(coding: str) -> float:
            return weights.get(coding, 0 if coding == codings.COLUMNS else weights.get("*", 0))

        best = max(codings.ADJUSTABLE if seems_near else codings.CODINGS, key=weight)
        if not weight(best) or weight(best) < weight("identity"):
            return None
        # A handle is a secret. Beside text that another caller chose, the compressed size could give it away.
        if (request.method == "POST" and _HANDLE.search(body)) or not codings.would_shrink(body):
            return None
        return codings.Compressor(best, seems_near=seems_near)


@lru_cache(16)
def _weights(accepted: str) -> Mapping[str, float]:
    choices = map(_CHOICE.fullmatch, accepted.lower().split(","))
    return {choice[1].removeprefix("x-"): float(choice[2] or 1) for choice in choices if choice}
