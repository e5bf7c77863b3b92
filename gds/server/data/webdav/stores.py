"""A resource's WebDAV locks and properties, in the state database. Each request makes its own view of them.

A `url` here is WsgiDAV's name for a percent-encoded path within the resource.
"""

import time
import uuid
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, bindparam, func, literal, select
from wsgidav.dav_error import DAVError
from wsgidav.lock_man.lock_manager import LockManager, normalize_lock_root
from wsgidav.util import is_child_uri

from gds.container.ogsi.container import Container
from gds.errors import LimitExceeded, NotPermitted
from gds.server.data.webdav.state_tables import locks, properties

# A lock that a crashed program has left is gone by then. Programs renew theirs.
LOCK_SECONDS = 3600
LOCKS_OF_A_USER = 1000
PROPERTIES_OF_A_RESOURCE = 10_000
# Of a property, and of the description of a lock's owner.
VALUE_BYTES = 4096

# As WsgiDAV has it.
Lock = dict[str, Any]

_LOCKS = select(locks).where(locks.c.resource == bindparam("resource"), locks.c.expires > bindparam("now"))
_IN_RESOURCE = properties.c.resource == bindparam("resource")
_PROPERTIES = select(properties.c.name, properties.c.xml).where(_IN_RESOURCE, properties.c.path == bindparam("path"))
_PATHS_WITH_PROPERTIES = select(properties.c.path).where(_IN_RESOURCE).distinct()


class _LockStorage:
    """The storage that WsgiDAV's lock manager calls."""

    def __init__(self, container: Container, resource: str, user: str) -> None:
        self._state, self._clock = container.state, container.clock
        self._resource, self._user = resource, user
        self._by_root: dict[str, list[Lock]] = {}

    def open(self) -> None:
        """Read the locks as they are now."""
        self._by_root, now = {}, self._clock()
        for token, _, path, user, scope, depth, owner, expires in self._state.read(
            _LOCKS, {"resource": self._resource, "now": now}
        ):
            lock = {"token": token, "root": path, "principal": user, "type": "write", "scope": scope, "depth": depth}
            lock |= {"owner": bytes(owner), "timeout": expires - now, "expire": time.time() + expires - now}
            self._by_root.setdefault(path, []).append(lock)

    def close(self) -> None:
        return

    def get(self, token: str) -> Lock | None:
        return next((lock for held in self._by_root.values() for lock in held if lock["token"] == token), None)

    def get_lock_list(self, path: str, *, include_root: bool, include_children: bool, token_only: bool) -> list[Lock]:
        roots = [root for root in self._by_root if is_child_uri(path, root)] if include_children else []
        return [
            lock for root in [normalize_lock_root(path)] * include_root + roots for lock in self._by_root.get(root, ())
        ]

    def create(self, path: str, lock: Lock) -> None:
        lock["token"] = f"urn:uuid:{uuid.uuid4()}"
        row = {name: lock[name] for name in ("token", "scope", "depth")} | {"owner": _bounded(lock["owner"])}
        row |= {"resource": self._resource, "path": path, "user": self._user, "expires": self._end(lock["timeout"])}
        with self._state.transaction() as state:
            state.execute(locks.delete().where(locks.c.expires <= self._clock()))
            if state.execute(select(func.count()).where(locks.c.user == self._user)).scalar_one() >= LOCKS_OF_A_USER:
                raise LimitExceeded(f"A user holds at most {LOCKS_OF_A_USER} locks.", hint="Close some files.")
            state.execute(locks.insert(), row)
        self.open()

    def refresh(self, token: str, *, timeout: float) -> Lock | None:
        with self._state.transaction() as state:
            own = locks.update().where(locks.c.token == token, locks.c.user == self._user)
            if not state.execute(own.values(expires=self._end(timeout))).rowcount:
                raise NotPermitted("The lock is another user's.")
        self.open()
        return self.get(token)

    def delete(self, token: str) -> None:
        with self._state.transaction() as state:
            state.execute(locks.delete().where(locks.c.token == token))

    def _end(self, seconds: float) -> float:
        return self._clock() + (seconds if 0 < seconds < LOCK_SECONDS else LOCK_SECONDS)


