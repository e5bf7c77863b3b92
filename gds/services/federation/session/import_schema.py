"""The importSchema operation: what it asks for, and the check of each part."""

import re
from collections.abc import Callable, Iterator, Sequence
from urllib.parse import urlsplit

from gds import markup
from gds.core.cancellation import Cancellation
from gds.errors import BadMessage, LimitExceeded, NotFound, nearest
from gds.markup import GDS, Element, element
from gds.services.federation.settings import FederationLimits
from gds.services.federation.sources.access import Import, ImportKind, SourceAccess
from gds.services.federation.sources.data_service import NotRelational
from gds.soap import addresses

# The attributes that each element needs, with its address last, and those that it may have.
_FORMS = {
    "source": (("name", "factory"), ("token",)),
    "search": (("registry",), ("words", "token")),
    "globalSchema": (("name", "registry"), ("token",)),
    "webService": (("wsdl",), ()),
}
_NAME = re.compile(r"\w[\w.-]{0,254}")
_TOKEN = re.compile("[!-~]*")
_LONGEST_ADDRESS = 2000


def resolve_imports(
    request: Element,
    access: SourceAccess,
    check_room: Callable[[Sequence[tuple[str, ImportKind]]], None],
    cancellation: Cancellation,
) -> list[Import]:
    """All the imports that the request asks for, each of which has answered. `check_room` raises if they do not fit."""
    if not len(request):
        raise BadMessage("importSchema asks for nothing.", hint=f"Give it some of: {', '.join(_FORMS)}.")
    if len(request) > (most := FederationLimits.of(access.scope.limits).federated_sources):
        raise LimitExceeded(f"importSchema takes at most {most} parts (limits.federated_sources).")
    asked = [(node, _checked_address(node)) for node in request]
    named = [_named_import(node, address) for node, address in asked if markup.local_name(node) != "search"]
    check_room([(imported.name, imported.kind) for imported in named])
    for imported in named:
        if imported.kind is ImportKind.WEB_SERVICE:
            access.library().load(imported.address, cancellation)
        else:
            access.member(imported).relations(cancellation, fresh=True)
    for node, address in asked:
        for found in _search(node, address, access, cancellation) if markup.local_name(node) == "search" else ():
            named.append(found)
            check_room([(each.name, each.kind) for each in named])
    return named


def _checked_address(node: Element) -> str:
    """Its address, if the whole element is in order. No message quotes what may be a secret."""
    kind, line = markup.local_name(node), markup.line_of(node)
    if kind not in _FORMS:
        raise BadMessage(f"importSchema takes no '{kind}'.", hint=nearest(kind, _FORMS), line=line)
    needed, optional = _FORMS[kind]
    for name in map(str, node.keys()):
        if name not in (*needed, *optional) and not name.startswith("{"):
            raise BadMessage(f"{kind} has no attribute '{name}'.", hint=nearest(name, needed + optional), line=line)
    for name in needed:
        if not node.get(name, "").strip():
            raise BadMessage(f"{kind} needs the attribute '{name}'.", line=line)
    if not _TOKEN.fullmatch(_token(node)):
        raise BadMessage("A token is one word of ASCII.", line=line)
    address = node.get(needed[-1], "").strip()
    try:
        url = urlsplit(address)
        is_valid = url.scheme in ("http", "https") and url.hostname and "@" not in url.netloc
    except ValueError:
        is_valid = False
    if not is_valid or len(address) > _LONGEST_ADDRESS:
        raise BadMessage(f"The {needed[-1]} of {kind} must be an HTTP address, with no user name in it.", line=line)
    if kind == "webService":
        return address
    # It may have been copied with its `?wsdl`.
    address = url._replace(query="", fragment="").geturl().rstrip("/")
    return address if kind == "source" else addresses.registry_of(address)


def _token(node: Element) -> str:
    return node.get("token", "").strip()


def _named_import(node: Element, address: str) -> Import:
    kind = ImportKind(markup.local_name(node))
    name = address if kind is ImportKind.WEB_SERVICE else _checked_name(node.get("name", ""))
    return Import(kind, name, address, _token(node))


def _checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise BadMessage(f"'{name[:60]}' cannot name a source.", hint="Use letters, digits, '_', '.' and '-'.")
    return name


def _search(search: Element, registry: str, access: SourceAccess, cancellation: Cancellation) -> Iterator[Import]:
    words, token, has_found = search.get("words", ""), _token(search), False
    own = access.scope.container.public_url + addresses.factory(access.scope.name)
    query = element(
        GDS("queryRegistry"), element(GDS("portType"), "GridDataServiceFactory"), element(GDS("keyword"), words)
    )
    for entry in access.service(registry, token).find(query, cancellation):
        factory = (entry.findtext("{*}memberServiceLocator/{*}handle") or "").strip()
        described = entry.find("{*}content/{*}resourceDescription[@name]")
        if factory == own or described is None:
            continue
        # Anyone may have registered it, so the token goes only to the registry's own site.
        its_token = token if addresses.registry_of(factory) == registry else ""
        try:
            access.service(factory, its_token).tables(cancellation)
        except NotRelational:
            continue
        has_found = True
        yield Import(ImportKind.SOURCE, _checked_name(described.get("name", "")), factory, its_token)
    if not has_found:
        raise NotFound(
            f"{registry} lists no relational database that you may see{f' for {words!r}' if words else ''}.",
            hint="`gds find SITE WORDS` shows what it lists.",
        )
