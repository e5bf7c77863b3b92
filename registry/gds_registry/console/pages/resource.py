"""A resource: what it holds, one of its tables, and the editors in which a query or a document starts."""

from gds import markup
from gds.builder.document import Document
from gds.container.calls.data_service import DataService
from gds.core.cancellation import Cancellation
from gds.errors import GdsError, NotFound, TimeLimitExceeded, nearest
from gds.markup import Element
from gds.resources.sql.names import quote_mark, quote_name
from gds.server.pages import Page
from gds.services.wsdair.names import SCHEME
from gds.soap import addresses, catalog
from gds.soap.catalog import Table
from gds_registry.console import published, running
from gds_registry.console.cells import Grid
from gds_registry.console.drafts import DocumentDraft, RequestDraft, SqlDraft
from gds_registry.console.request import ConsoleRequest
from gds_registry.console.snippets import as_document

_SAMPLE_ROWS = 20
_SAMPLE_SECONDS = 10
_WITH_LIMIT = ("SQLite", "PostgreSQL", "Federation", "MariaDB", "MySQL", "File folder")


def show(request: ConsoleRequest) -> Page:
    match request.query.get("view"):
        case "sql" if "table" in request.query:
            return request.editor(SqlDraft(_select_from(*_find_table(request), 1000)))
        case "sql":
            return request.editor(SqlDraft(request.query.get("sql", "")))
        case "perform":
            return request.editor(DocumentDraft(_example_document(request)))
    if "table" in request.query:
        return _table(request)
    try:
        return _overview(request)
    except GdsError as error:
        return request.page("resource", refusal=error, product=None, tables=None, collections=None, published=[])


def act(request: ConsoleRequest) -> Page:
    return request.dispatch(**running.actions(), perform=running.perform)


def _overview(request: ConsoleRequest) -> Page:
    data = _description(request)
    schema, collections = data.get("databaseSchema"), data.get("collectionSchema")
    return request.page(
        "resource",
        product=data["dataResourceManagementSystem"],
        tables=None if schema is None else catalog.from_xml(schema),
        collections=None if collections is None else list(collections),
        published=published.listed(request),
        ws_dair=addresses.WS_DAIR,
        abstract_name=SCHEME + request.resource,
    )


def _description(request: ConsoleRequest) -> dict[str, Element]:
    schemas = [name for name in ("databaseSchema", "collectionSchema") if request.service().has_service_data(name)]
    return request.service().values("dataResourceManagementSystem", *schemas)


def _find_table(request: ConsoleRequest) -> tuple[Table, str]:
    """The table that the address names, and its database's product."""
    data, name, schema = _description(request), request.query["table"], request.query.get("schema")
    tables = catalog.from_xml(data["databaseSchema"]) if "databaseSchema" in data else []
    named = [table for table in tables if name in (table.name, markup.visible(table.name))]
    in_schema = (table for table in named if table.schema == schema or (not schema and table.in_default_schema))
    if not (table := next(in_schema, None)):
        hint = nearest(name, [table.name for table in tables])
        raise NotFound(f"'{request.resource}' has no table '{name}'.", hint=hint)
    return table, data["dataResourceManagementSystem"].text or ""


def _table(request: ConsoleRequest) -> Page:
    table, product = _find_table(request)
    sql, grid, error = _select_from(table, product, _SAMPLE_ROWS), None, None
    # Another site's page can make the browser ask for this one, and must not spend the visitor's quota so.
    is_asked_for = request.http.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
    if is_asked_for and request.http.method == "GET" and request.has_free_sql:
        try:
            grid = _sample(request, sql)
        except GdsError as failure:
            error = failure
    return request.page("table", table=table, grid=grid, error=error)


def _example_document(request: ConsoleRequest) -> str:
    """A document that runs on this resource as it stands."""
    if request.has_sql and "in" not in request.query:
        data = _description(request)
        product, tables = data["dataResourceManagementSystem"].text or "", catalog.from_xml(data["databaseSchema"])
        return as_document(_select_from(tables[0], product, 10) if tables else "select 1")
    document, place = Document(), request.query.get("in", "/")
    if not request.has_free_sql:
        form = next((offered.form for offered in published.listed(request)), RequestDraft("NAME", {}))
        document.execute(form.name, form.defaults)
    elif any(activity.text == "xPathStatement" for activity in request.service().service_data("activitiesSupported")):
        document.xpath_statement("/*", collection=place)
    else:
        document.list_directory(place, format="csv")
    return str(document)


def _select_from(table: Table, product: str, count: int) -> str:
    schema = [] if table.in_default_schema or not table.schema else [table.schema]
    if product == "Federation":
        schema = [part for name in schema for part in name.split(".", 1)]
    end = f"limit {count}" if product in _WITH_LIMIT else f"fetch first {count} rows only"
    # The login may have been granted only the columns that the schema lists.
    mark = quote_mark(product)
    columns = ", ".join(quote_name(column.name, mark=mark) for column in table.columns) or "*"
    return f"select {columns}\nfrom {quote_name(*schema, table.name, mark=mark)}\n{end}"


def _sample(request: ConsoleRequest, sql: str) -> Grid:
    too_slow = TimeLimitExceeded(f"The first rows took more than {_SAMPLE_SECONDS} s.", hint="A query may take longer.")
    with (
        DataService.opened(request.handle(request.factory), request.calls) as service,
        Cancellation().or_after(_SAMPLE_SECONDS, too_slow) as in_time,
        service.rows(sql, (), in_time) as rows,
    ):
        return Grid.of(rows, _SAMPLE_ROWS)
