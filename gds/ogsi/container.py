"""Holds a site's services, and keeps its instances in the state database until they end.

Where servers share that database, each instance is held by one of them, together with the instances below it.
"""

import secrets
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Literal
from weakref import WeakValueDictionary

from gds.access.caller import Caller
from gds.access.control import Access, refusal
from gds.audit.trail import Trail
from gds.errors import (
    BadSetting,
    GdsError,
    LimitExceeded,
    NoSuchService,
    ServerUnavailable,
    ServiceHasTerminated,
    explained,
)
from gds.fairness.shares import Shares
from gds.markup import Element
from gds.ogsi import lifetime
from gds.ogsi.lifetime import Clock, Policy, Window
from gds.ogsi.service import GridService, argument, operation, response
from gds.ogsi.timetable import Timetable
from gds.sandbox.evaluation import Sandbox
from gds.settings import Limits
from gds.state.database import State
from gds.state.instances import ANY_SERVER, EVERY_SERVER, Instances, Stored
from gds.state.lease import Lease, Sibling
from gds.threads import Threads

_SECONDS_BETWEEN_SWEEPS = 0.2
_MOVING = "The service is moving to another of the site's servers."


class Elsewhere(ServerUnavailable):
    """Another server must answer. A caller meets this only if the service moves just as the call arrives."""

    sibling: Sibling

    @classmethod
    def on(cls, sibling: Sibling) -> "Elsewhere":
        (error := cls(_MOVING, hint="Try again.")).sibling = sibling
        return error


class Parent(GridService, ABC):
    """A service that makes instances, at addresses below its own."""

    def __init__(self, container: "Container", path: str) -> None:
        super().__init__(container, path)
        self.container = container
        # Those that this server holds, and how many of them go by each noun.
        self.instances: dict[str, Instance] = {}
        self.counts: Counter[str] = Counter()
        # The same for all that lie below those.
        self.counts_below: Counter[str] = Counter()

    def kind_of(self, content: bytes) -> "type[Instance]":
        """The class that `instance` makes. It matters only where its `held_by` is not the usual one."""
        return Instance

    @abstractmethod
    def instance(self, path: str, content: bytes) -> "Instance":
        """The object for an instance that is new, or was stored before a restart."""


class Instance(GridService):
    """A service with a soft-state lifetime. If it is also a Parent, its own instances end with it."""

    # What faults call it.
    noun = "service"
    factory: Parent
    # The name of the user who made it.
    owner: str | None = None
    created = 0.0
    # One with files stays with its maker. One that is nothing but its row can be served by every server at once.
    held_by: Literal["any server", "its maker", "every server"] = "any server"
    # The calls to it that are under way, and when the last one ended, by the monotonic clock.
    calls = 0
    last_called = 0.0

    def __init__(self, parent: Parent, path: str) -> None:
        super().__init__(parent.container, path)
        self.factory = parent
        self.container = parent.container
        self.root: Instance = parent.root if isinstance(parent, Instance) else self

    @property
    def is_busy(self) -> bool:
        """Whether it has work that would be lost if the server stopped."""
        return False

    @property
    def policy(self) -> Policy:
        return self.container.policy

    def admit(self, caller: Caller, operation: str) -> None:
        """A handle is no credential. Its owner must also still be welcome where it was made."""
        if caller.name != self.owner:
            raise refusal(
                caller,
                f"use this {self.noun}, which {'another user' if self.owner else 'a caller without a token'} made",
            )
        self.factory.admit(caller, "findServiceData")

    def end(self, how: str) -> None:
        """Let go of everything, without waiting. `how` is a phrase such as `was destroyed`."""

    @operation("requestTerminationAfter")
    def request_termination_after(self, request: Element, caller: Caller) -> Element:
        return self._move_window(request, self.policy.no_earlier_than)

    @operation("requestTerminationBefore")
    def request_termination_before(self, request: Element, caller: Caller) -> Element:
        return self._move_window(request, self.policy.no_later_than)

    @operation("destroy")
    def destroy(self, request: Element, caller: Caller) -> Element:
        self.container.end(self, "was destroyed")
        return response(request)

    def _move_window(self, request: Element, rule: Callable[[Window, float, float], Window]) -> Element:
        asked = lifetime.read(argument(request, "terminationTime").text or "")
        self.container.move_window(self, lambda now: rule(self.window, asked, now))
        return response(request, self.termination_time())


