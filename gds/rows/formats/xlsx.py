"""Excel's workbooks, written as one sheet while the rows arrive. The libraries give no byte before the last row."""

import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, product
from string import ascii_uppercase

from gds.errors import ValueDoesNotFit
from gds.rows import Column, Kind, Rows, each_value
from gds.rows.formats import xlsx_cells
from gds.rows.formats.base import Content, Format, ReadContext, WriteOptions
from gds.rows.formats.write_buffer import WriteBuffer
from gds.rows.formats.xlsx_cells import APPLICATION, MOST_CHARACTERS, PROPERTIES_PART

MOST_ROWS, MOST_COLUMNS = 1 << 20, 1 << 14
# Beyond 2 GiB a part needs ZIP64, which must be chosen before its size is known, and which some programs cannot open.
MOST_BYTES = 2_000_000_000

_OTHER_FORMAT = "Select less, or use another format, such as csv or parquet."
_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN, _RELATIONS = f"{_SCHEMAS}/spreadsheetml/2006/main", f"{_SCHEMAS}/officeDocument/2006/relationships"
_MEDIA = "application/vnd.openxmlformats-officedocument.spreadsheetml"
_DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_SHEET = "worksheets/sheet1.xml"
# A number or date that is wider than its column shows as ####.
_NARROWEST, _WIDEST = 18, 50
_WIDTHS = {Kind.TIMESTAMP: 24, Kind.INSTANT: 30}


def _relations(**targets: str) -> str:
    each = (
        f'<Relationship Id="{kind}" Type="{_RELATIONS}/{kind}" Target="{target}"/>' for kind, target in targets.items()
    )
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{"".join(each)}</Relationships>'


_PARTS = {
    "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
    '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
    '<Default Extension="xml" ContentType="application/xml"/>'
    f'<Override PartName="/{PROPERTIES_PART}" '
    'ContentType="application/vnd.openxmlformats-officedocument.extended-properties+xml"/>'
    f'<Override PartName="/xl/workbook.xml" ContentType="{_MEDIA}.sheet.main+xml"/>'
    f'<Override PartName="/xl/styles.xml" ContentType="{_MEDIA}.styles+xml"/>'
    f'<Override PartName="/xl/{_SHEET}" ContentType="{_MEDIA}.worksheet+xml"/></Types>',
    "_rels/.rels": _relations(**{"officeDocument": "xl/workbook.xml", "extended-properties": PROPERTIES_PART}),
    PROPERTIES_PART: f'<Properties xmlns="{_SCHEMAS}/officeDocument/2006/extended-properties">'
    f"{APPLICATION}</Properties>",
    "xl/workbook.xml": f'<workbook xmlns="{_MAIN}" xmlns:r="{_RELATIONS}"><bookViews><workbookView/></bookViews>'
    '<sheets><sheet name="Result" sheetId="1" r:id="worksheet"/></sheets></workbook>',
    "xl/_rels/workbook.xml.rels": _relations(worksheet=_SHEET, styles="styles.xml"),
    "xl/styles.xml": f'<styleSheet xmlns="{_MAIN}">{xlsx_cells.STYLES}</styleSheet>',
}


def encode(rows: Rows, options: WriteOptions) -> Iterator[bytes]:
    if len(rows.columns) > MOST_COLUMNS:
        raise ValueDoesNotFit(
            f"Column {MOST_COLUMNS + 1}, '{rows.columns[MOST_COLUMNS].name}': a sheet has only {MOST_COLUMNS} columns.",
            hint=_OTHER_FORMAT,
        )
    sheet, buffer = _Sheet(rows.columns, options), WriteBuffer()
    parts = {name: [(_DECLARATION + text).encode()] for name, text in _PARTS.items()}
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, chunks in [*parts.items(), (f"xl/{_SHEET}", sheet.chunks(rows))]:
            # Opened by name, a part has no date, so a download that resumes gets the same bytes.
            with archive.open(name, "w") as part:
                for chunk in chunks:
                    part.write(chunk)
                    yield from filter(None, [buffer.take()])
    yield buffer.take()


class _Sheet:
    def __init__(self, columns: Sequence[Column], options: WriteOptions) -> None:
        self._columns = columns
        as_text = options.text_columns(columns)
        letters = chain.from_iterable(product(ascii_uppercase, repeat=count) for count in (1, 2, 3))
        self._layout = [("".join(name), index in as_text) for index, name in enumerate(islice(letters, len(columns)))]
        self._rows = self._bytes = 0

    def chunks(self, rows: Rows) -> Iterator[bytes]:
        widths = "".join(
            f'<col min="{position}" max="{position}" width="{_width(column)}" customWidth="1"/>'
            for position, column in enumerate(self._columns, 1)
        )
        yield (
            f'{_DECLARATION}<worksheet xmlns="{_MAIN}"><sheetViews><sheetView workbookViewId="0">'
            '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/></sheetView></sheetViews>'
            f"{widths and f'<cols>{widths}</cols>'}<sheetData>"
        ).encode()
        yield self._row((column.name, Kind.TEXT) for column in self._columns)
        for batch in rows.batches:
            yield b"".join(map(self._row, zip(*map(each_value, self._columns, batch.columns), strict=True)))
        yield b"</sheetData></worksheet>"

    def _row(self, values: Iterable[tuple[str | None, Kind]]) -> bytes:
        self._rows += 1
        if self._rows > MOST_ROWS:
            raise self._refusal(f": a sheet has only {MOST_ROWS - 1} rows below its header.")
        cells = []
        for (text, kind), column, (letters, as_text) in zip(values, self._columns, self._layout, strict=True):
            if text is None:
                continue
            if 2 * len(text) > MOST_CHARACTERS and (length := xlsx_cells.length(text)) > MOST_CHARACTERS:
                raise self._refusal(
                    f", column '{column.name[:60]}': it has {length} characters, and a cell holds {MOST_CHARACTERS}."
                )
            cells.append(xlsx_cells.cell(f"{letters}{self._rows}", text, Kind.TEXT if as_text else kind, column))
        row = f'<row r="{self._rows}">{"".join(cells)}</row>'.encode()
        self._bytes += len(row)
        if self._bytes > MOST_BYTES:
            raise self._refusal(f": the sheet would unpack to more than {MOST_BYTES} bytes.")
        return row

    def _refusal(self, rest: str) -> ValueDoesNotFit:
        return ValueDoesNotFit((f"Row {self._rows - 1}" if self._rows > 1 else "The header") + rest, hint=_OTHER_FORMAT)


def _width(column: Column) -> int:
    return min(max(_WIDTHS.get(column.kind, _NARROWEST), len(column.name) + 2, (column.scale or 0) + 8), _WIDEST)


def decode(chunks: Iterator[bytes], context: ReadContext) -> Rows:
    from gds.rows.formats.reading import xlsx

    return xlsx.decode(chunks, context)


XLSX = Format("xlsxStream", f"{_MEDIA}.sheet", Content.BINARY, encode, decode)
