"""The types that reach DuckDB as text, but whose text does not compare as their values do."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from gds.resources.duckdb import values
from gds.rows import Column, Kind

# Text, and the types whose text sorts and compares as their values do.
_LIKE_TEXT = re.compile(
    r"""(|any|null|unknown|void|name|"char"|bpchar|n?(var)?char2?|character(\ varying)?|(tiny|medium|long|n)?text|n?clob
        |string|uuid|json|xml|bit(\ varying)?|varbit|macaddr8?)(\(\d+\))?""",
    re.IGNORECASE | re.VERBOSE,
)
# Their equal values can have different texts. MySQL's JSON is like PostgreSQL's jsonb.
_MANY_SPELLINGS = re.compile(
    r"(.*\.)?(citext|hstore|geometry|geography)|jsonb|JSON|point|line|lseg|box|path|polygon|circle|record|STRUCT\(.*"
)
# By type, the constants that its database would take for a value that is spelled another way, and the right spelling.
_MISSPELLINGS = {
    "uuid": (r"(?![0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$)\{?([0-9a-fA-F]-?){32}\}?", "in lower case, with hyphens"),
    "bpchar": (r".* ", "without blanks at its end"),
    **dict.fromkeys(("bit", "bit varying"), (r".*[^01].*", "as its digits in quotes")),
    **dict.fromkeys(("macaddr", "macaddr8"), (r"(?![0-9a-f]{2}(:[0-9a-f]{2})+$).+", "in lower case, with colons")),
}


@dataclass(frozen=True)
class TextType:
    """A type that DuckDB holds as text. An enum is ordered by its labels; of any other, the order is unknown."""

    name: str
    labels: tuple[str, ...] = ()
    # Whether two values are equal just if their texts are.
    has_equality: bool = True

    @classmethod
    def from_dict(cls, facts: dict[str, Any]) -> Self:
        return cls(**{**facts, "labels": tuple(facts["labels"])})

    @property
    def ignores_case(self) -> bool:
        return self.name.rpartition(".")[2] == "citext"

    def column(self, name: str) -> Column:
        return Column(name, Kind.TEXT, self.name, labels=self.labels)


@dataclass(frozen=True)
class ViewColumn:
    """A column that a query computes with, as `comparisons` needs to know it."""

    view: str
    name: str
    # What a message calls it.
    described: str
    # As its sources gave it.
    source: Column
    # Without one it is text, though its database may take other spellings of a constant.
    type: TextType | None
    # If so, `source` and `type` describe its elements.
    is_list: bool = False

    def placeholder(self, labels: Sequence[str]) -> str:
        """The type that marks it in a plan."""
        return values.enum_of(labels) + "[]" * self.is_list


def of(column: Column, sample: str = "") -> TextType | None:
    """None for plain text. Only a value shows that a user's own type is a composite."""
    if column.labels:
        return TextType(column.type_name, column.labels)
    # In SQLite, a type's name does not change how text compares.
    if column.kind is not Kind.TEXT or column.loose:
        return None
    if _MANY_SPELLINGS.fullmatch(column.type_name):
        return TextType(column.type_name, has_equality=False)
    if _LIKE_TEXT.fullmatch(column.type_name):
        return None
    return TextType(column.type_name, has_equality=not (sample.startswith("(") and sample.endswith(")")))


def common(types: Sequence[TextType | None]) -> TextType | None:
    """Of one column's parts. They keep an order only if all that declare one agree."""
    if not (known := [text_type for text_type in types if text_type]):
        return None
    if unlike := next((text_type for text_type in known if not text_type.has_equality), None):
        return unlike
    orders = {text_type.labels for text_type in known if text_type.labels}
    return TextType(known[0].name, orders.pop() if len(orders) == 1 else ())


def right_spelling(column: Column, constant: str) -> str | None:
    """How to write a constant that would miss the value that it stands for. None if it is well as it is."""
    pattern, right = _MISSPELLINGS.get("" if column.loose else column.type_name.lower(), (None, None))
    return right if pattern and re.fullmatch(pattern, constant, re.DOTALL) else None