class Container:
    def __init__(
        self, public_url: str, state: State, lease: Lease, access: Access, limits: Limits, clock: Clock
    ) -> None:
        self.access = access
        self.public_url = public_url.rstrip("/")
        self.state = state
        self.lease = lease
        self.limits = limits
        self.clock = clock
        self.audit = Trail(state, limits, clock)
        self.timetable, self.subscribing = Timetable(limits.notifications), threading.Lock()
        self.threads = Threads()
        self.shares = Shares(limits, lambda: access.settings.is_open)
        self.sandbox = Sandbox(limits, self.shares)
        self.policy = Policy(limits.session_seconds, limits.longest_session_seconds)
        self.kept_policy = Policy(limits.kept_seconds, limits.longest_kept_seconds)
        self.deployed: dict[str, GridService] = {}
        self.is_draining = False
        # By the monotonic clock: how long a drain lets the calls that we are forwarding run on.
        self.drains_until = 0.0
        self._stored = Instances(state, lease, clock)
        self._instances: dict[str, Instance] = {}
        # Never held during a call to the state database. Those hold only the lock of their own family.
        self._counting = threading.Lock()
        self._being_made: Counter[str] = Counter()
        self._families: WeakValueDictionary[str, AbstractContextManager[object]] = WeakValueDictionary()

    def deploy(self, service: GridService) -> None:
        if self.deployed.setdefault(service.path, service) is not service:
            raise BadSetting(f"Two services would be at {service.path}.", hint="Give the resource another name.")

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.lease.kept(self._let_go_of_all):
            if not self.state.is_shared:
                self._load(self._stored.all())
            stopping = threading.Event()
            sweeper = threading.Thread(target=self._sweep_until, args=[stopping], name="sweeper", daemon=True)
            sweeper.start()
            try:
                for service in self.deployed.values():
                    service.start()
                yield
            finally:
                self.drain()
                stopping.set()
                sweeper.join()
                self._let_go_of_all()
                for service in self.deployed.values():
                    service.stop()
                self.state.catch_up()

    def drain(self) -> None:
        """From now on, start no request, and take over no instance."""
        self.is_draining = True
        self.lease.drain()

    def check_takes_work(self) -> None:
        if self.is_draining:
            raise ServerUnavailable("The server is stopping, and starts no new request.", hint="Send it again shortly.")

    def held(self) -> list[Instance]:
        return list(self._instances.copy().values())

    def at_hand(self, path: str) -> GridService | None:
        """The service, if it is sure to be this server's without asking the state database."""
        if service := self.deployed.get(path):
            return service
        instance = self._instances.get(path)
        return instance if instance and self.lease.term.is_fresh and not self._is_copy(instance) else None

    def find(self, path: str) -> GridService:
        """It takes over an instance that no server holds, and raises `Elsewhere` for one that another does."""
        service = self.at_hand(path) or self._fetch(path)
        if service and not (isinstance(service, Instance) and self._expire(service)):
            return service
        if ended := self._stored.ending_of(path):
            raise ServiceHasTerminated(f"{ended[0]} at {lifetime.spell(ended[1])}.", hint="Create a new one.")
        raise NoSuchService(
            f"There is no service at {self.public_url}{path}.",
            hint="The site's registry lists its factories.",
        )

    def path_of(self, handle: str) -> str | None:
        """None for a handle of another site."""
        return handle.removeprefix(self.public_url) if handle.startswith(f"{self.public_url}/") else None

    def create(self, parent: Parent, caller: Caller, asked: Element | None, content: bytes = b"") -> Instance:
        return self.create_within(parent, caller, self.policy.first(asked, self.clock()), content)

    def create_within(self, parent: Parent, caller: Caller, window: Window, content: bytes) -> Instance:
        path = f"{parent.path}/{secrets.token_hex(16)}"
        homes = {"any server": ANY_SERVER, "its maker": self.lease.name, "every server": EVERY_SERVER}
        root = parent.root.path if isinstance(parent, Instance) else path
        home = homes[parent.kind_of(content).held_by] if root == path else None
        with self._family(root), self._place_in(parent):
            self._check_is_here(parent)
            row = Stored(path, parent.path, root, home, window.after, window.before, self.clock(), content, caller.name)
            self._stored.add(row)
            try:
                return self._admit(parent, row)
            except GdsError:
                self._stored.bury(path, "The service could not be made")
                raise

    def move_window(self, instance: Instance, moved: Callable[[float], Window]) -> None:
        with self._family(instance.root.path):
            self._check_is_here(instance)
            window = moved(self.clock())
            self._stored.move(instance.path, window.after, window.before)
            instance.window = window
            self._expire(instance)

    def end(self, instance: Instance, how: str) -> None:
        with self._family(instance.root.path):
            if self._instances.get(instance.path) is not instance:
                return
            if is_copy := self._is_copy(instance):
                # The others go by the row, so it has not ended until that has.
                self._stored.bury_now(instance.path, f"The {instance.noun} {how}")
            for child in list(instance.instances.copy().values()) if isinstance(instance, Parent) else ():
                self.end(child, f"ended because its {instance.noun} {how}")
            self._forget(instance)
            instance.end(how)
            if not is_copy:
                self._stored.bury(instance.path, f"The {instance.noun} {how}")

    def refresh(self, parent: Parent) -> None:
        """Bring those of its instances that every server serves up to date with the other servers' changes."""
        if not self.state.is_shared:
            return
        known = {path: it for path, it in parent.instances.copy().items() if self._is_copy(it)}
        windows = {path: Window(*times) for path, times in self._stored.windows_of_copies(parent.path).items()}
        for path in {*known, *windows}:
            if path not in known or known[path].window != windows.get(path):
                self._copy(path)

    def hand_over(self, root: Instance) -> None:
        """Let another server have an instance, and those below it."""
        with self._family(root.path):
            if self._instances.get(root.path) is root and self._stored.release(root.path):
                self._let_go(root)

    def _family(self, root: str) -> AbstractContextManager[object]:
        with self._counting:
            return self._families.setdefault(root, threading.RLock())

    @contextmanager
    def _place_in(self, parent: Parent) -> Iterator[None]:
        with self._counting:
            if len(parent.instances) + self._being_made[parent.path] >= self.limits.instances:
                raise LimitExceeded(
                    f"This service already has {self.limits.instances} instances (limits.instances).",
                    hint="Destroy those that you no longer use.",
                )
            self._being_made += Counter([parent.path])
        try:
            yield
        finally:
            with self._counting:
                self._being_made -= Counter([parent.path])

    def _check_is_here(self, service: GridService) -> None:
        if self.find(service.path) is not service:
            raise ServerUnavailable(_MOVING, hint="Try again.")

    def _is_copy(self, instance: Instance) -> bool:
        return self.state.is_shared and instance.held_by == "every server"

    def _fetch(self, path: str) -> Instance | None:
        if not self.state.is_shared or not (root := self._stored.root_of(path)):
            return None
        if root.home == EVERY_SERVER:
            return self._copy(path)
        if not root.holder and root.parent in self.deployed and not self.is_draining:
            self._take_over(root.path)
        with self._family(root.path):
            if not (root := self._stored.root_of(path)):
                return None
            if root.holder == self.lease.term.id:
                self.lease.term.check()
                if root.path in self._instances or not self.is_draining:
                    self._take_over(root.path)
                    return self._instances.get(path)
                self._stored.release(root.path)
                root = replace(root, holder=None)
        if root.holder:
            if sibling := self.lease.sibling(root.holder):
                raise Elsewhere.on(sibling)
            # Its lease has just lapsed, which has freed the instance.
            return self._fetch(path)
        if root.after <= self.clock():
            raise ServiceHasTerminated(f"The service expired at {lifetime.spell(root.after)}.")
        if root.parent not in self.deployed:
            raise ServerUnavailable("This server does not publish the service's resource.")
        if sibling := self.lease.successor(None if root.home == ANY_SERVER else root.home):
            raise Elsewhere.on(sibling)
        raise ServerUnavailable("No server that can hold this service is running.", hint="Try again when one is back.")

    def _take_over(self, root: str) -> None:
        with self._family(root):
            if root in self._instances:
                return
            try:
                self._load(self._stored.claim(root))
            except GdsError:
                # Half a family is no use. The next call, or the next sweep after its release, starts again.
                if instance := self._instances.get(root):
                    self._let_go(instance)
                self.state.eventually(partial(self._release_unless_held, root))
                raise

    def _release_unless_held(self, root: str) -> None:
        with self._family(root):
            if root not in self._instances:
                self._stored.release(root)

    def _copy(self, path: str) -> Instance | None:
        with self._family(path):
            row, known = self._stored.one(path), self._instances.get(path)
            if row and known:
                known.window = Window(row.after, row.before)
            elif row and isinstance(parent := self.deployed.get(row.parent), Parent):
                self._admit(parent, row)
            elif known:
                self._forget(known)
                known.end("has ended")
            return self._instances.get(path)

    def _load(self, rows: list[Stored]) -> None:
        for row in rows:
            if isinstance(parent := self.deployed.get(row.parent) or self._instances.get(row.parent), Parent):
                self._expire(self._admit(parent, row))
            else:
                self._stored.bury(row.path, "The service's resource was withdrawn")

    def _admit(self, parent: Parent, row: Stored) -> Instance:
        instance = parent.instance(row.path, row.content)
        instance.window, instance.owner, instance.created = Window(row.after, row.before), row.owner, row.created
        with self._counting:
            self._instances[row.path] = parent.instances[row.path] = instance
            _count(instance, 1)
        return instance

    def _forget(self, instance: Instance) -> None:
        with self._counting:
            del self._instances[instance.path], instance.factory.instances[instance.path]
            _count(instance, -1)

    def _let_go(self, instance: Instance) -> None:
        """Stop it here, and leave its row. Stopping waits for its request, which may itself need the family's lock."""
        for child in instance.instances.copy().values() if isinstance(instance, Parent) else ():
            self._let_go(child)
        instance.stop()
        with self._family(instance.root.path):
            if self.state.is_shared and self._instances.get(instance.path) is instance:
                self._forget(instance)

    def _let_go_of_all(self) -> None:
        """The busy ones all at once, so that none runs on while another cleans up."""
        held = self.held()
        busy = {it.root for it in held if it.is_busy}
        with ThreadPoolExecutor(len(busy) + 1) as threads:
            stopped = threads.map(self._let_go, busy)
            for root in {it.root for it in held} - busy:
                self._let_go(root)
            list(stopped)

    def _expire(self, instance: Instance) -> bool:
        if instance.window.after > self.clock():
            return False
        with self._family(instance.root.path):
            if is_due := instance.window.after <= self.clock():
                self.end(instance, "expired")
            return is_due

    def _sweep_until(self, stopping: threading.Event) -> None:
        while not stopping.wait(_SECONDS_BETWEEN_SWEEPS):
            for step in (self.state.catch_up, self._end_what_is_due, self._take_over_what_is_free):
                try:
                    step()
                except Exception as error:
                    explained(error)

    def _end_what_is_due(self) -> None:
        for path in self._stored.due():
            with suppress(GdsError):
                self.find(path)

    def _take_over_what_is_free(self) -> None:
        """Without waiting for a call, because some instances act by themselves."""
        if self.state.is_shared and not self.is_draining:
            for root in self._stored.free(self.deployed):
                self._take_over(root)
            self._stored.bury_the_forgotten()


def _count(instance: Instance, change: int) -> None:
    instance.factory.counts[instance.noun] += change
    above: GridService = instance.factory
    while isinstance(above, Instance):
        above.factory.counts_below[instance.noun] += change
        above = above.factory
