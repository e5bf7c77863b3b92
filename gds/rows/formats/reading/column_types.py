"""Gives each column of a file a kind, the table's or an inferred one, and its values that kind's spelling."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from gds.errors import BadDocument, BadInput, nearest
from gds.rows import DATED, FLOATS, INTEGERS, NUMBERS, TEMPORAL, Column, Kind, folded, loose, schema_of, text_and_strays
from gds.rows.batches import ColumnGroups, stacked
from gds.rows.formats.base import ReadContext
from gds.rows.formats.reading import numbers
from gds.rows.formats.reading.batches import Block, Items, SpilledBlocks, check_width
from gds.rows.formats.reading.inference import Outliers, TypeGuess
from gds.rows.formats.reading.normalization import DECIMAL, WHOLE, Normalizer, telling
from gds.rows.formats.reading.null_words import MissingValues
from gds.rows.formats.reading.options import TargetColumns
from gds.rows.formats.reading.patterns import are_all, unlike
from gds.rows.formats.reading.positions import RowPositions
from gds.rows.formats.vectorized import mended, scalar

_NULL = pa.scalar(None, pa.string())
_PLAIN_NUMBERS = (Kind.BIGINT, Kind.DECIMAL, Kind.DOUBLE)
# Other text cannot keep its spelling as any kind. That includes booleans, which each format spells in its own way.
_MAY_KEEP_SPELLING = r"-?\d+(\.\d+)?([eE][-+]?\d+)?|NaN|-?Infinity|(\d{4}-\d\d-\d\d|\d\d:\d\d).*|"


@dataclass(frozen=True)
class RawTable:
    """A file's values as it has them."""

    names: Sequence[str]
    blocks: Iterable[Block]
    places: RowPositions
    # Whether its columns are loose, with the kind of each value that is not text.
    has_types: bool = False
    presumes_point: bool = True
    # Whether it writes a missing number or date as empty text.
    quotes_nulls: bool = False
    # Whether a word such as NA can stand for NULL in the column of an index.
    marks_missing: Callable[[int], bool] = lambda _: False


def with_kinds(table: RawTable, reading: ReadContext) -> Items:
    check_width(len(table.names))
    if "nullText" in reading.options or reading.keeps_spellings:
        table = replace(table, marks_missing=lambda _: False)
    spelling = Normalizer(reading, table.places, table.presumes_point)
    columns, guesses = _known(table, reading)
    with ExitStack() as files:
        blocks = table.blocks

        def hold() -> SpilledBlocks:
            return SpilledBlocks(files.enter_context(reading.spool.file()), reading.cancellation)

        if guesses:
            if not isinstance(blocks, SpilledBlocks):
                blocks = hold()
                blocks.add(table.blocks)
            _infer(replace(table, blocks=blocks), columns, guesses, spelling, reading)
        columns = [replace(column, loose=table.has_types) for column in columns]
        yield columns
        schema, respelling = schema_of(columns), _Respelling(columns, TargetColumns(reading), spelling)
        missing = MissingValues(table.marks_missing)
        observed = _observed(replace(table, blocks=blocks), columns, spelling, missing)

        def settled() -> Iterator[Block]:
            for block in observed:
                if spelling.is_settled():
                    yield block
                    continue
                waiting = hold()
                for later in chain([block], observed):
                    waiting.add([later])
                    if spelling.is_settled():
                        break
                spelling.insist()
                yield from waiting

        for block in settled():
            yield pa.RecordBatch.from_arrays(respelling.block(block), schema=schema)
        reading.notes.extend(missing.notes(columns))


