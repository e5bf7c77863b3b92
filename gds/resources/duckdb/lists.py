"""SQL that splits the text of an array into a DuckDB list."""

from gds.resources.duckdb.values import literal
from gds.rows import Kind
from gds.soap.compound import DUCKDB, POSTGRESQL, UNQUOTED, ArraySyntax


def has_one_dimension(text: str, kind: Kind) -> str:
    """Whether an array has one dimension, and starts at 1."""
    pattern = "|".join(syntax.one_dimension(kind) for syntax in (POSTGRESQL, DUCKDB))
    return f"regexp_full_match({text}, {literal(pattern)})"


def elements(text: str, kind: Kind) -> str:
    """The text of each element of such an array."""
    if kind in UNQUOTED:
        parts = f"string_split(replace({text}[2:-2], ' ', ''), ',')"
        return f"list_transform(if(strlen({text}) = 2, [], {parts}), lambda part: nullif(part, 'NULL'))"
    return f"if(prefix({text}, '{{'), {_unquoted(text, kind, POSTGRESQL)}, {_unquoted(text, kind, DUCKDB)})"


def _unquoted(text: str, kind: Kind, syntax: ArraySyntax) -> str:
    inside = r"regexp_replace(part[2:-2], '\\(.)', '\1', 'gs')"
    element = f"if(prefix(part, {literal(syntax.quote)}), {inside}, nullif(part, 'NULL'))"
    return f"list_transform(regexp_extract_all({text}, {literal(syntax.element(kind))}), lambda part: {element})"
