"""The SQL of a request, with its parameters as values, and whether it queries, updates or calls."""

import base64
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from gds import markup
from gds.builder.values import Parameter, Untyped
from gds.container.ogsi.service import argument
from gds.errors import SqlError, nearest
from gds.markup import XSI, Element
from gds.resources.relational import Database
from gds.resources.sql.statement import Purpose
from gds.services.wsdair.faults import InvalidLanguage, InvalidParameter

LANGUAGE = "http://www.sql.org/sql-92"

# The standard fixes no URI for SQL, so any that has the word will do.
_NAMES_SQL = re.compile(r"\bsql", re.IGNORECASE)
_CALL = re.compile(r"(?>\s|--[^\n]*|/\*.*?\*/)*+(?:\{\s*(?P<returns>\?\s*=)?|call\b)", re.IGNORECASE | re.DOTALL)
_CHANGES = ("insert", "update", "delete", "merge", "replace")
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_READERS: dict[str, Callable[[str], Parameter]] = {
    "NULL": lambda _: None,
    "BIT BOOLEAN": lambda text: _TRUTHS[text.strip().lower()],
    "TINYINT SMALLINT INTEGER BIGINT": int,
    "FLOAT REAL DOUBLE": float,
    "NUMERIC DECIMAL": Decimal,
    "CHAR VARCHAR LONGVARCHAR CLOB DATALINK DATE TIME TIMESTAMP": str,
    "BINARY VARBINARY LONGVARBINARY BLOB": lambda text: base64.b64decode("".join(text.split()), validate=True),
    "DISTINCT STRUCT ARRAY REF": Untyped,
}
_TYPES = {name: reader for names, reader in _READERS.items() for name in names.split()}
_MODES = ("IN", "OUT", "INOUT")


@dataclass(frozen=True)
class SqlExpression:
    """A statement with its parameters."""

    purpose: Purpose
    sql: str
    parameters: Sequence[Parameter] = ()
    # The positions of the parameters that a call gives back, counted from 1.
    outputs: tuple[int, ...] = ()
    # Whether it is JDBC's `{? = call ...}`.
    returns: bool = False


def of_sql_request(request: Element, database: Database) -> SqlExpression:
    _check_language(node := argument(request, "SQLExpression"))
    sql = argument(node, "Expression").text or ""
    given = [_parameter(position, child) for position, child in enumerate(markup.children(node, "SQLParameter"), 1)]
    call = _CALL.match(sql)
    if returns := bool(call and call["returns"]):
        assert call
        if not given or given[0][1] != "OUT":
            raise InvalidParameter("The first SQLParameter stands for the return value, so its Mode must be OUT.")
        sql = sql[: call.start("returns")] + sql[call.end("returns") :]
    outputs = tuple(position for position, (_, mode) in enumerate(given, 1) if mode != "IN" and position > returns)
    if outputs and not call:
        raise InvalidParameter(f"SQLParameter {outputs[0]} is not IN, and only a call gives parameters back.")
    purpose = Purpose.CALL if call else _purpose_of(sql, database)
    if (wanted := database.parse(sql, purpose).parameter_count + returns) != len(given):
        raise InvalidParameter(
            f"The SQL takes {wanted} parameter(s), and {len(given)} came with it.",
            hint="Give one SQLParameter for each ? outside literals and comments. Write ?? for the character itself.",
        )
    return SqlExpression(purpose, sql, [value for value, _ in given[returns:]], outputs, returns)


def of_generic_request(request: Element) -> SqlExpression:
    """The standard leaves open what element holds the query."""
    _check_language(node := argument(request, "GenericExpression"))
    return SqlExpression(Purpose.QUERY, "".join(map(str, node.itertext())))


def _check_language(node: Element) -> None:
    if (language := node.get("Language")) and not _NAMES_SQL.search(language):
        raise InvalidLanguage(f"The language '{language}' is not SQL.", hint=f"Give {LANGUAGE}, or no Language.")


def _parameter(position: int, node: Element) -> tuple[Parameter, str]:
    """Its value and its mode."""
    type_name, mode = ((node.findtext(f"{{*}}{name}") or "").strip() for name in ("Type", "Mode"))
    for name, given, known in (("Type", type_name, _TYPES), ("Mode", mode, _MODES)):
        if given not in known:
            raise InvalidParameter(
                f"SQLParameter {position} cannot have the {name} '{given}'.", hint=nearest(given, known)
            )
    value = markup.child(node, "Value")
    if mode == "OUT" or type_name == "NULL" or (value is not None and markup.is_true(value, XSI("nil"))):
        return None, mode
    if value is None:
        raise InvalidParameter(f"SQLParameter {position} has no Value.", hint="For NULL, give the Type NULL.")
    try:
        return _TYPES[type_name](value.text or ""), mode
    except (ArithmeticError, KeyError, ValueError):
        raise InvalidParameter(
            f"The Value of SQLParameter {position} is not valid as {type_name}.",
            hint="Binary values are in base64, and NULL is a Type of its own.",
        ) from None


def _purpose_of(sql: str, database: Database) -> Purpose:
    try:
        words = [word.lower() for word in database.parse(sql, Purpose.UPDATE).words]
    except SqlError:
        return Purpose.QUERY
    if words[0] not in ("with", "select", "values", "table", "("):
        return Purpose.UPDATE
    depth = 0
    # The verb that follows the last of a WITH's tables.
    for before, word in zip(["", *words], words, strict=False):
        if depth == 0 and word in ("select", "values", "table"):
            break
        if depth == 0 and before == ")" and word in _CHANGES:
            return Purpose.UPDATE
        depth += (word == "(") - (word == ")")
    return Purpose.QUERY
