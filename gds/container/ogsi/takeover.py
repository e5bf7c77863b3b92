"""Moves instances between the servers that share a state database. Each is held by one, with those below it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from gds.container.ogsi.held_instances import HeldInstances
from gds.container.ogsi.instance import Instance, Parent
from gds.container.state.instances import ANY_SERVER, EVERY_SERVER, InstanceStore, StoredInstance
from gds.container.state.lease import ClusterPeer
from gds.errors import GdsError, ServerUnavailable, ServiceHasTerminated
from gds.soap import lifetime
from gds.soap.lifetime import TerminationWindow

if TYPE_CHECKING:
    from gds.container.ogsi.container import Container

MOVING = "The service is moving to another of the site's servers."


class HeldByPeer(ServerUnavailable):
    """Another server must answer. A caller meets this only if the service moves just as the call arrives."""

    sibling: ClusterPeer

    @classmethod
    def on(cls, sibling: ClusterPeer) -> "HeldByPeer":
        (error := cls(MOVING, hint="Try again.")).sibling = sibling
        return error


class Takeover:
    def __init__(
        self,
        container: "Container",
        held: HeldInstances,
        stored: InstanceStore,
        load: Callable[[list[StoredInstance]], None],
    ) -> None:
        self._container = container
        self._held = held
        self._stored = stored
        self._load = load

    def fetch(self, path: str) -> Instance | None:
        """It takes over an instance that no server holds, and raises `HeldByPeer` for one that another does."""
        if not self._container.state.is_shared or not (root := self._stored.root_of(path)):
            return None
        if root.home == EVERY_SERVER:
            return self._copy(path)
        if not root.holder and root.parent in self._container.deployed and not self._container.is_draining:
            self._take_over(root.path)
        with self._held.family(root.path):
            if not (root := self._stored.root_of(path)):
                return None
            if root.holder == self._container.lease.term.id:
                self._container.lease.term.check()
                if self._held.at(root.path) or not self._container.is_draining:
                    self._take_over(root.path)
                    return self._held.at(path)
                self._stored.release(root.path)
                root = replace(root, holder=None)
        if root.holder:
            if sibling := self._container.lease.sibling(root.holder):
                raise HeldByPeer.on(sibling)
            # Its lease has just lapsed, which has freed the instance.
            return self.fetch(path)
        if root.after <= self._container.clock():
            raise ServiceHasTerminated(f"The service expired at {lifetime.spell(root.after)}.")
        if root.parent not in self._container.deployed:
            raise ServerUnavailable("This server does not publish the service's resource.")
        if sibling := self._container.lease.successor(None if root.home == ANY_SERVER else root.home):
            raise HeldByPeer.on(sibling)
        raise ServerUnavailable("No server that can hold this service is running.", hint="Try again when one is back.")

    def refresh(self, parent: Parent) -> None:
        """Bring those of its instances that every server serves up to date with the other servers' changes."""
        if not self._container.state.is_shared:
            return
        known = {path: it for path, it in parent.instances.copy().items() if self._held.is_copy(it)}
        windows = {
            path: TerminationWindow(*times) for path, times in self._stored.windows_of_copies(parent.path).items()
        }
        for path in {*known, *windows}:
            if path not in known or known[path].window != windows.get(path):
                self._copy(path)

    def hand_over(self, root: Instance) -> None:
        """Let another server have an instance, and those below it."""
        with self._held.family(root.path):
            if self._held.holds(root) and self._stored.release(root.path):
                self._held.let_go(root)

    def take_over_what_is_free(self) -> None:
        """Without waiting for a call, because some instances act by themselves."""
        if self._container.state.is_shared and not self._container.is_draining:
            for root in self._stored.free(self._container.deployed):
                # One whose secrets this server cannot decrypt must not hold up the others.
                with suppress(ServerUnavailable):
                    self._take_over(root)
            self._stored.bury_the_forgotten()

    def _take_over(self, root: str) -> None:
        with self._held.family(root):
            if self._held.at(root):
                return
            try:
                self._load(self._stored.claim(root))
            except GdsError:
                # Half a family is no use. The next call, or the next sweep after its release, starts again.
                if instance := self._held.at(root):
                    self._held.let_go(instance)
                self._container.state.eventually(partial(self._release_unless_held, root))
                raise

    def _release_unless_held(self, root: str) -> None:
        with self._held.family(root):
            if not self._held.at(root):
                self._stored.release(root)

    def _copy(self, path: str) -> Instance | None:
        with self._held.family(path):
            row, known = self._stored.one(path), self._held.at(path)
            if row and known:
                known.window = TerminationWindow(row.after, row.before)
            elif row and isinstance(parent := self._container.deployed.get(row.parent), Parent):
                self._held.admit(parent, row)
            elif known:
                self._held.forget(known)
                known.end("has ended")
            return self._held.at(path)
