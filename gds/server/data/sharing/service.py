"""The service that makes, lists and revokes shared links."""

import math
import secrets
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from urllib.parse import quote

from gds import markup
from gds.container.access.caller import Caller
from gds.container.access.control import refusal
from gds.container.access.users import digest
from gds.container.audit.record import AuditRecord
from gds.container.audit.redaction import redact_line
from gds.container.ogsi.container import Container
from gds.container.ogsi.service import GridService, argument, operation
from gds.container.ogsi.service_data import ServiceData
from gds.container.site import Change, Site
from gds.errors import BadMessage, LimitExceeded, NotAuthenticated, NotFound, NotPermitted
from gds.markup import GDS, Element, element
from gds.server.data.sharing.content import check_children, content_in
from gds.server.data.sharing.settings import SharingServer
from gds.server.data.sharing.store import LinkStore, StoredLink
from gds.services.session.sessionless import ResourceAccess, readable_resources
from gds.soap import addresses
from gds.soap.sharing import SHARED, SharedLink, id_in, id_of

_MOST_CONTENT_KILOBYTES = 64
_LISTED_CHARACTERS = 500


def deploy(site: Site) -> None:
    def shorten_links(change: Change) -> Callable[[], object]:
        longest = SharingServer.of(change.settings.server).longest_link_seconds
        return partial(site.container.state.write_eventually, partial(LinkStore(site.container).shorten, longest))

    site.follow(shorten_links)
    site.container.deploy(SharingService(site.container))


class SharingService(GridService):
    """The service of a site's links. It shows a user their own, and the site's owners everyone's."""

    port = "Sharing"

    def __init__(self, container: Container) -> None:
        super().__init__(container, addresses.SHARING)
        self._container, self._links = container, LinkStore(container)

    def admit(self, caller: Caller, operation: str) -> None:
        if operation in ("createLink", "revokeLink"):
            self._check_is_known(caller)

    def service_data(self, caller: Caller) -> ServiceData:
        return super().service_data(caller) | {
            GDS("link"): lambda tag: [link.to_xml(tag) for link in self._listed(caller)],
            GDS("linkPolicy"): lambda tag: [self._policy(tag, caller)],
        }

    @operation("createLink")
    def create_link(self, request: Element, caller: Caller) -> Element:
        container, links = self._container, self._links
        resource, content = (argument(request, "resource").text or "").strip(), argument(request, "content")
        secret = f"gds_{secrets.token_hex(24)}"
        access = ResourceAccess.open(container, resource, caller, door := f"{SHARED}/{id_of(secret)}")
        links.check_may_share(caller, resource, is_request=markup.child(content, "request") is not None)
        check_children(request, ("resource", "content", "name", "seconds"), "createLink")
        if len(stored := markup.serialise(content)) > _MOST_CONTENT_KILOBYTES * 1024:
            raise LimitExceeded(f"A link's query and parameters may have at most {_MOST_CONTENT_KILOBYTES} KB.")
        seconds, revocations = self._lifetime(request.findtext("{*}seconds")), links.revocations_of(caller)
        described = content_in(content).check(access, request.findtext("{*}name"))
        what = (resource, described.kind, redact_line(described.reads, _LISTED_CHARACTERS), described.name)
        maker, now = (caller.name, caller.token_digest, caller.subject, revocations), container.clock()
        link = StoredLink(
            id_of(secret), digest(secret), *what, *maker, now, min(now + seconds, links.token_expiry_of(caller))
        )
        with container.audit.recording(AuditRecord(caller.name, caller.address, resource, door, "createLink"), request):
            links.add(link, stored)
        address = f"{container.public_url}{SHARED}/{secret}/{quote(link.name, safe='')}{'/' * (link.kind == 'folder')}"
        return element(GDS("createLinkResponse"), self._shown(link, address=address).to_xml(GDS("link")))

    @operation("revokeLink")
    def revoke_link(self, request: Element, caller: Caller) -> Element:
        if not (link := self._links.find(link_id := id_in(argument(request, "id").text or ""))):
            raise NotFound(f"There is no link {link_id}.", hint="It may have expired, or have been revoked already.")
        if not (link.maker == caller.name or self.host.access.is_owner(caller)):
            raise refusal(caller, "revoke another user's link")
        record = AuditRecord(caller.name, caller.address, link.resource, f"{SHARED}/{link.id}", "revokeLink")
        with self._container.audit.recording(record, request, only_stops=True):
            self._links.delete(link)
        return element(GDS("revokeLinkResponse"))

    def _check_is_known(self, caller: Caller) -> None:
        """All callers without a token count as one user, so none of them could answer for a link."""
        if not (caller.name or self.host.access.is_owner(caller)):
            raise refusal(caller, "make, list or revoke links")

    def _lifetime(self, asked: str | None) -> float:
        longest = self._links.settings.longest_link_seconds
        try:
            seconds = min(self._links.settings.link_seconds, longest) if asked is None else float(asked)
        except ValueError:
            seconds = math.nan
        if not seconds > 0:
            raise BadMessage("A link's lifetime is a number of seconds above 0.")
        if seconds > longest:
            most = f"{longest / 86400:g} days" if longest >= 2 * 86400 else f"{longest:g} s"
            raise LimitExceeded(f"A link may last at most {most} (server.longest_link_seconds).")
        return seconds

    def _listed(self, caller: Caller) -> Iterator[SharedLink]:
        self._check_is_known(caller)
        # Many links have the same maker and resource, and each judgement reads the state database.
        obstacles: dict[object, str | None] = {}
        for link in self._links.all(None if self.host.access.is_owner(caller) else caller.name):
            if (key := (link.caller(), link.resource, link.kind)) not in obstacles:
                obstacles[key] = _obstacle(partial(self._links.check_maker, link))
            yield self._shown(link, suspended=obstacles[key])

    def _shown(self, link: StoredLink, suspended: str | None = None, address: str | None = None) -> SharedLink:
        created, expires = (datetime.fromtimestamp(int(time), UTC) for time in (link.created, link.expires))
        what = (link.id, link.resource, link.maker, link.kind, link.reads, link.name)
        return SharedLink(*what, created, expires, suspended, address)

    def _policy(self, tag: str, caller: Caller) -> Element:
        longest = self._links.settings.longest_link_seconds
        policy = element(tag, attributes={"defaultSeconds": self._lifetime(None), "longestSeconds": longest})
        for resource in readable_resources(self._container, caller):
            if not _obstacle(partial(self._links.check_may_share, caller, resource)):
                markup.add(policy, GDS("resource"), resource)
        return policy


def _obstacle(check: Callable[[], None]) -> str | None:
    try:
        check()
    except (NotAuthenticated, NotPermitted) as error:
        return error.message
    return None
