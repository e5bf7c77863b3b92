"""A kept result's rows in any format: a range of them over SOAP, or all of them as plain bytes."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import lru_cache

import pyarrow as pa

from gds import markup
from gds.container.ogsi.service import StreamedReply, argument
from gds.core.cancellation import Cancellation
from gds.core.limits.semaphore import Ticket
from gds.errors import BadMessage, CallerGone, GdsError, ValueDoesNotFit, nearest
from gds.markup import Element
from gds.rows import Column, Rows
from gds.rows.files import RowsFile
from gds.rows.formats.arrow import ARROW
from gds.rows.formats.base import Format, WriteOptions
from gds.rows.formats.parquet import PARQUET
from gds.rows.formats.to_arrow import compound_types
from gds.services.session import blocks
from gds.soap.compound import is_compound
from gds.soap.downloads import END_MARK, Download
from gds.soap.envelope import CONTENT_TYPE

# Gives the file, and raises once the result has ended.
Source = Callable[[], RowsFile]
# Waits for, and then holds, the slot of one download.
Slot = Callable[[Cancellation], AbstractContextManager[Ticket]]
_TYPED = (ARROW.element, PARQUET.element)


def describe(tag: str, column: Column) -> Element:
    facts = {
        "name": column.name,
        "nameBase64": markup.exact_form(column.name),
        "kind": column.kind,
        "sqlType": column.type_name,
        "precision": column.precision,
        "scale": column.scale,
    }
    return markup.element(tag, attributes=facts)


def page(source: Source, slot: Slot, formats: Mapping[str, Format], request: Element) -> StreamedReply:
    given = {markup.local_name(node): (node.text or "").strip() for node in request if (node.text or "").strip()}
    options = WriteOptions(given.get("asText", "false"), given.get("lossless") in ("true", "1"))
    offset, count = (blocks.whole_number(name, argument(request, name).text) for name in ("offset", "count"))
    stream = _encoded(source, slot, formats, given.get("format", "webRowSetStream"), options, offset, count)
    return replace(stream, chunks=blocks.reply("getRows", blocks.elements(stream.chunks)), media_type=CONTENT_TYPE)


def download(source: Source, slot: Slot, formats: Mapping[str, Format], name: str, lossless: bool) -> StreamedReply:
    asked = Download.named(name)
    stream = _encoded(source, slot, formats, asked.element, WriteOptions(asked.as_text, lossless), 0, None)
    return stream if asked.from_byte is None else replace(stream, chunks=_resumed(stream.chunks, asked.from_byte))


def preview(rows: Rows, formats: Mapping[str, Format]) -> StreamedReply:
    encode = formats[ARROW.element].encode
    assert encode
    return StreamedReply(encode(rows, WriteOptions(lossless=True)), ARROW.media_type, lambda: None, lambda: False)


def _resumed(chunks: Iterator[bytes], start: int) -> Iterator[bytes]:
    """The same batches always encode to the same bytes, so any format resumes with no second copy on disk."""
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
        if start < len(chunk):
            yield chunk[start:]
        start = max(start - len(chunk), 0)
    yield END_MARK + digest.digest()


def _page_columns(file: RowsFile, options: WriteOptions) -> Sequence[Column]:
    """All of a result decides the types of its pages. Lossless columns keep their declarations."""
    if not any(map(is_compound, file.columns)):
        return file.columns
    pairs = zip(file.columns, _compound_types(replace(file, starts=tuple(file.starts))), strict=True)
    return [replace(own, needs_text=found.needs_text) if options.lossless else found for own, found in pairs]


@lru_cache(64)
def _compound_types(file: RowsFile) -> Sequence[Column]:
    return compound_types(Rows(file.columns, file.batches(0, None)))


def _encoded(
    source: Source,
    slot: Slot,
    formats: Mapping[str, Format],
    element: str,
    options: WriteOptions,
    offset: int,
    count: int | None,
) -> StreamedReply:
    element = ARROW.element if options.lossless else element
    encoders = {name: row_format.encode for name, row_format in formats.items() if row_format.encode}
    if element not in encoders:
        raise BadMessage(f"There is no row format '{element}'.", hint=nearest(element, encoders))
    file, caller = source(), Cancellation()

    def check() -> None:
        caller.check()
        source()

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in file.batches(offset, count):
            check()
            yield batch

    def chunks() -> Iterator[bytes]:
        try:
            # Once the caller has gone, nothing resumes us to leave the block.
            with slot(caller) as ticket, caller.calling(ticket.release):
                columns = file.columns if count is None or element not in _TYPED else _page_columns(file, options)
                yield from encoders[element](Rows(columns, batches()), options)
        except FileNotFoundError:
            check()
            raise
        except ValueDoesNotFit as error:
            start = f"Counting from offset {offset}: " if offset else ""
            raise ValueDoesNotFit(start + error.message, hint=error.hint) from None

    def has_failed() -> bool:
        try:
            check()
        except GdsError:
            return True
        return False

    return StreamedReply(
        chunks(), formats[element].media_type, lambda: caller.cancel(CallerGone("The caller hung up.")), has_failed
    )
