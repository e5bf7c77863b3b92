"""WebRowSet and its older form, RowSet: the document around the values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gds.rows import NUMBERS, Column, Kind, Rows
from gds.rows.batches import SmallBatch
from gds.rows.formats.base import Content, Format, WriteOptions
from gds.rows.formats.long_values import rechunk, split_long_rows
from gds.rows.formats.reading.rowset import decode, is_rowset
from gds.rows.formats.webrowset_cells import Cells, encode_text

# Only codes that the JDK reads without loss: it fails on OTHER and ARRAY, and reads FLOAT as 32 bits.
_JDBC_TYPES = {
    Kind.BOOLEAN: 16,
    Kind.SMALLINT: 5,
    Kind.INTEGER: 4,
    Kind.BIGINT: -5,
    Kind.REAL: 8,
    Kind.DOUBLE: 8,
    Kind.DECIMAL: 2,
    Kind.TEXT: 12,
    Kind.BINARY: -3,
    Kind.DATE: 91,
    Kind.TIME: 92,
    Kind.TIMESTAMP: 93,
    Kind.INSTANT: 93,
}
_NULLABILITY_UNKNOWN = 2
_FREE_TEXT = {"column-label", "column-name", "column-type-name"}


@dataclass(frozen=True)
class _Form:
    root: str
    namespace: str
    row: str
    cells: Cells
    rowset_type: str
    sync_provider: str

    def encode(self, rows: Rows, _: WriteOptions) -> Iterator[bytes]:
        yield (
            f'<?xml version="1.0" encoding="UTF-8"?>\n<{self.root}{self.namespace}>\n'
            f"{self._properties()}\n{_metadata(rows.columns)}\n<data>\n"
        ).encode()
        before, after = f"<{self.row}>", f"</{self.row}>\n"
        for batch in rows.batches:
            if isinstance(batch, SmallBatch):
                lines = (before + self.cells.of_row(rows.columns, row) + after for row in batch.rows)
                yield "".join(lines).encode()
                continue
            for part in split_long_rows(batch):
                if isinstance(part, list):
                    yield from rechunk(self.cells.in_pieces(rows.columns, part, before, after))
                else:
                    yield self.cells.lines(rows.columns, part, before, after)
        yield f"</data>\n</{self.root}>\n".encode()

    def _properties(self) -> str:
        # The JDK cannot load rows into a rowset whose concurrency says read-only (1007). It also refuses an
        # empty command, datasource or url, and the schema refuses the <null/> that the JDK writes there.
        return (
            "<properties><command> </command><concurrency>1008</concurrency><datasource> </datasource>"
            "<escape-processing>true</escape-processing><fetch-direction>1000</fetch-direction>"
            "<fetch-size>0</fetch-size><isolation-level>2</isolation-level><key-columns/><map/>"
            "<max-field-size>0</max-field-size><max-rows>0</max-rows><query-timeout>0</query-timeout>"
            f"<read-only>true</read-only><rowset-type>{self.rowset_type}</rowset-type>"
            f"<show-deleted>false</show-deleted><table-name/><url> </url>{self.sync_provider}</properties>"
        )


def _metadata(columns: Sequence[Column]) -> str:
    definitions = "".join(_definition(index, column) for index, column in enumerate(columns, 1))
    return f"<metadata><column-count>{len(columns)}</column-count>\n{definitions}</metadata>"


def _definition(index: int, column: Column) -> str:
    facts = {
        "column-index": index,
        "auto-increment": "false",
        "case-sensitive": "true" if column.kind is Kind.TEXT else "false",
        "currency": "false",
        "nullable": _NULLABILITY_UNKNOWN,
        "signed": "true" if column.kind in NUMBERS else "false",
        "searchable": "true",
        "column-display-size": 0,
        "column-label": column.name,
        "column-name": column.name,
        "schema-name": "",
        # The JDK refuses a negative scale, so its zeros count as digits.
        "column-precision": (column.precision or 0) - min(column.scale or 0, 0),
        "column-scale": max(column.scale or 0, 0),
        "table-name": "",
        "catalog-name": "",
        "column-type": _JDBC_TYPES[column.kind],
        "column-type-name": column.type_name,
    }
    written = ((tag, *(encode_text(str(value)) if tag in _FREE_TEXT else ("", value))) for tag, value in facts.items())
    elements = "".join(f"<{tag}{attributes}>{text}</{tag}>" for tag, attributes, text in written)
    return f"<column-definition>{elements}</column-definition>\n"


_CURRENT = _Form(
    root="webRowSet",
    namespace=' xmlns="http://java.sun.com/xml/ns/jdbc"',
    row="currentRow",
    cells=Cells("columnValue", empty_string="<emptyString/>"),
    rowset_type="ResultSet.TYPE_SCROLL_INSENSITIVE",
    sync_provider=(
        "<sync-provider><sync-provider-name>com.sun.rowset.providers.RIOptimisticProvider</sync-provider-name>"
        "<sync-provider-vendor/><sync-provider-version>1.0</sync-provider-version>"
        "<sync-provider-grade>2</sync-provider-grade><data-source-lock>1</data-source-lock></sync-provider>"
    ),
)
# Without the original's DOCTYPE, which would send many parsers to the network.
_BEFORE_JDK_5 = _Form("RowSet", "", "row", Cells("col", empty_string=""), "1004", "")

WEB_ROW_SET = Format(
    "webRowSetStream", "application/xml", Content.SAFE_XML, _CURRENT.encode, decode, is_rowset, takes=(SmallBatch,)
)
ROW_SET = Format(
    "rowSetStream", "application/xml", Content.SAFE_XML, _BEFORE_JDK_5.encode, decode, is_rowset, takes=(SmallBatch,)
)
