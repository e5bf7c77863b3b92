"""The HTTP side of a client: its token, the certificates that it trusts, and compression."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from requests.cookies import extract_cookies_to_jar

from gds.core.hosts import is_loopback
from gds.errors import BadInput, BadSetting, LimitExceeded, NotAuthenticated
from gds.soap import codings

Ca = str | os.PathLike[str] | None
Response = urllib3.BaseHTTPResponse
FAILURES = (requests.RequestException, urllib3.exceptions.HTTPError)
_CONNECT_SECONDS = 10
# What a reply that is held whole may unpack to. Results are read in parts, and have no limit.
_HELD_MEGABYTES = 128


def negotiation_with(http: requests.Session, url: str) -> codings.Negotiation:
    """What this session knows of compression to and from the site at that address."""
    if (choice := os.environ.get("GDS_COMPRESSION") or "auto") not in ("auto", "always", "never"):
        raise BadSetting(f"GDS_COMPRESSION is '{choice}'.", hint="Set it to auto, always or never.")
    known, parts = http.negotiations if isinstance(http, _Http) else {}, urlsplit(url)
    return known.setdefault(parts.netloc, codings.Negotiation(parts.hostname or "", choice))


def chunks_of(response: Response, size: int = 1 << 20) -> Iterator[bytes]:
    chunks = response.stream(size, decode_content=True)
    return _from_columns(chunks) if response.headers.get("Content-Encoding") == codings.COLUMNS else chunks


def _from_columns(chunks: Iterator[bytes]) -> Iterator[bytes]:
    decoder = codings.ColumnsDecoder()
    try:
        for chunk in chunks:
            yield from decoder.feed(chunk)
        decoder.end()
    except BadInput as error:
        raise urllib3.exceptions.DecodeError(error.message) from None


def content_of(response: Response, url: str) -> bytes:
    """Reading it all at once would unpack a few kilobytes to any size."""
    if "Content-Encoding" not in response.headers:
        return response.read(decode_content=False)
    content = bytearray()
    for chunk in chunks_of(response):
        content += chunk
        if len(content) > _HELD_MEGABYTES << 20:
            response.close()
            raise LimitExceeded(
                f"The reply from {url} unpacks to more than {_HELD_MEGABYTES} MB.",
                hint="If you trust the site, set GDS_COMPRESSION=never.",
            )
    return bytes(content)


class Endpoint:
    """An address, with the proxy, certificates and headers that requests chooses for it.

    That choice takes several times as long as a small call, so it is made once, and urllib3 sends the calls.
    No redirect is followed: no service redirects, and the token and the message would go along.
    """

    def __init__(self, http: requests.Session, url: str) -> None:
        self.url, self._cookies = url, http.cookies
        self._request = request = http.prepare_request(requests.Request("GET", url))
        settings = http.merge_environment_settings(request.url, {}, None, None, None)
        verify, proxies, cert = settings["verify"], settings["proxies"], settings["cert"]
        adapter: Any = http.get_adapter(request.url or "")
        self._pool = adapter.get_connection_with_tls_context(request, verify, proxies, cert)
        self._pool.ConnectionCls = _with_connect_limit(type(self._pool).ConnectionCls)
        adapter.cert_verify(self._pool, request.url, verify, cert)
        self._target = adapter.request_url(request, proxies)
        self._headers = dict(request.headers)
        self._negotiation = negotiation_with(http, url)

    def send(
        self, method: str, body: bytes | Iterator[bytes] | None, headers: Mapping[str, str], seconds: float | None
    ) -> Response:
        response: urllib3.HTTPResponse = self._pool.urlopen(
            method,
            self._target,
            body,
            {**self._headers, "Accept-Encoding": self._negotiation.accepted, **headers},
            retries=False,
            redirect=False,
            assert_same_host=False,
            timeout=seconds,
            preload_content=False,
        )
        connection: Any = response.connection
        self._negotiation.learn(response.headers, lambda: connection.own_port)
        if "Set-Cookie" in response.headers:
            # A load balancer may keep a caller with one server in this way.
            extract_cookies_to_jar(self._cookies, self._request, response)  # type: ignore[no-untyped-call]
            self._request.headers.pop("Cookie", None)
            self._request.prepare_cookies(self._cookies)
            self._headers = dict(self._request.headers)
        return response


@cache
def _with_connect_limit(kind: Any) -> type:
    """urllib3's own limit for connecting also holds for sending, which a slow link or a busy site may make longer."""

    class Connection(kind):  # type: ignore[misc]
        def connect(self) -> None:
            seconds = self.timeout  # type: ignore[has-type]
            self.timeout = _CONNECT_SECONDS
            super().connect()
            self.timeout = seconds
            self.sock.settimeout(seconds)
            # TLS through a proxy that speaks TLS itself has its socket one level down.
            wire: Any = getattr(self.sock, "socket", self.sock)
            self.own_port = wire.getsockname()[1]

    return Connection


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
        # By host and port.
        self.negotiations: dict[str, codings.Negotiation] = {}
        # As `auth`, it also keeps requests from sending what it finds in ~/.netrc.
        self.auth = self._with_token

    def merge_environment_settings(self, url: Any, *given: Any, **named: Any) -> Any:
        settings = super().merge_environment_settings(url, *given, **named)
        if self._ca:
            # REQUESTS_CA_BUNDLE would otherwise win over the caller's own choice.
            settings["verify"] = os.fspath(self._ca)
        if urlsplit(url).scheme != "https" and is_loopback(urlsplit(url).hostname or ""):
            # `http_proxy` would take a token, in a header or in the message, off this machine in the clear.
            settings["proxies"] = {}
        return settings

    def _with_token(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._token:
            check_may_carry_a_token(request.url or "")
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request
