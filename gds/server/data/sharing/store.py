"""The site's links in the state database, and the rules for making and using one."""

import math
from dataclasses import dataclass, fields

from sqlalchemy import bindparam, exists, func, select

from gds.container.access.caller import Caller
from gds.container.access.control import refusal
from gds.container.ogsi.container import Container
from gds.container.state.tables import users
from gds.errors import NotAuthenticated, NotPermitted, SiteBusy
from gds.server.data.sharing.settings import SHARE, SharingServer
from gds.server.data.sharing.state_tables import shared_links as links
from gds.services.federation.settings import FederationResource


@dataclass(frozen=True)
class StoredLink:
    """A row of the table of links, without its content."""

    id: str
    digest: str
    resource: str
    kind: str
    reads: str
    name: str
    maker: str | None
    token_digest: str | None
    subject: str | None
    revocations: int
    created: float
    expires: float

    def caller(self, address: str = "") -> Caller:
        """Its maker, as if calling from that address."""
        return Caller(self.maker, self.token_digest, self.subject, address)


_ALL = select(*(links.c[field.name] for field in fields(StoredLink)))
_WITH_ID = _ALL.where(links.c.id == bindparam("key"))


class LinkStore:
    """The site's links. It reads them at each call, so that every server sees a revocation at once."""

    def __init__(self, container: Container) -> None:
        self._container, self._access, self._state = container, container.access, container.state

    @property
    def settings(self) -> SharingServer:
        return SharingServer.of(self._access.settings.server)

    def find(self, link_id: str) -> StoredLink | None:
        return next((StoredLink(*row) for row in self._state.read(_WITH_ID, {"key": link_id})), None)

    def content_of(self, link: StoredLink) -> bytes:
        with self._state.transaction() as state:
            content: bytes | None = state.scalar(select(links.c.content).where(links.c.id == link.id))
        if content is None:
            raise revoked()
        return content

    def all(self, maker: str | None = None) -> list[StoredLink]:
        """Everyone's, or one user's, the oldest first."""
        self._delete_ended()
        query = _ALL.where(links.c.maker == maker) if maker else _ALL
        with self._state.transaction() as state:
            return [StoredLink(*row) for row in state.execute(query.order_by(links.c.created))]

    def add(self, link: StoredLink, content: bytes) -> None:
        self._delete_ended()
        quotas, count = self._container.quotas, select(func.count()).select_from(links)
        bounds = [
            (quotas.share("links"), count.where(links.c.maker == link.maker), "for one user"),
            (quotas.total("links"), count, "on the site"),
        ]
        with quotas.counting, self._state.exclusively("links"), self._state.transaction() as state:
            for limit, held, whose in bounds:
                if state.execute(held).scalar_one() >= limit.most:
                    raise SiteBusy(
                        f"The limit of {limit.most} links {whose} is reached ({limit.source}).",
                        hint="Revoke those that are no longer used.",
                    )
            state.execute(links.insert().values(**vars(link), content=content))

    def delete(self, link: StoredLink) -> None:
        with self._state.transaction() as state:
            state.execute(links.delete().where(links.c.id == link.id))
        # A power cut must not bring it back.
        self._state.sync()

    def shorten(self, longest_seconds: float) -> None:
        """It is stored, so that no link comes back when the owner allows longer ones again."""
        latest = links.c.created + longest_seconds
        with self._state.transaction() as state:
            state.execute(links.update().where(links.c.expires > latest).values(expires=latest))

    def revocations_of(self, caller: Caller) -> int:
        user = self._access.users.by_name(caller.name) if caller.name else None
        return user.revocations if user else 0

    def token_expiry_of(self, caller: Caller) -> float:
        """A link ends with its maker's token, and should say so from the start."""
        user = self._access.users.by_token_digest(caller.token_digest) if caller.token_digest else None
        return (user and user.expires) or math.inf

    def check_works(self, link: StoredLink) -> None:
        age = (now := self._container.clock()) - link.created
        is_young = self._access.settings_allow(lambda each: age < SharingServer.of(each.server).longest_link_seconds)
        if link.expires <= now or not is_young:
            raise NotPermitted("The link has expired.")
        self.check_maker(link)

    def check_maker(self, link: StoredLink) -> None:
        """Raise unless its maker could make it again now."""
        self._access.check_is_current(maker := link.caller())
        if self.revocations_of(maker) != link.revocations:
            raise NotAuthenticated(f"The user '{link.maker}' has been revoked since the link was made.")
        self.check_may_share(maker, link.resource, is_request=link.kind == "request")

    def check_may_share(self, caller: Caller, resource: str, *, is_request: bool = False) -> None:
        access = self._access
        if not access.settings_allow(lambda settings: SharingServer.of(settings.server).links):
            raise NotPermitted("The site's owner has turned links off (server.links).")
        access.check_read(caller, resource)
        if not (caller.name or access.is_owner(caller)):
            raise refusal(caller, "make links")
        if not (access.may(caller, SHARE) or self._is_public(caller, resource, is_request)):
            raise refusal(caller, f"make links to '{resource}', which is not public", "sharers in [server]")

    def _is_public(self, caller: Caller, resource: str, is_request: bool) -> bool:
        """Whether a stranger could read all that the caller can read through the resource."""
        access, stranger, settings = self._access, Caller(), self._access.settings
        if not ((section := settings.resources.get(resource)) and access.may_read(stranger, resource)):
            return False
        # A federation gives each caller the sources that they may use, and a published request may read a remote.
        if caller.name in section.logins or FederationResource.of(section).federates is not None:
            return False
        remotes = settings.remotes if is_request else ()
        return all(access.may_use(stranger, remote) for remote in remotes if access.may_use(caller, remote))

    def _delete_ended(self) -> None:
        """Those that can never work again: they have expired, or their maker's token was revoked or replaced."""
        is_over = links.c.expires <= self._container.clock()
        has_changed = (users.c.revocations != links.c.revocations) | (users.c.token_digest != links.c.token_digest)
        with self._state.transaction() as state:
            state.execute(links.delete().where(is_over | exists().where(users.c.name == links.c.maker, has_changed)))


def revoked() -> NotPermitted:
    return NotPermitted("There is no such link. It may have been revoked, or have expired.")
