"""Shared links on the wire: their addresses, and a proxy for the service that makes, lists and revokes them."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from gds import markup
from gds.builder import values
from gds.errors import BadMessage
from gds.markup import GDS, Element, element
from gds.soap import addresses, lifetime
from gds.soap.proxies import ServiceLink, ServiceProxy

# A link is SITE/shared/SECRET/NAME. Its secret has the form of a token, and so is hidden wherever a token is.
SHARED = "/shared"
_SECRET_IN_A_LINK = re.compile(f"{SHARED}/(gds_[0-9a-f]{{48}})(?:/|$)")
_ID = re.compile("[0-9a-f]{16}")


def id_of(secret: str) -> str:
    """The name under which a link is listed and audited. It gives no access."""
    return hashlib.sha256(secret.encode(errors="surrogateescape")).hexdigest()[:16]


def id_in(link: str) -> str:
    """`link` is a link's address, or its id."""
    if found := _SECRET_IN_A_LINK.search(link := link.strip()):
        return id_of(found[1])
    if not _ID.fullmatch(link):
        raise BadMessage("That is neither a link nor a link's id.", hint="`gds share FACTORY --list` shows the ids.")
    return link


@dataclass(frozen=True)
class SharedLink:
    """What a site knows of a link. Only the reply that makes a link has its `address`."""

    id: str
    resource: str
    # None on a site that has no users.
    maker: str | None
    # One of query, table, request, file and folder.
    kind: str
    # The start of the SQL, or the name or path.
    reads: str
    # The last part of its address.
    name: str
    created: datetime
    expires: datetime
    # Why it does not work at present.
    suspended: str | None = None
    address: str | None = None

    @classmethod
    def of(cls, node: Element) -> Self:
        def text(name: str) -> str:
            return node.findtext(f"{{*}}{name}") or ""

        def time(name: str) -> datetime:
            return datetime.fromtimestamp(lifetime.parse_time(text(name)), UTC)

        what = (text("id"), text("resource"), text("maker") or None, text("kind"), text("reads"), text("name"))
        return cls(*what, time("created"), time("expires"), text("suspended") or None, text("address") or None)

    def to_xml(self, tag: str) -> Element:
        times = {name: lifetime.format_time(getattr(self, name).timestamp()) for name in ("created", "expires")}
        given = vars(self) | times
        return element(tag, *(element(GDS(name), text) for name, text in given.items() if text is not None))


@dataclass(frozen=True)
class LinkPolicy:
    """What links a caller may make."""

    resources: Sequence[str]
    default_seconds: float
    longest_seconds: float


class SharingProxy:
    """A proxy for a site's sharing service."""

    def __init__(self, link: ServiceLink, site: str) -> None:
        self._service = ServiceProxy(link, site + addresses.SHARING)

    def create(
        self,
        resource: str,
        *,
        sql: str | None = None,
        table: str | Sequence[str] | None = None,
        request: str | None = None,
        path: str | None = None,
        parameters: Sequence[object] | Mapping[str, str | None] = (),
        format: str | None = None,
        as_text: values.AsText = False,
        name: str | None = None,
        seconds: float | None = None,
    ) -> SharedLink:
        """`table` may be a schema and a name. A query's parameters are a sequence, and a request's a mapping."""
        message = element(GDS("createLink"), element(GDS("resource"), resource))
        content = markup.add(message, GDS("content"))
        tables = [("table", part) for part in values.several(() if table is None else table)]
        for tag, text in [("sql", sql), *tables, ("request", request), ("path", path)]:
            if text is not None:
                values.set_exactly(markup.add(content, GDS(tag)), text)
        if isinstance(parameters, str | bytes):
            raise TypeError("The parameters are one string. Put it in a list.")
        named = parameters.items() if isinstance(parameters, Mapping) else ((None, value) for value in parameters)
        for position, (key, value) in enumerate(named, 1):
            values.set_parameter(markup.add(content, GDS("parameter"), attributes={"name": key}), value, position)
        for tag, option in (("format", format), ("asText", values.as_text_option(as_text) if as_text else None)):
            if option is not None:
                markup.add(content, GDS(tag), option)
        for tag, setting in (("name", name), ("seconds", seconds)):
            if setting is not None:
                markup.add(message, GDS(tag), str(setting))
        return SharedLink.of(self._service.call(message)[0])

    def links(self) -> list[SharedLink]:
        return list(map(SharedLink.of, self._service.service_data("link")))

    def revoke(self, link: str) -> None:
        """Only the link's id is sent."""
        self._service.call(element(GDS("revokeLink"), element(GDS("id"), id_in(link))))

    def policy(self) -> LinkPolicy:
        (policy,) = self._service.service_data("linkPolicy")
        seconds = (float(policy.get(name, 0)) for name in ("defaultSeconds", "longestSeconds"))
        return LinkPolicy(markup.texts(policy, "resource"), *seconds)
