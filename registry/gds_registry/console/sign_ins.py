"""Browsers that have shown a token. Each holds a random secret in its place, which only the console accepts."""

import secrets

from sqlalchemy import select

from gds.container.access.caller import Caller
from gds.container.access.users import digest
from gds.container.ogsi.container import Container
from gds.errors import NotAuthenticated
from gds_registry.console.state_tables import sign_ins

_SECONDS = 12 * 3600
_MOST_FOR_A_USER = 20


class SignIns:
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
