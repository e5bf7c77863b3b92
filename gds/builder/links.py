"""What an activity gives. Its type says which activities can take it."""

from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

XmlFormat = Literal["webrowset", "rowset"]
RowFormat = Literal["webrowset", "rowset", "csv", "jsonl", "arrow", "parquet", "xlsx"]
Format = TypeVar("Format", bound=RowFormat)
_Format_co = TypeVar("_Format_co", bound=RowFormat, covariant=True)


@dataclass(frozen=True)
class Output:
    """If nothing takes it, it is the result called `name`."""

    name: str
    document: object = field(repr=False)


class Rows(Output, Generic[_Format_co]):
    """Rows, which become bytes in their format where an activity needs those."""


class Bytes(Output):
    """Bytes or items of which the document knows no more, such as a file's."""


class Xml(Output):
    """An XML document, such as a resource set or a count of updates."""


class Packed(Output):
    """A gzip or zip file."""


# Written in the document, or taken from an activity.
Text = str | Bytes
AnyXml = Bytes | Xml | Rows[XmlFormat]
