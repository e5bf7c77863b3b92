"""The first page: the registry's factories that the visitor may see, and their search."""

from dataclasses import dataclass

from gds import markup
from gds.errors import GdsError
from gds.markup import GDS, Element, element
from gds.server.pages import Page
from gds.soap import addresses
from gds_registry.console.request import ConsoleRequest


@dataclass(frozen=True)
class _ListedTable:
    name: str
    schema: str | None
    is_match: bool
    matching_columns: list[str]


@dataclass(frozen=True)
class _Listing:
    handle: str
    is_ours: bool
    name: str
    dbms: str
    description: str
    # Those that the search has met come first.
    tables: list[_ListedTable]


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
    handle = entry.findtext("{*}memberServiceLocator/{*}handle") or ""
    described = next(entry.iterfind("{*}content/{*}resourceDescription"), element("none"))
    tables = [_listed_table(table, words.casefold().split()) for table in markup.children(described, "table")]
    return _Listing(
        handle,
        bool(request.container.path_of(handle)),
        described.get("name") or handle.rpartition("/")[2],
        described.get("dbms", ""),
        described.findtext("{*}description") or "",
        sorted(tables, key=lambda table: not table.is_match),
    )


def _listed_table(table: Element, words: list[str]) -> _ListedTable:
    def matches(node: Element) -> bool:
        said = " ".join(map(str, node.attrib.values())).casefold()
        return any(word in said for word in words)

    columns = [column.get("name", "") for column in markup.children(table, "column") if matches(column)]
    return _ListedTable(table.get("name", ""), table.get("schema"), bool(columns) or matches(table), columns)
