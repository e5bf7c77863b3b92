"""A resource: what it holds, one of its tables, and the editors in which a query or a document starts."""

from gds import markup
from gds.builder.document import Document
from gds.errors import GdsError, NotFound, nearest
from gds.markup import Element
from gds.rows import catalog
from gds.server.pages import Page
from gds.services.wsdair.names import SCHEME
from gds.soap import addresses
from gds_registry.console import recent, running, sampling
from gds_registry.console.history import QueryNote
from gds_registry.console.request import ConsoleRequest
from gds_registry.console.snippets import as_document


def show(visit: ConsoleRequest) -> Page:
    if "table" in visit.query:
        return _table(visit)
    match visit.query.get("view"):
        case "sql":
            return visit.page("query", query=QueryNote(visit.query.get("sql", "")))
        case "perform":
            return visit.page("perform", document=_starter(visit), target=visit.path)
    try:
        return _overview(visit)
    except GdsError as error:
        return visit.page("resource", refusal=error, product=None, tables=None, collections=None, published=[])


def act(visit: ConsoleRequest) -> Page:
    return visit.do(query=running.query, update=running.update, perform=running.perform, execute=_execute, edit=edit)


def edit(visit: ConsoleRequest) -> Page:
    """A query as a document."""
    asked = running.query_in(visit)
    return visit.page("perform", document=as_document(asked.sql, asked.parameters), target=visit.factory)


def _overview(visit: ConsoleRequest) -> Page:
    data = _description(visit)
    schema, collections = data.get("databaseSchema"), data.get("collectionSchema")
    return visit.page(
        "resource",
        product=data["dataResourceManagementSystem"],
        tables=None if schema is None else catalog.from_xml(schema),
        collections=None if collections is None else list(collections),
        published=_published(visit),
        ws_dair=addresses.WS_DAIR,
        abstract_name=SCHEME + visit.resource,
    )


def _description(visit: ConsoleRequest) -> dict[str, Element]:
    schemas = [it for it in ("databaseSchema", "collectionSchema") if visit.service().has_service_data(it)]
    return visit.service().values("dataResourceManagementSystem", *schemas)


def _published(visit: ConsoleRequest) -> list[tuple[str, str, dict[str, str]]]:
    """The owner's requests, which only a session lists: each with its documentation and its parameters' defaults."""
    if not visit.site.settings.resources[visit.resource].requests:
        return []
    session = visit.create()
    try:
        requests = visit.service(session).values("definedRequests")["definedRequests"]
    finally:
        recent.discard(visit, session)
    return [
        (
            request.get("name", ""),
            request.findtext("{*}documentation") or "",
            {it.get("name", ""): it.findtext("{*}value") or "" for it in markup.children(request, "parameter")},
        )
        for request in requests
    ]


def _execute(visit: ConsoleRequest) -> Page:
    """An empty field gives no value, so that the request's own default holds."""
    values = {name.removeprefix("with-"): it for name, it in visit.form.items() if it and name.startswith("with-")}
    (document := Document()).execute(visit.form.get("request", ""), values)
    return running.perform(visit, str(document))


def _table(visit: ConsoleRequest) -> Page:
    data, name, schema = _description(visit), visit.query["table"], visit.query.get("schema")
    tables = catalog.from_xml(data["databaseSchema"]) if "databaseSchema" in data else []
    named = [it for it in tables if name in (it.name, markup.visible(it.name))]
    if not (table := next((it for it in named if it.schema == schema or (not schema and it.in_default_schema)), None)):
        raise NotFound(f"'{visit.resource}' has no table '{name}'.", hint=nearest(name, [it.name for it in tables]))
    product = data["dataResourceManagementSystem"].text or ""
    sql, grid, error = sampling.select_from(table, product, sampling.ROWS), None, None
    # Another site's page can make the browser ask for this one, and must not spend the visitor's quota so.
    is_asked_for = visit.request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
    if is_asked_for and visit.request.method == "GET" and visit.has_free_sql:
        try:
            grid = sampling.sample(visit, sql)
        except GdsError as failure:
            error = failure
    whole = sampling.select_from(table, product, 1000)
    return visit.page("table", table=table, grid=grid, error=error, sql=whole)


def _starter(visit: ConsoleRequest) -> str:
    """A document that runs on this resource as it stands."""
    if visit.has_sql:
        data = _description(visit)
        product, tables = data["dataResourceManagementSystem"].text or "", catalog.from_xml(data["databaseSchema"])
        return as_document(sampling.select_from(tables[0], product, 10) if tables else "select 1")
    document, place = Document(), visit.query.get("in", "/")
    if not visit.has_free_sql:
        name, _, defaults = next(iter(_published(visit)), ("NAME", "", {}))
        document.execute(name, defaults)
    elif any(it.text == "xPathStatement" for it in visit.service().service_data("activitiesSupported")):
        document.xpath_statement("/*", collection=place)
    else:
        document.list_directory(place, format="csv")
    return str(document)
