"""The plain addresses of queries, tables, published requests and files. `gds.server.data` answers them."""

from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import quote, urlencode

DATA = "/data"
OPEN_API = "/openapi.json"
# The suffixes that name a format.
FORMATS = ("csv", "json", "jsonl", "arrow", "parquet", "xlsx", "xml")
# The suffix for a published request's result that is not rows, as it is.
BYTES = "bin"
# The field that names the columns which a typed format is to give as the database's text.
AS_TEXT = "asText"


def query_url(site: str, resource: str, suffix: str, sql: str, parameters: Sequence[str] = ()) -> str:
    """The parameters are untyped, as a person typed them."""
    return _with_fields(site, resource, suffix, [("sql", sql), *(("param", value) for value in parameters)])


def request_url(
    site: str, resource: str, suffix: str, request: str, values: Mapping[str, str | None] | None = None
) -> str:
    """The address of a request that the owner has published. None is NULL."""
    given = [(_field_for(name, value), value or "") for name, value in (values or {}).items()]
    return _with_fields(site, resource, suffix, [("request", request), *given])


def table_url(site: str, resource: str, suffix: str, table: str, schema: str | None = None) -> str:
    """Leave out the schema of a table that is in the default one."""
    return file_url(site, resource, [*filter(None, [schema]), f"{table}.{suffix}"])


def file_url(site: str, resource: str, path: Iterable[str]) -> str:
    """`path` has the names of the folders, and then of the file."""
    parts = (quote(part, safe="", errors="surrogateescape") for part in path)
    return f"{site.rstrip('/')}{DATA}/{resource}/{'/'.join(parts)}"


def _field_for(parameter: str, value: str | None) -> str:
    if value is None:
        return f"{parameter}:null"
    return f"{parameter}:text" if parameter in ("request", AS_TEXT) or ":" in parameter else parameter


def _with_fields(site: str, resource: str, suffix: str, fields: Sequence[tuple[str, str]]) -> str:
    return f"{site.rstrip('/')}{DATA}/{resource}.{suffix}?{urlencode(fields, safe=':')}"
