"""The first page: the registry's factories that the visitor may see, and their search."""

from dataclasses import dataclass

from gds import markup
from gds.errors import GdsError
from gds.markup import GDS, Element, element
from gds.server.pages import Page
from gds.soap import addresses
from gds_registry.console.request import ConsoleRequest


@dataclass(frozen=True)
class _Found:
    handle: str
    is_ours: bool
    name: str
    dbms: str
    description: str
    # Each with its schema. Those that the search has met come first.
    tables: list[tuple[str, str | None]]


def show(visit: ConsoleRequest) -> Page:
    words = visit.query.get("q", "")
    criteria = element(GDS("portType"), "GridDataServiceFactory"), element(GDS("keyword"), words)
    services = [it.handle for it in visit.container.deployed.values() if it.admits(visit.caller)]
    try:
        entries = visit.service(addresses.REGISTRY).query(element(GDS("queryRegistry"), *criteria))
    except GdsError as error:
        return visit.page("registry", refusal=error, words=words, found=[], services=services)
    found = sorted((_found(visit, it, words) for it in entries), key=lambda it: (not it.is_ours, it.name.casefold()))
    return visit.page("registry", words=words, found=found, services=services)


def _found(visit: ConsoleRequest, entry: Element, words: str) -> _Found:
    def is_met(table: Element) -> bool:
        said = " ".join(str(value) for node in table.iter() for value in node.attrib.values()).casefold()
        return any(word in said for word in words.casefold().split())

    handle = entry.findtext("{*}memberServiceLocator/{*}handle") or ""
    described = next(entry.iterfind("{*}content/{*}resourceDescription"), element("none"))
    tables = sorted(markup.children(described, "table"), key=is_met, reverse=True)
    return _Found(
        handle,
        bool(visit.container.path_of(handle)),
        described.get("name") or handle.rpartition("/")[2],
        described.get("dbms", ""),
        described.findtext("{*}description") or "",
        [(it.get("name", ""), it.get("schema")) for it in tables],
    )
