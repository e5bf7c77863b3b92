"""The console's cookies, and the sign-ins that one of them stands for."""

import hashlib
import secrets
from collections.abc import Mapping
from urllib.parse import quote, unquote, urlsplit

from sqlalchemy import select

from gds.container.access.caller import Caller
from gds.container.access.users import digest
from gds.container.ogsi.container import Container
from gds.errors import NotAuthenticated
from gds_registry.console.state_tables import sign_ins

_SECONDS = 12 * 3600
_MOST_FOR_A_USER = 20


class Cookies:
    """The cookies of one request and its response. No script can read them, and no service looks at them."""

    def __init__(self, public_url: str, received: Mapping[str, str]) -> None:
        url = urlsplit(public_url)
        is_secure = url.scheme == "https"
        # A host's ports share their cookies, so each site has names of its own.
        self._prefix = f"gds-{hashlib.sha256(public_url.encode()).hexdigest()[:8]}-"
        if is_secure:
            self._prefix = ("__Secure-" if url.path else "__Host-") + self._prefix
        self._attributes = f"Path={url.path}/; HttpOnly; SameSite=Lax{'; Secure' * is_secure}"
        self._values = dict(received)
        self.headers: list[tuple[str, str]] = []

    def get(self, name: str) -> str:
        return unquote(self._values.get(self._prefix + name, ""))

    def set(self, name: str, value: str) -> None:
        """An empty value removes it. Any other lasts until the browser closes."""
        self._values[self._prefix + name] = quote(value)
        removal = "" if value else "; Max-Age=0"
        self.headers.append(("Set-Cookie", f"{self._prefix}{name}={quote(value)}; {self._attributes}{removal}"))


class SignIns:
    """Browsers that have shown a token. Each holds a random secret instead, which only the console accepts."""

    def __init__(self, container: Container) -> None:
        self._container = container

    def add(self, caller: Caller) -> str:
        secret, now, theirs = secrets.token_hex(32), self._container.clock(), sign_ins.c.name == caller.name
        latest = select(sign_ins.c.digest).where(theirs).order_by(sign_ins.c.expires.desc()).limit(_MOST_FOR_A_USER - 1)
        row = {"digest": digest(secret), "name": caller.name, "token_digest": caller.token_digest}
        with self._container.state.transaction() as state:
            state.execute(sign_ins.delete().where((sign_ins.c.expires < now) | theirs & ~sign_ins.c.digest.in_(latest)))
            state.execute(sign_ins.insert().values(**row, expires=now + _SECONDS))
        return secret

    def caller(self, secret: str, address: str) -> Caller | None:
        """None once the sign-in has ended, or its token has."""
        is_live = sign_ins.c.expires > self._container.clock()
        with self._container.state.transaction() as state:
            row = state.execute(sign_ins.select().where(sign_ins.c.digest == digest(secret), is_live)).first()
        if not row:
            return None
        caller = Caller(row.name, token_digest=row.token_digest, address=address)
        try:
            self._container.access.check_is_current(caller)
        except NotAuthenticated:
            return None
        return caller

    def remove(self, secret: str) -> None:
        with self._container.state.transaction() as state:
            state.execute(sign_ins.delete().where(sign_ins.c.digest == digest(secret)))
