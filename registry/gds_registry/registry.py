"""The ServiceGroupRegistration port type. Each entry is an instance, and lapses unless it is renewed."""

import threading
import time
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Protocol, runtime_checkable

from gds import markup
from gds.container.access.caller import SITE, Caller
from gds.container.access.control import refusal
from gds.container.access.rules import is_among
from gds.container.notification.source import SOURCE, NotificationSource, is_subscription
from gds.container.ogsi import service_data
from gds.container.ogsi.container import Container
from gds.container.ogsi.instance import Instance, Parent
from gds.container.ogsi.service import GridService, Query, argument, expression, operation, response
from gds.container.ogsi.service_data import ServiceData
from gds.container.site import Change, Site
from gds.errors import AddRefused, DatabaseUnavailable, MatchFailed
from gds.markup import GDS, OGSI, TYPES, Element, element
from gds.services.federation import global_schema
from gds.services.federation.settings import FederationSettings
from gds.soap import addresses
from gds.soap.locator import Locator
from gds_registry.search import Search, SearchTerms
from gds_registry.settings import REGISTER

_MATCH = OGSI("matchByLocatorEquivalence")
_POLL_SECONDS = 0.5
# New rights come into force a while after their settings are read, and nothing says when.
_RIGHTS_POLL_SECONDS = 15


def deploy(site: Site) -> None:
    site.container.deploy(Registry(site))


@runtime_checkable
class _DescribedPerCaller(Protocol):
    def description_for(self, caller: Caller) -> Element | None: ...


class RegistryEntry(Instance):
    """One service's entry in the registry."""

    container: Container
    port = "ServiceGroupEntry"
    interfaces = (*Instance.interfaces, OGSI("ServiceGroupEntry"))
    noun = "registry entry"
    held_by = "every server"

    def __init__(self, registry: Parent, path: str, stored: bytes) -> None:
        super().__init__(registry, path)
        # Kept as bytes: a tree is many times larger, and cannot be shared between replies.
        self._stored = stored
        member, content = markup.parse(stored)
        self.member = Locator.from_xml(member)
        self._terms = SearchTerms.of(self.member, content)
        self._has_replicas = content.find("{*}resourceDescription/{*}replica") is not None
        readers = content.find("{*}resourceDescription[@readers]")
        self._readers = None if readers is None else readers.get("readers", "").split()

    def admit(self, caller: Caller, operation: str) -> None:
        if operation != "findServiceData":
            if not self.may_be_changed_by(caller):
                raise refusal(caller, "change this entry, which another user added")
        elif self.owner == SITE.name:
            if not (service := self._local_member()) or not service.admits(caller):
                raise refusal(caller, "see this entry")
        elif not (self._readers is None or is_among(caller, self._readers) or self.may_be_changed_by(caller)):
            raise refusal(caller, "see this entry")

    def is_sites_own(self, stored: bytes) -> bool:
        return self.owner == SITE.name and self._stored == stored

    def may_be_changed_by(self, caller: Caller) -> bool:
        access = self.host.access
        return access.is_owner(caller) or (caller.name == self.owner and access.may(caller, REGISTER))

    def matches(self, search: Search, caller: Caller) -> bool:
        own = self._content_for(caller)
        return search.matches(self._terms if own is None else SearchTerms.of(self.member, own))

    def to_xml(self, tag: str, caller: Caller) -> Element:
        return element(tag, self.locator.to_xml(OGSI("serviceGroupEntryLocator")), *self._parts(caller))

    def replicas(self, caller: Caller) -> list[Element]:
        if not (self._has_replicas and self.admits(caller)):
            return []
        return global_schema.replicas_in_entry(self.member.handles[0], self._parts(caller)[1])

    def _parts(self, caller: Caller) -> tuple[Element, Element]:
        (member, content), own = markup.parse(self._stored), self._content_for(caller)
        for description in content.iterfind("{*}resourceDescription[@readers]"):
            del description.attrib["readers"]
        return member, content if own is None else own

    def _content_for(self, caller: Caller) -> Element | None:
        if not isinstance(service := self._local_member(), _DescribedPerCaller):
            return None
        try:
            description = service.description_for(caller)
        except DatabaseUnavailable:
            return element(OGSI("content"))
        return None if description is None else element(OGSI("content"), description)

    def _local_member(self) -> GridService | None:
        return self.container.deployed.get(self.container.path_of(self.member.handles[0]) or "")

    def service_data(self, caller: Caller) -> ServiceData:
        return super().service_data(caller) | {
            OGSI("memberServiceLocator"): lambda _: [self._parts(caller)[0]],
            OGSI("content"): lambda _: [self._parts(caller)[1]],
        }


