"""Brings a column's text to our spelling, by the conventions that the file itself shows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from gds.errors import BadInput
from gds.rows import DATED, FLOATS, INTEGERS, NUMBERS, Column, Kind
from gds.rows.formats.base import ReadContext
from gds.rows.formats.from_arrow import text_of
from gds.rows.formats.reading import dates, numbers, options
from gds.rows.formats.reading.options import option_hint
from gds.rows.formats.reading.patterns import PATTERNS, all_match, mismatches
from gds.rows.formats.reading.positions import RowPositions
from gds.rows.formats.vectorized import NULL, replace_where, scalar

WHOLE = r"0|-?[1-9]\d*"
DECIMAL = r"(0|-?[1-9]\d*)(\.\d+)?|-0\.\d*[1-9]\d*"
# A bigint, or with a point a decimal, that needs no closer look.
PLAIN_NUMBER = r"0|-?[1-9]\d{0,17}|(0|-?[1-9]\d*)\.\d+|-0\.\d*[1-9]\d*"
_DAY, _CLOCK = r"\d{4,}-\d\d-\d\d", r"\d{2,}:\d\d:\d\d(\.\d*[1-9])?"
# What needs no change where the decimal mark is a point.
_CANONICAL = {
    Kind.BOOLEAN: "[tf]",
    **dict.fromkeys(INTEGERS, WHOLE),
    **dict.fromkeys(FLOATS, r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d{2,3})?"),
    Kind.DECIMAL: DECIMAL,
    Kind.BINARY: r"\\x[0-9a-f]*",
    Kind.DATE: f"{_DAY}( BC)?",
    Kind.TIME: f"-?{_CLOCK}",
    Kind.TIMESTAMP: f"{_DAY} {_CLOCK}( BC)?",
    Kind.INSTANT: rf"{_DAY} {_CLOCK}\+00( BC)?",
}
_ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d(:?\d\d)?)?)?"
# The usual spellings that are not ours, which are converted all at once.
_WITH_COMMA = DECIMAL.replace(r"\.", ",")
_MOMENT = r"[12]\d{3}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_ZONED_MOMENT = rf"{_MOMENT}(Z|[-+][01]\d(:?[0-5]\d)?)"
_MEANINGS = {".": "a decimal point", ",": "a decimal comma", "dmy": "the day first", "mdy": "the month first"}


@dataclass
class _Convention:
    """A convention that holds for a whole file."""

    option: str
    answers: Sequence[str]
    answer: str | None
    # The value that gave the answer, unless the option did.
    evidence: str | None = None
    # What to say if no answer is found, once some value needs one.
    ambiguity: str | None = None


def informative_values(kind: Kind, text: pa.Array) -> pa.Array:
    """The numbers or dates that may show a convention. A whole number cannot, nor a date that starts with its year."""
    part = pc.ascii_ltrim(text, "-") if kind in NUMBERS else pc.binary_replace_slice(text, 4, 2**31 - 1, "")
    return text.filter(pc.invert(pc.ascii_is_decimal(part)))


def _matching(text: pa.Array, pattern: str) -> pa.Array:
    return pc.if_else(mismatches(text, pattern), NULL, text)


class Normalizer:
    """A converter of one file's numbers and dates, which learns its decimal mark and date order from its values."""

    def __init__(self, context: ReadContext, positions: RowPositions, presumes_point: bool) -> None:
        """`presumes_point` is for files like our own, in which 1.234 needs no other evidence."""
        self._positions = positions
        self._presumes_point = presumes_point
        self._point_presumed: str | None = None
        self._zone = options.time_zone(context)
        self._targets = options.TargetColumns(context)
        self._mark, self._order = (
            _Convention(option, answers, options.choice(context, option, answers))
            for option, answers in (("decimalMark", numbers.MARKS), ("dateOrder", dates.ORDERS))
        )

    @property
    def has_decimal_comma(self) -> bool:
        return self._mark.answer == ","

    def is_undecided(self, kind: Kind) -> bool:
        """Whether values of this kind are still worth observing."""
        return (convention := self._convention(kind)) is not None and not convention.answer

    def observe(self, column: Column, text: pa.Array, rows_before: int) -> None:
        """Look for a value that only one convention can have written."""
        convention = self._convention(column.kind)
        if not convention or convention.answer:
            return
        for value in informative_values(column.kind, text).unique().to_pylist():
            meanings = self._meanings(column, value, text, rows_before)
            if len(meanings) == 1:
                (convention.answer,) = meanings
                convention.evidence = self._cite(column, value, text, rows_before)
                return
            if len(set(meanings.values())) < 2:
                continue
            if self._presumes_point and convention is self._mark and "." in value:
                self._point_presumed = self._point_presumed or self._cite(column, value, text, rows_before)
            elif not convention.ambiguity:
                cited = self._cite(column, value, text, rows_before)
                convention.ambiguity = (
                    f"{cited} may be {' or '.join(meanings.values())}, and no other value tells which."
                )

    def is_settled(self) -> bool:
        """Whether all that was observed can be normalized. Later values must agree with what is presumed here."""
        if self._point_presumed and not self._mark.answer:
            if self._mark.ambiguity:
                return False
            self._mark.answer, self._mark.evidence = ".", self._point_presumed
        return all(convention.answer or not convention.ambiguity for convention in (self._mark, self._order))

    def require_settled(self) -> None:
        """The whole file has been observed."""
        self.is_settled()
        for convention in (self._mark, self._order):
            if convention.ambiguity and not convention.answer:
                raise BadInput(convention.ambiguity, hint=f"Set {option_hint(convention.option, *convention.answers)}.")

    def refuse_guessed_commas(self) -> None:
        """Where commas also separate fields, and no table says that it is a number, 1,5 may be a list."""
        if self._presumes_point and self._mark.answer == "," and self._mark.evidence:
            raise BadInput(
                f"{self._mark.evidence} may be a number with a decimal comma, or text.",
                hint=f"Set {option_hint('decimalMark', ',')}, or {option_hint('asText', 'COLUMN')}.",
            )

    def normalize(self, column: Column, text: pa.Array, rows_before: int) -> pa.Array:
        """What is not recognised stays as it is."""
        if column.kind not in _CANONICAL:
            return text
        convention = self._convention(column.kind)
        answer = (convention.answer or convention.answers[0]) if convention else ""

        def normalize_value(value: str) -> str:
            if (spelled := self._normalize_value(column, value, answer, text, rows_before)) is not None:
                return spelled
            if convention and (others := self._meanings(column, value, text, rows_before)):
                raise self._contradiction(convention, next(iter(others)), self._cite(column, value, text, rows_before))
            return value

        is_odd = mismatches(text, WHOLE if answer == "," else self._canonical_pattern(column))
        if not is_odd.true_count:
            return text
        if (usual := self.all_at_once(column.kind, pc.if_else(is_odd, text, NULL), answer)) is None:
            return replace_where(text, is_odd, normalize_value)
        return pc.coalesce(usual, replace_where(text, pc.and_(is_odd, usual.is_null()), normalize_value))

    def all_at_once(self, kind: Kind, text: pa.Array, answer: str) -> pa.Array | None:
        """Numbers with a decimal comma and ISO 8601's moments in our spelling, and NULL for the other values."""
        if answer == "," and kind not in INTEGERS:
            return pc.replace_substring(_matching(text, _WITH_COMMA), ",", ".")
        if kind not in (Kind.TIMESTAMP, Kind.INSTANT):
            return None
        moments = pa.timestamp("us", "UTC" if kind is Kind.INSTANT else None)
        # The plain path takes a day that the calendar lacks.
        with suppress(pa.ArrowInvalid):
            if kind is Kind.INSTANT and (self._zone or not all_match(text, _MOMENT)):
                return text_of(_matching(text, _ZONED_MOMENT).cast(moments))
            return text_of(_matching(text, _MOMENT).cast(pa.timestamp("us")).view(moments))
        return None

    def unrecognised(self, column: Column, normalized: pa.Array) -> pa.Array:
        """Which values of a typed file are still text."""
        if column.kind is Kind.BINARY:
            return normalized.is_valid()
        return mismatches(normalized, f"{self._canonical_pattern(column)}|{PATTERNS[column.kind]}")

    def _canonical_pattern(self, column: Column) -> str:
        """SQLite keeps a date as text, so there any ISO spelling is a value of its own."""
        is_kept_as_text = column.kind in DATED and (target := self._targets.get(column.name)) and target.loose
        return _CANONICAL[column.kind] + (f"|{_ISO}" if is_kept_as_text else "")

    def _normalize_value(
        self, column: Column, value: str, answer: str, among: pa.Array, rows_before: int
    ) -> str | None:
        if column.kind in NUMBERS:
            return numbers.number(value, column.kind, answer)
        if column.kind is Kind.BOOLEAN:
            return numbers.boolean(value)
        if column.kind is Kind.BINARY:
            return value.lower() if value.startswith("\\x") else None
        try:
            return dates.temporal(value, column.kind, answer, self._zone)
        except dates.ClocksChanged:
            raise BadInput(
                f"{self._cite(column, value, among, rows_before)} is skipped or repeated when the clocks change "
                f"in {self._zone}.",
                hint="Write its offset from UTC.",
            ) from None

    def _convention(self, kind: Kind) -> _Convention | None:
        return self._mark if kind in NUMBERS else self._order if kind in DATED else None

    def _meanings(self, column: Column, value: str, among: pa.Array, rows_before: int) -> dict[str, str]:
        answers = numbers.MARKS if column.kind in NUMBERS else dates.ORDERS
        found = {answer: self._normalize_value(column, value, answer, among, rows_before) for answer in answers}
        return {answer: meaning for answer, meaning in found.items() if meaning is not None}

    def _cite(self, column: Column, value: str, among: pa.Array, rows_before: int) -> str:
        place = self._positions(rows_before + pc.index(among, scalar(value)).as_py())
        return f"{place}, column '{column.name}': {value[:60]!r}"

    def _contradiction(self, convention: _Convention, other: str, cited: str) -> BadInput:
        said = f"{cited} has {_MEANINGS[other]}, but "
        hint = f"Write all values one way, or keep a column's text with {option_hint('asText', 'COLUMN')}."
        if not convention.evidence:
            return BadInput(f'{said}{convention.option} is "{convention.answer}".', hint=hint)
        return BadInput(
            f"{said}another value has {_MEANINGS[convention.answer or '']}. {convention.evidence}.",
            hint=f"{hint} If both have {_MEANINGS[other]}, set {option_hint(convention.option, other)}.",
        )
