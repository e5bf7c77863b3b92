"""Chooses the content coding of a reply."""

import re

from gds.core.settings import Server
from gds.server.routes import Request
from gds.soap import addresses, codings

_CHOICE = re.compile(r"\s*([\w*-]+)\s*(?:;\s*q\s*=\s*(0(?:\.\d*)?|1(?:\.0*)?)\s*)?", re.ASCII)
_HANDLE = re.compile(addresses.SERVICES.encode() + rb"/[\w./-]{1,200}/[0-9a-f]{32}")


def coding_for(request: Request, server: Server, body: bytes) -> str | None:
    """`body` is the reply, or the first megabytes of it."""
    if len(body) < codings.SMALLEST_BYTES or server.compression == "never":
        return None
    choices = map(_CHOICE.fullmatch, ",".join(request.headers.getlist("Accept-Encoding")).lower().split(","))
    weights = {choice[1].removeprefix("x-"): float(choice[2] or 1) for choice in choices if choice}

    def weight(coding: str) -> float:
        return weights.get(coding, weights.get("*", 0))

    best = max(codings.CODINGS, key=weight)
    if not weight(best) or weight(best) < weight("identity"):
        return None
    insists = server.compression == "always" or weights.get("identity", weights.get("*")) == 0
    # With a public_url, a call from loopback is a proxy's.
    is_far = server.public_url or codings.is_far(request.connection.address)
    if not (insists or is_far):
        return None
    # A handle is a secret. Beside text that another caller chose, the size of the compressed reply could give it away.
    has_secret = request.method == "POST" and _HANDLE.search(body)
    return best if not has_secret and codings.would_shrink(body) else None