class Registry(NotificationSource):
    """A site's registry of factories."""

    port = "DAIServiceGroupRegistry"
    interfaces = (*Parent.interfaces, OGSI("ServiceGroup"), OGSI("ServiceGroupRegistration"), SOURCE)
    notifiable = (OGSI("entry"),)

    def __init__(self, site: Site) -> None:
        super().__init__(site.container, addresses.REGISTRY)
        self.remotes = site.remotes
        self._adding = threading.Lock()
        # What subscribers were last told of.
        self._paths: frozenset[str] | None = None
        self._rights: object = None
        site.follow(self._prepare_tables)

    def _prepare_tables(self, change: Change) -> Callable[[], None]:
        global_schema.check_tables(tables := FederationSettings.of(change.settings).tables)

        def apply() -> None:
            self._tables = tables

        return apply

    def admit(self, caller: Caller, operation: str) -> None:
        if operation in ("add", "remove") and not self.host.access.may(caller, REGISTER):
            raise refusal(caller, f"{operation} entries", "registrars in [server]")

    def kind_of(self, content: bytes) -> type[Instance]:
        return Instance if is_subscription(content) else RegistryEntry

    def instance(self, path: str, content: bytes) -> Instance:
        if not is_subscription(content):
            return RegistryEntry(self, path, content)
        subscription = super().instance(path, content)
        self.container.timer.add(self._poll)
        return subscription

    def version(self, name: str, caller: Caller) -> Hashable:
        """An entry never changes: a new one replaces it."""
        entries = self._entries()
        if frozenset(entry.path for entry in entries) != self._paths:
            # This subscriber may learn of an entry that comes and goes between two of our polls.
            self._paths = None
        return frozenset(entry.path for entry in entries if entry.admits(caller))

    def service_data(self, caller: Caller) -> ServiceData:
        return super().service_data(caller) | {
            OGSI("membershipContentRule"): lambda tag: [
                element(tag, *service_data.qnames(OGSI("memberInterface"), [OGSI("GridService")]))
            ],
            OGSI("entry"): lambda tag: [entry.to_xml(tag, caller) for entry in self._entries() if entry.admits(caller)],
            TYPES("globalSchema"): lambda tag: [element(tag, *global_schema.tables_to_xml(self._tables))],
            TYPES("replicaCatalogue"): lambda tag: [
                element(tag, *(replica for entry in self._entries() for replica in entry.replicas(caller)))
            ],
            OGSI("addExtensibility"): lambda tag: service_data.inputs(tag, [TYPES("resourceDescription")]),
            OGSI("removeExtensibility"): lambda tag: service_data.inputs(tag, [_MATCH]),
        }

    def queries(self, caller: Caller) -> Mapping[str, Query]:
        return {**super().queries(caller), GDS("queryRegistry"): partial(self._search, caller)}

    @operation("add")
    def add(self, request: Element, caller: Caller) -> Element:
        """A service has one entry: a new one replaces the old, so a site that restarts is not listed twice."""
        given = argument(request, "serviceLocator")
        member = Locator.from_xml(given)
        if not member.handles:
            raise AddRefused("The serviceLocator has no handle.")
        locator = member.to_xml(OGSI("memberServiceLocator"))
        after_handles = len(member.handles)
        locator[after_handles:after_handles] = list(markup.children(given, "reference"))
        content = element(OGSI("content"), *argument(request, "content"))
        stored = markup.serialise(element(OGSI("entry"), locator, content))
        asked = markup.child(request, "terminationTime")
        with self._adding, self.container.state.exclusively("registry"):
            replaced = self._entries_of([member])
            is_ours = any(self.container.path_of(handle) for handle in member.handles)
            may_replace = all(old.may_be_changed_by(caller) for old in replaced)
            if (is_ours and not self.host.access.is_owner(caller)) or not may_replace:
                raise AddRefused("The service is this site's own, or has an entry that another user added.")
            # Each of the site's servers registers the same factories, and they all renew the one entry.
            same = (old for old in replaced if caller is SITE and old.is_sites_own(stored))
            entry: Instance | None = next(same, None)
            if entry:
                self.container.move_window(entry, lambda now: self.container.policy.first(asked, now))
            else:
                entry = self.container.create(self, caller, asked, stored)
            for old in replaced:
                if old is not entry:
                    self.container.end(old, "was replaced")
        return response(request, entry.locator.to_xml(OGSI("serviceLocator")), entry.termination_time())

    @operation("remove")
    def remove(self, request: Element, caller: Caller) -> Element:
        match, _ = expression(request, "matchExpression", [_MATCH])
        matched = self._entries_of(list(map(Locator.from_xml, markup.children(match, "locator"))))
        if not (matched := [entry for entry in matched if entry.may_be_changed_by(caller)]):
            raise MatchFailed("No entry that you may remove is for a service with one of those handles.")
        for entry in matched:
            self.container.end(entry, "was removed")
        return response(request)

    def _search(self, caller: Caller, query: Element) -> Element:
        search = Search(query)
        found = (entry for entry in self._entries() if entry.admits(caller) and entry.matches(search, caller))
        return service_data.values(entry.to_xml(OGSI("entry"), caller) for entry in found)

    def _poll(self) -> None:
        """Entries also lapse, and come through other servers, so one poll serves all subscriptions."""
        if not self.subscriptions:
            return
        now = time.monotonic()
        self.container.timer.add(self._poll, now + _POLL_SECONDS)
        paths = frozenset(entry.path for entry in self._entries())
        rights = self.host.access.settings, now // _RIGHTS_POLL_SECONDS
        if (paths, rights) != (self._paths, self._rights):
            self._paths, self._rights = paths, rights
            self.changed()

    def _entries_of(self, members: list[Locator]) -> list[RegistryEntry]:
        handles = {handle for member in members for handle in member.handles}
        return [entry for entry in self._entries() if not handles.isdisjoint(entry.member.handles)]

    def _entries(self) -> list[RegistryEntry]:
        return sorted(self.container.live_copies(self, RegistryEntry), key=lambda entry: (entry.created, entry.path))
