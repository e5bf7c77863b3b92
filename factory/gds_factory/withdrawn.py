"""The sessions and kept results of a resource that the site no longer has. They wait for it until they expire."""

from gds.container.access.caller import Caller
from gds.container.ogsi.container import Container
from gds.container.ogsi.instance import Instance, Parent
from gds.container.state.instances import StoredInstance
from gds.errors import ServerUnavailable
from gds.services.results.service import KeptResult
from gds.services.results.store import ResultStore
from gds.services.session.service import Session
from gds.soap import addresses


class MissingFactory(Parent):
    """A stand-in for the factory that created them. It takes no calls."""

    port = "GDSFactory"

    def __init__(self, container: Container, path: str, store: ResultStore) -> None:
        super().__init__(container, path)
        self.store = store

    def instance(self, path: str, content: bytes) -> Instance:
        return OrphanedInstance(self, path, self.store)


class OrphanedInstance(Instance, Parent):
    """A service whose factory is missing. It can only be destroyed."""

    port = "GDS"

    def __init__(self, parent: Parent, path: str, store: ResultStore) -> None:
        super().__init__(parent, path)
        self._store = store

    def instance(self, path: str, content: bytes) -> Instance:
        return OrphanedInstance(self, path, self._store)

    def admit(self, caller: Caller, operation: str) -> None:
        super().admit(caller, operation)
        if operation != "destroy":
            raise ServerUnavailable(
                f"The site's owner has withdrawn the resource '{addresses.resource_in(self.path)}'.",
                hint="If it is published again before this service expires, the service can be used again.",
            )

    @classmethod
    def operations(cls) -> dict[str, str]:
        """Those of what it stands for, so that `admit` can say why they are refused."""
        return Session.operations() | KeptResult.operations()

    def end(self, how: str) -> None:
        self._store.remove(self.path)


def substitute_parent(store: ResultStore, container: Container, row: StoredInstance) -> Parent | None:
    is_factorys = row.parent == addresses.factory(addresses.resource_in(row.parent))
    return MissingFactory(container, row.parent, store) if is_factorys else None