class _Respelling:
    def __init__(self, columns: Sequence[Column], targets: TargetColumns, spelling: Normalizer) -> None:
        self._columns, self._spelling, self._done = columns, spelling, 0
        found = [targets.get(column.name) for column in columns]
        self._ways = [_as_they_are if it and not it.type_name else _as_kind for it in found]
        self._stacks = ColumnGroups(
            zip((it.kind for it in columns), self._ways, (it and it.loose for it in found), strict=True)
        )

    def block(self, block: Block) -> Block:
        try:
            arrays = self._stacks.map(self._column, block)
        except BadInput:
            # Only a column by itself tells where the value is.
            arrays = [self._column(*each) for each in enumerate(block)]
        self._done += len(block[0])
        return arrays

    def _column(self, index: int, values: pa.Array) -> pa.Array:
        return self._ways[index](self._columns[index], values, self._spelling, self._done)


def _known(table: RawTable, reading: ReadContext) -> tuple[list[Column], dict[int, TypeGuess]]:
    """The columns, and a guess for each that is not yet known."""
    targets, as_text = (
        TargetColumns(reading),
        _text_columns(table.names, reading.options.get("asText", "false").strip()),
    )
    as_text |= {index for index, name in enumerate(table.names) if folded(name) in reading.texts}
    columns, guesses = [], {}
    for index, name in enumerate(table.names):
        target = targets.get(name)
        columns.append(Column(name, target.kind if target and index not in as_text else Kind.TEXT, ""))
        if index in as_text or (target and target.type_name):
            continue
        if target:
            guesses[index] = TypeGuess(name, () if table.has_types else _PLAIN_NUMBERS)
        elif reading.expected is None:
            guesses[index] = TypeGuess(name, TEMPORAL) if table.has_types else TypeGuess(name)
    return columns, guesses


def _text_columns(names: Sequence[str], option: str) -> set[int]:
    if option in ("true", "false"):
        return set(range(len(names) if option == "true" else 0))
    chosen: set[int] = set()
    for wanted in option.split(","):
        found = {index for index, name in enumerate(names) if folded(name) == folded(wanted)}
        found = found or {index for index in range(len(names)) if str(index + 1) == wanted.strip()}
        if not found:
            raise BadDocument(f"asText names '{wanted}', which is no column of the input.", hint=nearest(wanted, names))
        chosen |= found
    return chosen


def _infer(
    table: RawTable, columns: list[Column], guesses: dict[int, TypeGuess], spelling: Normalizer, reading: ReadContext
) -> None:
    missing, keeps_spellings = MissingValues(table.marks_missing), reading.keeps_spellings
    for block in table.blocks:
        if keeps_spellings:
            # What stays text need not tell its order of day and month, or its decimal mark.
            guesses = {at: it for at, it in guesses.items() if are_all(_only_text(block[at]), _MAY_KEEP_SPELLING)}
        for index, guess in guesses.items():
            guess.see(missing.in_column(index, _without_blanks(block[index]) if table.quotes_nulls else block[index]))
    for index, guess in guesses.items():
        columns[index] = guess.seeming()
    outliers = {index: Outliers() for index in guesses if columns[index].kind is Kind.TEXT}
    for block in _observed(table, columns, spelling, missing):
        for index, finder in outliers.items():
            finder.see(missing.in_column(index, block[index]))
    for index, finder in outliers.items():
        if found := finder.first():
            place, name = table.places(found[0]), columns[index].name
            reading.notes.append(f"{place} has {found[1]!r} among numbers or dates, so column '{name}' is text.")
    spelling.insist()
    if any(columns[index].kind in NUMBERS for index in guesses):
        spelling.refuse_guessed_commas()
    done, respelled = 0, set()
    for block in _observed(table, columns, spelling, missing):
        for index, guess in guesses.items():
            text, _ = text_and_strays(_as_kind(columns[index], block[index], spelling, done))
            guess.measure(columns[index].kind, text)
            if keeps_spellings and pc.not_equal(_only_text(block[index]), text).true_count:
                respelled.add(index)
        done += len(block[0])
    for index, guess in guesses.items():
        columns[index] = replace(columns[index], kind=Kind.TEXT) if index in respelled else guess.column()