class Locks(LockManager):  # type: ignore[misc]
    """A resource's locks, for one user. While `exclusively` lasts, no other lock is granted anywhere on the site."""

    def __init__(
        self, container: Container, resource: str, user: str, exclusively: Callable[[], AbstractContextManager[object]]
    ) -> None:
        super().__init__(_LockStorage(container, resource, user))
        self._exclusively = exclusively

    def reload(self) -> None:
        self.storage.open()

    def acquire(self, **wanted: Any) -> Any:
        with self._exclusively():
            self.reload()
            return super().acquire(**wanted)

    def check_write_permission(self, *, url: str, depth: str, token_list: Collection[str], principal: str) -> None:
        """Unlike WsgiDAV's own, it lets users change a directory that holds their own locked files."""
        super().check_write_permission(url=url, depth="0", token_list=token_list, principal=principal)
        for lock in self._below(url) if depth == "infinity" else ():
            if lock["principal"] != principal or lock["token"] not in token_list:
                raise DAVError(423)

    def release_below(self, url: str) -> None:
        for lock in self._below(url):
            self.release(lock["token"])

    def _below(self, url: str) -> list[Lock]:
        root = normalize_lock_root(url)
        return [lock for lock in self.get_url_lock_list(root, recursive=True) if lock["root"] != root]


class Properties:
    """A resource's dead properties, as WsgiDAV's property manager. What it is told to write waits for `save`."""

    def __init__(self, container: Container, resource: str) -> None:
        self._state, self._resource = container.state, resource
        self._latest: tuple[str, dict[str, bytes]] = ("", {})
        self._changes: dict[str, bytes | None] = {}

    def get_properties(self, url: str, environ: object = None) -> dict[str, bytes]:
        if (path := normalize_lock_root(url)) not in self._paths:
            return {}
        if path != self._latest[0]:
            rows = self._state.read(_PROPERTIES, {"resource": self._resource, "path": path})
            self._latest = path, {name: bytes(xml) for name, xml in rows}
        return self._latest[1]

    def get_property(self, url: str, name: str, environ: object) -> bytes | None:
        return self.get_properties(url).get(name)

    def write_property(self, url: str, name: str, xml: bytes, dry_run: bool, environ: object) -> None:
        if not dry_run:
            self._changes[name] = xml

    def remove_property(self, url: str, name: str, dry_run: bool, environ: object) -> None:
        if not dry_run:
            self._changes[name] = None

    @property
    def has_changes(self) -> bool:
        return bool(self._changes)

    def save(self, url: str) -> None:
        place = {"resource": self._resource, "path": normalize_lock_root(url)}
        rows = [place | {"name": name, "xml": _bounded(xml)} for name, xml in self._changes.items() if xml]
        with self._state.transaction() as state:
            state.execute(properties.delete().filter_by(**place).where(properties.c.name.in_(self._changes)))
            if rows:
                state.execute(properties.insert(), rows)
                if self._count(state) > PROPERTIES_OF_A_RESOURCE:
                    raise LimitExceeded(f"A resource keeps at most {PROPERTIES_OF_A_RESOURCE} properties.")

    def remove(self, url: str) -> None:
        """Those of a file, or of a directory and all that it holds."""
        if self._has_any(url):
            with self._state.transaction() as state:
                state.execute(properties.delete().where(self._within(url)))

    def copy(self, url: str, to: str, *, deep: bool, moves: bool) -> None:
        """A copy gets none if the resource would then have too many."""
        self.remove(to)
        if not self._has_any(url):
            return
        root, columns = normalize_lock_root(url), properties.c
        chosen = self._within(url) & (literal(deep) | (columns.path == root))
        path = literal(normalize_lock_root(to)).concat(func.substr(columns.path, len(root) + 1))
        with self._state.transaction() as state:
            if moves:
                state.execute(properties.update().where(chosen).values(path=path))
            elif self._count(state) + self._count(state, chosen) <= PROPERTIES_OF_A_RESOURCE:
                copies = select(columns.resource, path, columns.name, columns.xml).where(chosen)
                state.execute(properties.insert().from_select(list(columns), copies))

    @cached_property
    def _paths(self) -> set[str]:
        """Most files have none, so a listing need not ask for each."""
        return {path for (path,) in self._state.read(_PATHS_WITH_PROPERTIES, {"resource": self._resource})}

    def _has_any(self, url: str) -> bool:
        return normalize_lock_root(url) in self._paths or any(is_child_uri(url, path) for path in self._paths)

    def _within(self, url: str) -> ColumnElement[bool]:
        # SQLite's LIKE ignores case.
        start, columns = f"{url.rstrip('/')}/", properties.c
        return (columns.resource == self._resource) & (func.substr(columns.path.concat("/"), 1, len(start)) == start)

    def _count(self, state: Any, *conditions: ColumnElement[bool]) -> int:
        return int(state.scalar(select(func.count()).where(properties.c.resource == self._resource, *conditions)))


def _bounded(xml: bytes) -> bytes:
    """An element as WsgiDAV has written it, less any text that followed it."""
    if len(xml) > VALUE_BYTES:
        raise LimitExceeded(f"A property, or the owner of a lock, takes at most {VALUE_BYTES} bytes.")
    return xml[: xml.rfind(b">") + 1]
