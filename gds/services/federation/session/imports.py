"""What one session has added to its federation: imports and uploaded tables."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import sqlalchemy

from gds.container.state.lease import FencingToken
from gds.errors import BadMessage, GdsError, LimitExceeded
from gds.services.federation.sources.access import Import, ImportKind, SourceServices
from gds.services.federation.sources.uploaded_table import UploadSource
from gds.services.federation.state_tables import additions

Addition = Import | UploadSource
# What no two members may have in common: whether it is a table, and its name in lower case.
_Key = tuple[bool, str]


@dataclass(frozen=True)
class Members:
    """A snapshot of what a federation is made of."""

    imports: Sequence[Import]
    uploads: Sequence[UploadSource] = ()
    lost: Sequence[tuple[str, ImportKind]] = ()
    services: SourceServices = field(default_factory=lambda: SourceServices(keeps_sessions=False))


class SessionImports:
    """A session's imports and uploads. Only their names are stored, so after a restart they are known to be lost."""

    def __init__(self, fence: FencingToken, path: str, listed: Callable[[], Sequence[Import]], most: int) -> None:
        """`listed` gives the owner's. If one is added under a name that the session has, the session's own stays."""
        self.path = path
        self._fence = fence
        self._all_listed = listed
        self._most = most
        self._added: dict[_Key, Addition] = {}
        self._services = SourceServices(keeps_sessions=True)
        self._closed: GdsError | None = None
        self._lock = threading.Lock()
        stored = sqlalchemy.select(additions.c.name, additions.c.kind).where(additions.c.path == path)
        with fence.transaction() as state:
            lost = [(name, ImportKind(kind)) for name, kind in state.execute(stored)]
        self._lost = {_key(name, kind): (name, kind) for name, kind in lost}

    def members(self) -> Members:
        with self._lock:
            own = {*self._added, *self._lost}
            imports = [listed for listed in self._all_listed() if _key(listed.name, listed.kind) not in own]
            imports += [added for added in self._added.values() if isinstance(added, Import)]
            uploads = [added for added in self._added.values() if isinstance(added, UploadSource)]
            return Members(imports, uploads, list(self._lost.values()), self._services)

    def check(self, names: Sequence[tuple[str, ImportKind]]) -> None:
        """Raise unless there is room for these, and their names are free."""
        keys: set[_Key] = set()
        listed = {_key(imported.name, imported.kind) for imported in self._all_listed()}
        for name, kind in names:
            if (key := _key(name, kind)) in listed:
                raise BadMessage(f"The federation's owner has listed '{name}'.", hint="Choose another name.")
            if key in keys:
                raise BadMessage(f"Two imports are called '{name}'.", hint="Import each under a name of its own.")
            keys.add(key)
        if len({*keys, *listed, *self._added.copy(), *self._lost.copy()}) > self._most:
            raise LimitExceeded(
                f"A session has at most {self._most} sources, services and tables (limits.federated_sources).",
                hint="Use a name again, or create another session.",
            )

    def add(self, new: Sequence[Addition]) -> None:
        """Add all or none. Each replaces any of the same name."""
        names = list(map(_name_of, new))
        by_key = {_key(*name): addition for name, addition in zip(names, new, strict=True)}
        with self._lock:
            if self._closed:
                raise self._closed.at()
            self.check(names)
            known = self._lost | {key: _name_of(added) for key, added in (self._added | by_key).items()}
            rows = [{"path": self.path, "name": name, "kind": kind.value} for name, kind in known.values()]
            with self._fence.transaction() as state:
                state.execute(additions.delete().where(additions.c.path == self.path))
                state.execute(additions.insert(), rows)
            for key, addition in by_key.items():
                self._lost.pop(key, None)
                self._retire(self._added.get(key), addition)
                self._added[key] = addition
                self._services.wsdls.pop(key[1], None)

    def close(self, reason: GdsError) -> Callable[[], object]:
        """It does not wait for the sources' sessions to end. The function that it returns does, briefly."""
        with self._lock:
            self._closed = reason
            for addition in self._added.values():
                if isinstance(addition, UploadSource):
                    addition.remove()
            return self._services.close()

    def _retire(self, old: Addition | None, new: Addition) -> None:
        if isinstance(old, UploadSource) and isinstance(new, UploadSource):
            old.remove(except_for=new)
        elif old and old != new:
            # Its sessions were made with credentials that are now given up.
            self._services.close()
            self._services = SourceServices(keeps_sessions=True)


def _name_of(addition: Addition) -> tuple[str, ImportKind]:
    return addition.name, addition.kind if isinstance(addition, Import) else ImportKind.TABLE


def _key(name: str, kind: ImportKind) -> _Key:
    return kind is ImportKind.TABLE, name if kind is ImportKind.WEB_SERVICE else name.lower()
