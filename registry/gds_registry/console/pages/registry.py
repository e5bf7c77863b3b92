"""The first page: the registry's factories that the visitor may see, and their search."""

from dataclasses import dataclass

from gds import markup
from gds.errors import GdsError
from gds.markup import GDS, Element, element
from gds.server.pages import Page
from gds.soap import addresses
from gds_registry.console.request import ConsoleRequest


@dataclass(frozen=True)
class _Listing:
    handle: str
    is_ours: bool
    name: str
    dbms: str
    description: str
    # Each with its schema. Those that the search has met come first.
    tables: list[tuple[str, str | None]]


def show(request: ConsoleRequest) -> Page:
    words = request.query.get("q", "")
    criteria = element(GDS("portType"), "GridDataServiceFactory"), element(GDS("keyword"), words)
    services = [service.handle for service in request.container.deployed.values() if service.admits(request.caller)]
    try:
        entries = request.service(addresses.REGISTRY).query(element(GDS("queryRegistry"), *criteria))
    except GdsError as error:
        return request.page("registry", refusal=error, words=words, found=[], services=services)
    found = sorted(
        (_listing(request, entry, words) for entry in entries),
        key=lambda listing: (not listing.is_ours, listing.name.casefold()),
    )
    return request.page("registry", words=words, found=found, services=services)


def _listing(request: ConsoleRequest, entry: Element, words: str) -> _Listing:
    def is_match(table: Element) -> bool:
        said = " ".join(str(value) for node in table.iter() for value in node.attrib.values()).casefold()
        return any(word in said for word in words.casefold().split())

    handle = entry.findtext("{*}memberServiceLocator/{*}handle") or ""
    described = next(entry.iterfind("{*}content/{*}resourceDescription"), element("none"))
    tables = sorted(markup.children(described, "table"), key=is_match, reverse=True)
    return _Listing(
        handle,
        bool(request.container.path_of(handle)),
        described.get("name") or handle.rpartition("/")[2],
        described.get("dbms", ""),
        described.findtext("{*}description") or "",
        [(table.get("name", ""), table.get("schema")) for table in tables],
    )
