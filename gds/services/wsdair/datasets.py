"""Rows in a dataset's format, inside a reply. It is written as bytes, because they stream through it."""

from collections.abc import Iterable, Iterator

from gds import markup
from gds.builder.links import RowFormat
from gds.errors import ValueDoesNotFit, nearest
from gds.markup import Element
from gds.perform.activity import Output
from gds.rows.formats.arrow import ARROW
from gds.rows.formats.base import Format
from gds.rows.formats.csv import CSV
from gds.rows.formats.jsonl import JSON_LINES
from gds.rows.formats.parquet import PARQUET
from gds.rows.formats.webrowset import WEB_ROW_SET
from gds.services.session.response import as_element_content
from gds.services.wsdair.faults import InvalidFormat
from gds.services.wsdair.names import PREFIXES, SCHEME

_WEB_ROW_SET = "http://java.sun.com/xml/ns/jdbc"
_OFFERED: dict[RowFormat, Format] = {
    "webrowset": WEB_ROW_SET,
    "csv": CSV,
    "jsonl": JSON_LINES,
    "arrow": ARROW,
    "parquet": PARQUET,
}
# The name of the format for each URI.
FORMATS = {_WEB_ROW_SET if name == "webrowset" else f"{SCHEME}format:{name}": name for name in _OFFERED}
_DECLARATIONS = "".join(f' xmlns:{prefix}="{uri}"' for prefix, uri in PREFIXES.items())


class Dataset:
    """The dataset that a request asks for, and the writer of its reply."""

    def __init__(self, request: Element) -> None:
        self._uri = (request.findtext("{*}DatasetFormatURI") or "").strip() or _WEB_ROW_SET
        if self._uri not in FORMATS:
            raise InvalidFormat(f"There is no dataset format '{self._uri}'.", hint=nearest("", FORMATS))
        self.format_name = FORMATS[self._uri]
        self._format = _OFFERED[self.format_name]
        self.row_output = self._format.element
        self._response = markup.local_name(request).removesuffix("Request") + "Response"

    def reply(
        self, prefix: str, tag: str, rows: Iterator[bytes] | None, rest: Iterable[Element] = ()
    ) -> Iterator[bytes]:
        """`prefix` is the response's, `tag` is the dataset's, and `rest` is what follows its data."""
        yield (
            f"<{prefix}:{self._response}{_DECLARATIONS}><{tag}>"
            f"<wsdai:DatasetFormatURI>{self._uri}</wsdai:DatasetFormatURI><wsdai:DatasetData>"
        ).encode()
        if rows:
            yield from self._data(rows)
        yield b"</wsdai:DatasetData>"
        yield from map(markup.serialise, rest)
        yield f"</{tag}></{prefix}:{self._response}>".encode()

    def _data(self, rows: Iterator[bytes]) -> Iterator[bytes]:
        try:
            if self._format is WEB_ROW_SET:
                yield from _without_declaration(rows)
            else:
                yield from as_element_content(rows, Output("rows", format=self._format))
        except ValueDoesNotFit as error:
            raise ValueDoesNotFit(error.message, hint="Ask for WebRowSet, which carries every value.") from None


def _without_declaration(document: Iterator[bytes]) -> Iterator[bytes]:
    for chunk in document:
        if (end := chunk.find(b"\n")) >= 0:
            yield chunk[end + 1 :]
            break
    yield from document
