"""Users and their tokens, in the state database. A token is random, so a plain digest hides it well enough."""

import dataclasses
import hashlib
import secrets
from collections.abc import Callable

from sqlalchemy import bindparam

from gds.container.state.database import StateDatabase
from gds.container.state.direct import Statement
from gds.container.state.tables import users
from gds.core.settings import check_user_name
from gds.errors import BadSetting, NotFound, nearest

_ALL = users.select().order_by(users.c.name)
_NAMED = users.select().where(users.c.name == bindparam("key"))
_HOLDING = users.select().where(users.c.token_digest == bindparam("key"))


@dataclasses.dataclass(frozen=True)
class User:
    """A row of the table of users. Times are seconds since 1970."""

    name: str
    token_digest: str | None
    created: float
    expires: float | None
    revoked: float | None
    # Of this name, ever. A job of an earlier holder of the name can tell by it.
    revocations: int = 0

    def status(self, now: float) -> str:
        return "revoked" if self.revoked else "expired" if self.expires and self.expires <= now else "active"


def digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="surrogateescape")).hexdigest()


class Users:
    """The site's users, read from the state database at each call."""

    def __init__(self, state: StateDatabase, clock: Callable[[], float]) -> None:
        self._state = state
        self._clock = clock

    def add(self, name: str, seconds: float | None = None, *, replace: bool = False) -> str:
        """Make a new token, which ends any earlier one. It is not stored, and cannot be shown again."""
        try:
            check_user_name(name)
        except ValueError as error:
            raise BadSetting(f"'{name}': {error}.") from None
        now, token = self._clock(), f"gds_{secrets.token_hex(24)}"
        known = self.by_name(name)
        if not replace and known and known.status(now) == "active":
            raise BadSetting(f"The user '{name}' already has a token.", hint="--replace ends it, and makes a new one.")
        expires = None if seconds is None else now + seconds
        self._store(User(name, digest(token), now, expires, None, known.revocations if known else 0))
        return token

    def revoke(self, name: str, *, has_a_certificate: bool = False) -> None:
        now, known = self._clock(), self.by_name(name)
        if not (known or has_a_certificate):
            raise NotFound(f"There is no user '{name}'.", hint=nearest(name, [user.name for user in self.all()]))
        user = known or User(name, None, now, None, None)
        self._store(dataclasses.replace(user, revoked=now, revocations=user.revocations + 1))

    def all(self) -> list[User]:
        return self._read(_ALL)

    def by_name(self, name: str) -> User | None:
        return next(iter(self._read(_NAMED, key=name)), None)

    def by_token_digest(self, token_digest: str) -> User | None:
        return next(iter(self._read(_HOLDING, key=token_digest)), None)

    def _read(self, query: Statement, **values: str) -> list[User]:
        return [User(*row) for row in self._state.read(query, values)]

    def _store(self, user: User) -> None:
        with self._state.transaction() as state:
            state.execute(users.delete().where(users.c.name == user.name))
            state.execute(users.insert().values(vars(user)))
