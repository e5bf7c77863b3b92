"""The console's cookies. No script can read them, and no service looks at them."""

import hashlib
from collections.abc import Mapping
from urllib.parse import quote, unquote, urlsplit


class Cookies:
    def __init__(self, public_url: str, received: Mapping[str, str]) -> None:
        url = urlsplit(public_url)
        is_secure = url.scheme == "https"
        # A host's ports share their cookies, so each site has names of its own.
        self._prefix = f"gds-{hashlib.sha256(public_url.encode()).hexdigest()[:8]}-"
        if is_secure:
            self._prefix = ("__Secure-" if url.path else "__Host-") + self._prefix
        self._attributes = f"Path={url.path}/; HttpOnly; SameSite=Lax{'; Secure' * is_secure}"
        self._received = received
        self.headers: list[tuple[str, str]] = []

    def get(self, name: str) -> str:
        return unquote(self._received.get(self._prefix + name, ""))

    def set(self, name: str, value: str) -> None:
        """An empty value removes it. Any other lasts until the browser closes."""
        removal = "" if value else "; Max-Age=0"
        self.headers.append(("Set-Cookie", f"{self._prefix}{name}={quote(value)}; {self._attributes}{removal}"))