def _observed(
    table: RawTable, columns: Sequence[Column], spelling: Normalizer, missing: MissingValues
) -> Iterator[Block]:
    done, stacks = 0, ColumnGroups(column.kind for column in columns)
    for block in table.blocks:
        if table.quotes_nulls:
            block = stacks.map(lambda at, it: it if columns[at].kind is Kind.TEXT else _without_blanks(it), block)
        block = missing.as_nulls(block, columns)
        worth_a_look = []
        for group in stacks.groups:
            kind = columns[group[0]].kind
            if spelling.is_open(kind) and len(telling(kind, _only_text(stacked(block, group)))):
                worth_a_look += group
        for index in sorted(worth_a_look):
            spelling.observe(columns[index], _only_text(block[index]), done)
        yield block
        done += len(block[0])


def _without_blanks(text: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(text, scalar("")), _NULL, text)


def _only_text(values: pa.Array) -> pa.Array:
    text, own = text_and_strays(values)
    return text if own is None else pc.if_else(own.is_null(), text, _NULL)


def _as_kind(column: Column, values: pa.Array, spelling: Normalizer, rows_before: int) -> pa.Array:
    """A value that cannot be of the column's kind keeps its own."""
    if values.type == pa.string():
        return spelling.respelled(column, values, rows_before)
    text, own = values.field("text"), values.field("stray")
    written = _only_text(values)
    result, strays = written, own
    if column.kind is not Kind.TEXT:
        # Bytes have a type of their own here, so text that looks like them is text.
        result = written if column.kind is Kind.BINARY else spelling.respelled(column, written, rows_before)
        strays = pc.if_else(spelling.unrecognised(column, result).fill_null(False), scalar(Kind.TEXT), own)
    for kind in map(Kind, own.drop_null().unique().to_pylist()):
        is_it = pc.equal(own, scalar(kind)).fill_null(False)
        these = pc.if_else(is_it, text, _NULL)
        if (converted := _converted(these, kind, column, spelling, rows_before)) is not None:
            these, strays = converted, pc.if_else(is_it, _NULL, strays)
        result = pc.if_else(is_it, these, result)
    return loose(result, strays)


def _converted(text: pa.Array, kind: Kind, column: Column, spelling: Normalizer, rows_before: int) -> pa.Array | None:
    if kind is column.kind or (kind in NUMBERS and column.kind in (*FLOATS, Kind.TEXT)):
        return text
    if kind in NUMBERS and column.kind in (*INTEGERS, Kind.DECIMAL):
        is_odd = unlike(text, DECIMAL if column.kind is Kind.DECIMAL else WHOLE)
        return mended(text, is_odd, lambda it: _exactly(it, column.kind))
    if column.kind is Kind.TEXT and kind not in (Kind.BINARY, Kind.UNDECODABLE):
        return mended(text, text.is_valid(), {"t": "true", "f": "false"}.get) if kind is Kind.BOOLEAN else text
    if (kind in DATED and column.kind in DATED) or (kind, column.kind) == (Kind.BIGINT, Kind.BOOLEAN):
        return spelling.respelled(column, text, rows_before)
    return None


def _exactly(number: str, kind: Kind) -> str:
    """A typed number has lost no digits to its exponent."""
    return numbers.number(numbers.number(number, Kind.DECIMAL, ".") or number, kind, ".") or number


def _as_they_are(column: Column, values: pa.Array, spelling: Normalizer, rows_before: int) -> pa.Array:
    """For a column that takes any kind, in which each value keeps its own. Fractions there are doubles."""
    if values.type == pa.string():
        return spelling.respelled(column, values, rows_before)
    text, kinds = values.field("text"), values.field("stray").fill_null(Kind.TEXT.value)
    is_decimal = pc.equal(kinds, scalar(Kind.DECIMAL))
    exact = mended(text, is_decimal, lambda it: Kind.DOUBLE if "." in it and numbers.is_double(it) else Kind.DECIMAL)
    kinds = pc.if_else(is_decimal, exact, kinds)
    is_stray = pc.and_(pc.not_equal(kinds, scalar(column.kind)), text.is_valid())
    return loose(text, pc.if_else(is_stray, kinds, _NULL))
