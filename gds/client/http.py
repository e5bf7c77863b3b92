"""The HTTP side of a client: its token, the certificates that it trusts, and compression."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests

from gds.core.hosts import is_loopback
from gds.errors import BadSetting, LimitExceeded, NotAuthenticated
from gds.soap import codings

Ca = str | os.PathLike[str] | None
# What a reply that is held whole may unpack to. Results are read in parts, and have no limit.
_HELD_MEGABYTES = 128


def is_compressed(url: str) -> bool:
    """Whether bodies travel to and from this address as zstd."""
    if (choice := os.environ.get("GDS_COMPRESSION") or "auto") not in ("auto", "always", "never"):
        raise BadSetting(f"GDS_COMPRESSION is '{choice}'.", hint="Set it to auto, always or never.")
    return choice == "always" or (choice == "auto" and codings.is_far(urlsplit(url).hostname or ""))


def content_of(response: requests.Response) -> bytes:
    """`response.content` would unpack a few kilobytes to any size."""
    if "Content-Encoding" not in response.headers:
        return response.content
    content = bytearray()
    for chunk in response.iter_content(1 << 20):
        content += chunk
        if len(content) > _HELD_MEGABYTES << 20:
            response.close()
            raise LimitExceeded(
                f"The reply from {response.url} unpacks to more than {_HELD_MEGABYTES} MB.",
                hint="If you trust the site, set GDS_COMPRESSION=never.",
            )
    return bytes(content)


@dataclass(frozen=True)
class Credentials:
    """A token and the certificates to trust. What is not given comes from GDS_TOKEN and GDS_CA."""

    token: str | None = field(default=None, repr=False)
    ca: Ca = None

    @property
    def bearer(self) -> str:
        token = (os.environ.get("GDS_TOKEN", "") if self.token is None else self.token).strip()
        if not (token.isascii() and token.isprintable()):
            raise NotAuthenticated("The token is not one line of ASCII.", hint="Copy it again.")
        return token

    @property
    def trusted(self) -> Ca:
        ca = self.ca or os.environ.get("GDS_CA")
        if ca and not Path(ca).exists():
            raise BadSetting(f"The CA file {ca} does not exist.")
        return ca

    def http(self) -> requests.Session:
        return _Http(self.bearer, self.trusted)


def check_may_carry_a_token(address: str) -> None:
    url = urlsplit(address)
    if url.scheme != "https" and not is_loopback(url.hostname or ""):
        raise NotAuthenticated(
            f"The token would travel to {url.hostname} in the clear, so it was not sent.",
            hint="Use the site's https address or, if it needs no token, unset GDS_TOKEN or GDS_TOKEN_NAME.",
        )


class _Http(requests.Session):
    def __init__(self, token: str, ca: Ca) -> None:
        super().__init__()
        self._token, self._ca = token, ca
        # As `auth`, it also keeps requests from sending what it finds in ~/.netrc.
        self.auth = self._with_token

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """REQUESTS_CA_BUNDLE would otherwise win over the caller's own choice."""
        if self._ca:
            options["verify"] = os.fspath(self._ca)
        url = request.url or ""
        if urlsplit(url).scheme != "https" and is_loopback(urlsplit(url).hostname or ""):
            # `http_proxy` would take a token, in a header or in the message, off this machine in the clear.
            options["proxies"] = {}
        # A service packs nothing for a caller on its own machine, such as the end of a tunnel, unless that insists.
        packed = "zstd" if codings.is_far(urlsplit(url).hostname or "") else "zstd, identity;q=0"
        request.headers["Accept-Encoding"] = packed if is_compressed(url) else "identity"
        is_held, options["stream"] = not options.get("stream"), True
        response = super().send(request, **options)
        if is_held:
            response._content = content_of(response)
        return response

    def get_redirect_target(self, resp: requests.Response) -> None:
        """No service redirects, and zeep would follow with the whole message."""

    def _with_token(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._token:
            check_may_carry_a_token(request.url or "")
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request
