"""A shadow column keeps a column as its sources gave it: as text, with each value's kind if those can differ."""

from collections.abc import Sequence
from dataclasses import replace

from gds.resources.duckdb import text_types, values
from gds.rows import INTEGERS, Column, Kind
from gds.soap.columns import NESTED_JSON, NESTED_OTHER
from gds.soap.compound import element_of


def column_of(columns: Sequence[Column]) -> Column:
    """The column that describes the values of all these, one from each file."""
    kinds = {other.kind for other in columns}
    widest = next((kind for kind in (Kind.DECIMAL, *reversed(INTEGERS)) if kind in kinds), None)
    if widest and kinds <= {Kind.DECIMAL, *INTEGERS}:
        column, loose = next(other for other in columns if other.kind is widest), False
    else:
        column, loose = columns[0], len(kinds) > 1
    if any(
        (other.kind, other.precision, other.scale) != (column.kind, column.precision, column.scale) for other in columns
    ):
        column = replace(column, precision=None, scale=None)
    if text_type := text_types.common(list(map(text_types.of, columns))):
        column = replace(column, type_name=text_type.name, labels=text_type.labels)
    if element_of(column) and len(set(map(element_of, columns))) > 1:
        # So that no reader takes one file's elements for another's type.
        column = replace(column, declared_type="anyarray", element_labels=())
    if len(nested_types := {other.nested_type for other in columns}) > 1:
        column = replace(column, nested_type=NESTED_JSON if nested_types == {"", NESTED_JSON} else NESTED_OTHER)
    return replace(column, loose=loose or any(other.loose for other in columns))


def value(shadow: Column, column: Column, batch_column: str) -> str:
    """The SQL for the shadow column, from one file's column."""
    text = values.text_of(column, batch_column)
    if not shadow.loose:
        return text
    # The formats know a stray integer only by SQLite's kind for it.
    own = Kind.BIGINT if column.kind in INTEGERS and column.kind is not shadow.kind else column.kind
    kind = f"coalesce({batch_column}.stray, '{own}')" if column.loose else f"'{own}'"
    return f"{{'text': {text}, 'stray': if({text} is null, null, nullif({kind}, '{shadow.kind}'))}}"
