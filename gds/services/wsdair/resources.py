"""The site's data resources by their abstract names: those that are published, and those that factories make."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Protocol, Self, cast

from gds.container.access.caller import Caller
from gds.container.ogsi.container import Container
from gds.container.ogsi.instance import Instance, Parent
from gds.container.ogsi.service import argument
from gds.errors import NoSuchService, nearest
from gds.markup import Element
from gds.perform.activity import Scope
from gds.perform.quotas import one_more
from gds.resources.relational import Database
from gds.services.wsdair.names import SCHEME
from gds.soap import addresses
from gds.soap.lifetime import TerminationWindow

# How the stored content of each begins.
_MARK = b"WS-DAIR "
_PUBLISHED = re.compile(rf"{SCHEME}([^:]+)")
_DERIVED = re.compile(rf"{SCHEME}.+:([0-9a-f]{{32}})")


@dataclass(frozen=True)
class StatementOutcome:
    """What a statement gave: kept rows or an update count."""

    # The path of the kept result.
    kept: str | None = None
    row_count: int = 0
    update_count: int | None = None
    # If the rows are the one that a call gave back: the position of each column's parameter, or 0 for the return value.
    given_back: Sequence[int] = ()


@dataclass(frozen=True)
class DerivedFacts:
    """What the state database keeps of a derived resource."""

    # `SQLResponse` or `SQLRowset`.
    interface: str
    # The published resource that it comes from.
    resource: str
    # The abstract name of the resource that it was made from.
    parent: str
    description: str
    outcome: StatementOutcome

    def stored(self) -> bytes:
        return _MARK + json.dumps(asdict(self)).encode()

    @classmethod
    def from_stored(cls, content: bytes) -> Self:
        fields = json.loads(content.removeprefix(_MARK))
        return cls(**fields | {"outcome": StatementOutcome(**fields["outcome"])})


class DerivedResource(Instance):
    """An SQL response or a rowset. A response and the rowsets made from it share one kept result."""

    port = "ServiceGroupEntry"
    noun = "data resource"
    held_by = "every server"

    def __init__(self, parent: Parent, path: str, content: bytes) -> None:
        super().__init__(parent, path)
        self.facts = DerivedFacts.from_stored(content)
        self.name = f"{SCHEME}{self.facts.resource}:{path.rpartition('/')[2]}"

    def admit(self, caller: Caller, operation: str) -> None:
        super().admit(caller, operation)
        self.host.access.check_read(caller, self.facts.resource)


class _Factory(Protocol):
    scope: Scope


class DataResources(Parent):
    """The part of the WS-DAIR service that finds and makes data resources."""

    container: Container

    def __init__(self, container: Container) -> None:
        super().__init__(container, addresses.WS_DAIR)

    @property
    def published(self) -> dict[str, Scope]:
        factories = map(self.container.deployed.get, map(addresses.factory, self.container.access.resource_names))
        scopes = (cast(_Factory, factory).scope for factory in factories if factory)
        return {SCHEME + scope.name: scope for scope in scopes if isinstance(scope.resource, Database)}

    def kind_of(self, content: bytes) -> type[Instance]:
        return DerivedResource

    def instance(self, path: str, content: bytes) -> Instance:
        return DerivedResource(self, path, content)

    def readable(self, caller: Caller) -> list[str]:
        return [name for name, scope in self.published.items() if self.host.access.may_read(caller, scope.name)]

    def all_derived(self) -> list[DerivedResource]:
        self.container.takeover.refresh(self)
        now = self.host.clock()
        return [cast(DerivedResource, held) for held in self.instances.copy().values() if held.window.after > now]

    def named(self, request: Element, caller: Caller) -> Scope | DerivedResource:
        """The resource that a request is about, if the caller may use it."""
        if scope := self.published.get(name := name_in(request)):
            self.host.access.check_read(caller, scope.name)
            return scope
        if (derived := self._find_derived(name)) is None:
            if found := _PUBLISHED.fullmatch(name):
                self.host.access.check_may_learn_of_absence(caller, found[1])
            raise NoSuchService(f"There is no data resource '{name}'.", hint=nearest(name, self.readable(caller)))
        derived.admit(caller, "findServiceData")
        return derived

    def database(self, request: Element, caller: Caller) -> Scope:
        if isinstance(found := self.named(request, caller), DerivedResource):
            raise NoSuchService(
                f"'{found.name}' is an {found.facts.interface}, and takes no SQL.",
                hint=f"Send that to {SCHEME}{found.facts.resource}.",
            )
        return found

    def derived(self, request: Element, caller: Caller, interface: str) -> DerivedResource:
        found = self.named(request, caller)
        if not isinstance(found, DerivedResource) or found.facts.interface != interface:
            factory_operation = "SQLExecuteFactory" if interface == "SQLResponse" else "GetSQLRowsetFactory"
            raise NoSuchService(f"'{name_in(request)}' is no {interface}.", hint=f"{factory_operation} makes one.")
        return found

    def check_quota(self, caller: Caller) -> None:
        with one_more(self.container, caller, _MARK, "kept_results", "responses and rowsets"):
            self.container.check_accepts_work()

    def make(self, caller: Caller, facts: DerivedFacts, window: TerminationWindow) -> DerivedResource:
        with one_more(self.container, caller, _MARK, "kept_results", "responses and rowsets"):
            return cast(DerivedResource, self.container.create_within(self, caller, window, facts.stored()))

    def _find_derived(self, name: str) -> DerivedResource | None:
        try:
            found = self.container.find(f"{self.path}/{match[1]}") if (match := _DERIVED.fullmatch(name)) else None
        except NoSuchService:
            return None
        return found if isinstance(found, DerivedResource) and found.name == name else None


def name_in(request: Element) -> str:
    return (argument(request, "DataResourceAbstractName").text or "").strip()
