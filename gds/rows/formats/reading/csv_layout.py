"""Reads the top of a delimited file: its delimiter, and its header."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from statistics import mode
from typing import NamedTuple

from gds.errors import BadDocument, BadInput, LimitExceeded
from gds.rows import BATCH_BYTES
from gds.rows.formats.base import ReadContext
from gds.rows.formats.reading import header_row
from gds.rows.formats.reading.charsets import as_utf8
from gds.rows.formats.reading.csv_syntax import LINE_END, CsvSyntax, count_lines
from gds.rows.formats.reading.header_row import LeadingRow
from gds.rows.formats.reading.options import TargetColumns, option_hint

_DELIMITERS = (",", ";", "\t", "|")
_DECLARATION = re.compile(rb'"?sep=([\t -~])"?[,;\t]*(?:\r\n?|\n)', re.IGNORECASE)


@dataclass(frozen=True)
class CsvLayout:
    """What the top of a delimited file shows: its syntax, its header, and where its rows begin."""

    syntax: CsvSyntax
    # The header or, if there is none, the first row.
    first: LeadingRow
    has_header: bool
    # What follows the header, and the line that it starts on.
    rest: Iterator[bytes]
    line: int
    # Whether a database could have written it so.
    is_plain: bool
    quotes_all: bool


def read(chunks: Iterator[bytes], context: ReadContext) -> CsvLayout:
    chunks, has_mark = as_utf8(chunks, context)
    top = bytearray()
    while len(top) < BATCH_BYTES and (chunk := next(chunks, None)) is not None:
        top += chunk
    data, line, delimiter = bytes(top), 1, _given_delimiter(context)
    # The sample has only whole lines, and the file's last may lack its end.
    if len(data) < BATCH_BYTES and not data.endswith((b"\n", b"\r")):
        data += b"\n"
    if declared := _DECLARATION.match(data):
        data, line, delimiter = data[declared.end() :], 2, delimiter or declared[1].decode()
    if (row := header_row.named_row(context)) and row > line:
        skipped = next(islice(LINE_END.finditer(data), row - line - 1, None), None)
        data, line = data[skipped.end() if skipped else len(data) :], row
    sample = data[: max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1 if len(top) >= BATCH_BYTES else None)) + 1]
    syntax = CsvSyntax(delimiter or _found_delimiter(sample, line, context))
    if context.options.get("delimiter") == "\t":
        _check_has_tabs(sample, line, context)
    if not delimiter and _is_padded(sample, syntax.delimiter):
        syntax = CsvSyntax(syntax.delimiter, is_padded=True)
    records = list(islice(syntax.records(sample, line), header_row.ROWS_SEARCHED))
    if data.strip() and not records:
        list(syntax.blocks(iter([data]), line, context))
        raise LimitExceeded(f"The header is longer than {BATCH_BYTES >> 20} MB.")
    names = header_row.find([record for record, _ in records], context, "line")
    if any("\0" in name for name in names.filled):
        raise BadInput(
            "The header has NUL characters, so the input is binary or in another encoding.",
            hint=f"For UTF-16 with no byte-order mark, set {option_hint('charset', 'utf-16-le', 'utf-16-be')}.",
        )
    index = [record for record, _ in records].index(names)
    start, end = records[index - 1][1] if index else 0, records[index][1]
    written = sample[start:end]
    quoted = syntax.delimiter.join('"' + (name or "").replace('"', '""') + '"' for name in names.fields)
    needs_quotes = all(re.search('[",\r\n]', name) for name in names.filled)
    has_header = not header_row.is_absent(context)
    starts_at_top = (names.line if has_header else line) == 1
    return CsvLayout(
        CsvSyntax(syntax.delimiter, context.options.get("nullText"), is_padded=syntax.is_padded),
        names,
        has_header,
        chain([data[end:] if has_header else data], chunks),
        names.line + count_lines(written) if has_header else line,
        is_plain=syntax.delimiter == "," and starts_at_top and not (has_mark or written.endswith((b"\r", b"\r\n"))),
        quotes_all=written.rstrip(b"\r\n") == quoted.encode() and not needs_quotes,
    )


def _given_delimiter(context: ReadContext) -> str | None:
    given = context.options.get("delimiter")
    given = "\t" if given in ("tab", "\\t") else given
    if given is not None and (len(given) != 1 or not given.isascii() or given in '"\r\n\0'):
        raise BadDocument(
            f"The delimiter cannot be {given!r}.",
            hint=f"Give one character, as in {option_hint('delimiter', ';', 'tab')}.",
        )
    return given


def _check_has_tabs(sample: bytes, line: int, context: ReadContext) -> None:
    """The format tsv sets a tab character. A file that only has its suffix would be read as one column."""
    if _score(CsvSyntax("\t"), sample, line, context).regularity:
        return
    for other in (other for other in _DELIMITERS if other != "\t"):
        score = _score(CsvSyntax(other, is_padded=True), sample, line, context)
        # Values such as "Smith, Ann" below a heading with no comma are one column.
        if score.regularity > 0.5 and (score.splits_first_line or re.match(rb"[^\r\n]*(\n\n|\r\n\r\n)", sample)):
            raise BadInput(
                f"The fields seem to be separated by {other!r}, and not by tabs.",
                hint=f"Set {option_hint('delimiter', other)}, or {option_hint('delimiter', 'tab')} for one column.",
            )


def _found_delimiter(sample: bytes, line: int, context: ReadContext) -> str:
    """The one that gives the table's names; else the one that gives the most rows the header's number of fields."""
    scores = {
        delimiter: _score(CsvSyntax(delimiter, is_padded=True), sample, line, context) for delimiter in _DELIMITERS
    }
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]].splits_first_line and scores[best[0]].regularity:
        choices = ["tab" if delimiter == "\t" else delimiter for delimiter in best]
        raise BadInput(
            f"The fields may be separated by {' or by '.join(map(repr, choices))}.",
            hint=f"Set {option_hint('delimiter', *choices)}.",
        )
    return best[0]


class _Score(NamedTuple):
    known_names: int = 0
    regularity: float = 0
    splits_first_line: bool = False


def _score(syntax: CsvSyntax, sample: bytes, line: int, context: ReadContext) -> _Score:
    records = []
    # A long value may hold more of another delimiter than a row can have fields.
    with suppress(LimitExceeded):
        top = islice(syntax.records(sample, line), header_row.ROWS_SEARCHED)
        records = [record for record, _ in top if record.filled]
    if not records:
        return _Score()
    targets = TargetColumns(context)
    known = [header_row.matches(record, targets) for record in records]
    if any(known) or header_row.named_row(context):
        start = known.index(max(known))
        width, records = len(records[start].fields), records[start:]
    else:
        width = mode(len(record.fields) for record in reversed(records))
    share = sum(len(record.fields) == width > 1 for record in records) / len(records)
    splits = len(records[0].fields) > 1
    # One value with a semicolon in it does not make a file of one column a table under a title.
    return _Score(max(known), share if splits or (share > 0.5) else 0, splits)


def _is_padded(sample: bytes, delimiter: str) -> bool:
    """Whether the first records have a blank, or else a quote, after every delimiter."""
    gap = delimiter.encode()
    ends = [end for _, end in islice(CsvSyntax(delimiter, is_padded=True).records(sample, 1), header_row.ROWS_SEARCHED)]
    outside = re.sub(rb'"[^"]*"', b'"', sample[: max(ends, default=0)])
    lines = outside.splitlines()
    return len(lines) > 1 and gap + b" " in lines[0] and not re.search(re.escape(gap) + rb'[^ "\r\n]', outside)
