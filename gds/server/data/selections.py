"""The rows that an address asks for: a query, a table or a published request. Each becomes a perform document."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import parse_qsl

from gds.builder import templates
from gds.builder.document import Document
from gds.builder.values import Untyped
from gds.errors import BadMessage, NotFound, nearest
from gds.perform.activities.sql_parameters import PARAMETER_TYPES
from gds.resources.relational import Parameter
from gds.server.data.tables import select_from
from gds.services.session.sessionless import ResourceAccess
from gds.soap.data_addresses import AS_TEXT

# An address's query or a form, decoded, in order.
Fields = Sequence[tuple[str, str]]

TYPES = (*filter(None, PARAMETER_TYPES), "binary", "null")


class Selection(Protocol):
    """Some rows of a resource."""

    def document(self, access: ResourceAccess, row_format: str) -> bytes:
        """A perform document with one result. A published request keeps the format that its owner named."""

    def title(self, access: ResourceAccess) -> str:
        """The name of the download, without a suffix."""


@dataclass(frozen=True)
class Query:
    """A caller's SQL, with a value for each `?`."""

    sql: str
    parameters: Sequence[object] = ()

    def document(self, access: ResourceAccess, row_format: str) -> bytes:
        return templates.query_in_reply(self.sql, self.parameters, row_format)

    def title(self, access: ResourceAccess) -> str:
        return access.name


@dataclass(frozen=True)
class WholeTable:
    """Every row of a table, with the columns that the caller may read. The path ends in its name."""

    path: Sequence[str]

    def document(self, access: ResourceAccess, row_format: str) -> bytes:
        return Query(select_from(access.scope, self.path)).document(access, row_format)

    def title(self, access: ResourceAccess) -> str:
        return ".".join(self.path)


@dataclass(frozen=True)
class PublishedRequest:
    """A request that the owner has published, with values for its parameters. None is NULL."""

    name: str
    values: Mapping[str, str | None] = field(default_factory=dict)

    def document(self, access: ResourceAccess, row_format: str) -> bytes:
        if self.name not in (known := access.engine.published_names):
            raise NotFound(f"'{access.name}' has no published request '{self.name}'.", hint=nearest(self.name, known))
        (document := Document()).execute(self.name, self.values)
        return bytes(document)

    def title(self, access: ResourceAccess) -> str:
        return self.name


def decode_fields(encoded: bytes) -> list[tuple[str, str]]:
    try:
        return parse_qsl(encoded.decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise BadMessage(
            "The address or the form is not percent-encoded UTF-8.",
            hint="Write % as %25. curl does that with --data-urlencode.",
        ) from None


def selection_in(fields: Fields) -> Query | PublishedRequest:
    """`fields` are those of `/data/RESOURCE.FORMAT`."""
    names = [name for name, _ in fields]
    if "request" in names:
        return PublishedRequest(only_value(fields, "request") or "", _request_values(fields))
    if not (sql := only_value(fields, "sql")):
        raise BadMessage(
            "The address asks for no rows.",
            hint="Add ?sql=SQL or ?request=NAME. A table is at /data/RESOURCE/TABLE.FORMAT.",
        )
    refuse_others([name for name in names if not name.startswith("param:")], ("sql", "param", AS_TEXT))
    given = [(name, text) for name, text in fields if name.startswith("param")]
    return Query(sql, [_parameter(name, text, position) for position, (name, text) in enumerate(given, 1)])


def only_value(fields: Fields, name: str) -> str | None:
    if len(values := [value for key, value in fields if key == name]) > 1:
        raise BadMessage(f"'{name}' is given {len(values)} times.")
    return values[0] if values else None


def refuse_others(names: Iterable[str], known: Sequence[str]) -> None:
    """A field that was ignored, such as `limit`, would give other rows than its writer expects."""
    for name in names:
        if name not in known:
            raise BadMessage(
                f"This address takes no field '{name[:100]}'.",
                hint=f"It takes {', '.join(known)}. In a value, write & as %26. A token goes in Authorization.",
            )


def _parameter(name: str, text: str, position: int) -> Parameter:
    if name == "param":
        return Untyped(text)
    if (kind := name.removeprefix("param:")) not in TYPES:
        raise BadMessage(f"A parameter has no type '{kind}'.", hint=nearest(kind, TYPES))
    if kind == "null":
        _check_is_empty(name, text)
        return None
    try:
        # In hex, as CSV has it. Base64 has a plus sign, which an address would turn into a space.
        return bytes.fromhex(text.removeprefix("\\x")) if kind == "binary" else PARAMETER_TYPES[kind](text)
    except (ArithmeticError, KeyError, ValueError):
        raise BadMessage(f"Parameter {position} is not valid as {kind}.") from None


def _request_values(fields: Fields) -> dict[str, str | None]:
    """`NAME:text` can give a parameter whose own name is that of a field."""
    values: dict[str, str | None] = {}
    for key, text in fields:
        if key in ("request", AS_TEXT):
            continue
        name = key.rpartition(":")[0] if key.endswith((":null", ":text")) else key
        if name in values:
            raise BadMessage(f"The parameter '{name}' is given twice.")
        if is_null := key.endswith(":null"):
            _check_is_empty(key, text)
        values[name] = None if is_null else text
    return values


def _check_is_empty(name: str, text: str) -> None:
    if text:
        raise BadMessage(f"'{name}' is NULL, and so takes no value.", hint=f"Write {name}= with nothing after it.")
