"""Keeps a factory's entry alive in one registry. When the site or its database dies, the entry lapses."""

import logging
from collections.abc import Callable
from contextlib import suppress

from gds import markup
from gds.container.access.caller import SITE, Caller
from gds.container.calls.link import Link
from gds.container.site import Site
from gds.core.cancellation import Cancellation
from gds.core.timer import Periodic
from gds.errors import GdsError, Terminated, TransferFailed, to_public_error
from gds.markup import OGSI, TYPES, Element, add, element
from gds.perform.activity import Scope
from gds.resources.relational import Database
from gds.resources.tree.store import TreeResource
from gds.resources.tree.tables.resource import QueriedFiles
from gds.services.federation.settings import FederationResource
from gds.soap import addresses, lifetime
from gds.soap.locator import Locator
from gds.soap.proxies import ServiceProxy
from gds.transport.guard import Remotes
from gds_factory.copies import Copies
from gds_factory.settings import FactoryLimits

log = logging.getLogger(__name__)


def describe(scope: Scope, copies: Copies, cancellation: Cancellation, *, is_brief: bool = False) -> Element:
    """The content of an entry: what a search can match."""
    attributes = {"name": scope.name, "dbms": scope.resource.product.name}
    root = element(TYPES("resourceDescription"), attributes=attributes)
    add(root, TYPES("description"), scope.settings.description)
    for keyword in scope.settings.keywords:
        add(root, TYPES("keyword"), keyword)
    if isinstance(scope.resource, TreeResource):
        # It may have no tables to list, but its entry too must lapse if it stops answering.
        scope.resource.stat((), cancellation)
    if isinstance(scope.resource, QueriedFiles):
        tables = scope.resource.tables(cancellation, is_brief=is_brief)
    else:
        tables = scope.resource.tables(cancellation) if isinstance(scope.resource, Database) else []
    for table in tables:
        table_attributes = {"name": table.name, "schema": table.schema, "comment": table.comment}
        node = add(root, TYPES("table"), attributes=table_attributes)
        for column in table.columns:
            add(node, TYPES("column"), attributes={"name": column.name, "comment": column.comment})
    root.extend(copies.replicas(FederationResource.of(scope.settings).holds, lambda: tables))
    return root


def describe_for_other_site(scope: Scope, copies: Copies, cancellation: Cancellation) -> Element:
    """For another site's registry. Unless anyone may read the resource, it names the readers, and no tables.

    Its replicas of fragments stay: their owner has asked to share them, and their columns are the global table's.
    """
    root = describe(scope, copies, cancellation)
    access, now = scope.container.access, scope.container.access.settings.resources.get(scope.name)
    if not access.may_read(Caller(), scope.name):
        root[:] = [node for node in root if markup.local_name(node) in ("description", "keyword") or node.get("of")]
        root.set("readers", " ".join(sorted({*(now.readers or ()), *(now.writers or ())}) if now else ()))
    return root


class Registration:
    """One factory's entry in one registry, and its renewal."""

    def __init__(self, site: Site, registry: str, factory: Locator, content: Callable[[Cancellation], Element]) -> None:
        self._site = site
        self._registry = registry
        self._factory = factory
        self._content = content
        limits = FactoryLimits.of(site.settings.limits)
        self._seconds = min(limits.registration_seconds, limits.longest_session_seconds)
        self._entry: str | None = None
        self._registered = b""
        self._failure: str | None = None
        self._cancellation = Cancellation()
        # Those that the entry was made through. It is withdrawn through them too, although the owner has removed one.
        self._remotes = site.remotes.latest
        self._renewal = Periodic(site.container.timer, self._seconds / 3, self.refresh, "registration")

    def start(self) -> None:
        self._renewal.start(None if self._entry else 0)

    def refresh_soon(self) -> None:
        """The content has changed."""
        self._renewal.wake()

    def stop(self) -> None:
        self._cancellation.cancel(Terminated("The server is stopping."))
        self._renewal.stop()
        if self._entry and not self._failure:
            with suppress(GdsError):
                if not self._site.container.lease.successor():
                    self._service(self._entry, None, self._remotes).destroy()

    def refresh(self, describe: Callable[[Cancellation], Element] | None = None) -> None:
        """Renew the entry, or add a new one if it is gone or no longer true."""
        remotes = self._site.remotes.latest
        try:
            content = (describe or self._content)(self._cancellation)
            current = markup.serialise(content)
            if current != self._registered or not self._renew():
                self._add(content)
                self._registered = current
        except Exception as cause:
            message = to_public_error(cause).message
            if message != self._failure and not self._cancellation.reason:
                log.warning("Cannot register in %s, and will keep trying: %s", self._registry, message)
                self._failure = message
        else:
            self._failure, self._remotes = None, remotes

    def _renew(self) -> bool:
        assert self._entry
        try:
            self._service(self._entry, self._cancellation).extend(self._seconds)
        except GdsError:
            return False
        return True

    def _add(self, content: Element) -> None:
        registry = self._service(self._registry, self._cancellation)
        end = lifetime.format_time(registry.now() + self._seconds)
        request = element(OGSI("add"), self._factory.to_xml(OGSI("serviceLocator")), element(OGSI("content"), content))
        add(request, OGSI("terminationTime"), attributes={OGSI("after"): end, OGSI("before"): end})
        reported = registry.call(request).findtext("{*}serviceLocator/{*}handle")
        if not (entry := addresses.below(self._registry, reported)):
            raise TransferFailed(f"{self._registry} did not name the new entry.")
        self._entry = entry

    def _service(self, handle: str, cancellation: Cancellation | None, remotes: Remotes | None = None) -> ServiceProxy:
        link = Link(self._site.container, SITE, remotes or self._site.remotes.latest, is_short=True)
        return ServiceProxy(link, handle, cancellation)
