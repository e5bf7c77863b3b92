"""The columns of rows, as both ends of a call describe them. A client reads these without loading Arrow."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Self

from gds.errors import BadDocument, nearest

if TYPE_CHECKING:
    import pyarrow as pa

# These go in a field's `gds.type` metadata, since clients of version 0.1.0 refuse an unknown key in `gds.column`.
_DETAILS = ("labels", "element_labels", "declared_type", "nested_type", "needs_text")
# As a column's `nested_type`: its values show their type, as in a JSON file; and DuckDB has no type for them.
NESTED_JSON, NESTED_OTHER = "JSON", "OTHER"


class Kind(StrEnum):
    """The type of a value, which says how its text is spelled."""

    BOOLEAN = "boolean"
    SMALLINT = "smallint"
    INTEGER = "integer"
    BIGINT = "bigint"
    REAL = "real"
    DOUBLE = "double"
    DECIMAL = "decimal"
    TEXT = "text"
    BINARY = "binary"
    DATE = "date"
    TIME = "time"
    TIMESTAMP = "timestamp"
    INSTANT = "instant"
    # Only ever a stray: text whose bytes are not UTF-8, spelled like binary.
    UNDECODABLE = "undecodable"


INTEGERS = (Kind.SMALLINT, Kind.INTEGER, Kind.BIGINT)
FLOATS = (Kind.REAL, Kind.DOUBLE)
NUMBERS = (*INTEGERS, *FLOATS, Kind.DECIMAL)
DATED = (Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT)
TEMPORAL = (Kind.DATE, Kind.TIME, Kind.TIMESTAMP, Kind.INSTANT)


@dataclass(frozen=True)
class Column:
    """A column's name and type."""

    name: str
    kind: Kind
    # Empty where no database has named the type, as in a CSV file.
    type_name: str
    precision: int | None = None
    scale: int | None = None
    # Whether it is a variant column, in which each value may have a kind of its own.
    loose: bool = False
    # Known only of a table that is being loaded.
    refuses_null: bool = False
    # An enum's labels in their declared order, which is how its values compare. The same for an array's elements.
    labels: tuple[str, ...] = ()
    element_labels: tuple[str, ...] = ()
    # The type with its modifiers, such as `bit(8)`, where `type_name`, `precision` and `scale` do not tell it all.
    # It may come from any caller, so it is checked before it goes into SQL.
    declared_type: str = ""
    # If its text is JSON for a file's lists, structs or maps, their type in DuckDB. It is checked in the same way.
    nested_type: str = ""
    # Of arrays or intervals: whether a typed format keeps their text, because some value of the whole result needs it.
    needs_text: bool = False

    def field(self) -> "pa.Field":
        """The field of this column's text, which `from_field` turns back into the column."""
        import pyarrow as pa

        fields = vars(self).copy()
        details = {key: value for key in _DETAILS if (value := fields.pop(key))}
        description = {"gds.column": json.dumps(fields)} | ({"gds.type": json.dumps(details)} if details else {})
        return pa.field(self.name, loose_type() if self.loose else pa.string(), metadata=description)

    @classmethod
    def from_field(cls, field: "pa.Field") -> Self:
        details = dict(json.loads(field.metadata.get(b"gds.type", b"{}")))
        known = {key: details[key] for key in _DETAILS if key in details}
        return cls.from_dict(json.loads(field.metadata[b"gds.column"]) | known)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """The column whose `vars` have been through JSON."""
        lists: dict[str, Any] = {key: tuple(fields.get(key, ())) for key in ("labels", "element_labels")}
        column = cls(**{**fields, **lists, "kind": Kind(fields["kind"])})
        texts = (column.declared_type, column.nested_type, *column.labels, *column.element_labels)
        if not all(isinstance(text, str) for text in texts):
            raise TypeError("A column's type and labels must be text.")
        return column


def as_text_indexes(
    option: str,
    names: Sequence[str],
    whole: str,
    key: Callable[[str], str] = str,
    groups: Mapping[str, set[int]] | None = None,
) -> set[int]:
    """The columns that `asText` names: all, none, or a list of names, positions and words for `groups` of columns.

    Names are compared by `key`.
    """
    if option in ("true", "false"):
        return set(range(len(names) if option == "true" else 0))
    chosen: set[int] = set()
    for wanted in map(str.strip, option.split(",")):
        found = {index for index, name in enumerate(names) if key(name) == key(wanted)}
        found = found or {index for index in range(len(names)) if str(index + 1) == wanted}
        if groups and wanted in groups:
            found |= groups[wanted]
        elif not found:
            hint = nearest(wanted, names)
            raise BadDocument(f"asText names '{wanted}', which is no column of the {whole}.", hint=hint)
        chosen |= found
    return chosen


def loose_type() -> "pa.DataType":
    """The Arrow type of a loose column: each value's text and, only for a stray, the name of its own kind."""
    import pyarrow as pa

    return pa.struct([("text", pa.string()), ("stray", pa.string())])


def bytes_of(text: str) -> bytes:
    """The bytes that a binary or undecodable value spells."""
    return bytes.fromhex(text[2:])
