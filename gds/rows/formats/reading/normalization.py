"""Brings a column's text to our spelling, by the conventions that the file itself shows."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from gds.errors import BadInput
from gds.rows import DATED, FLOATS, INTEGERS, NUMBERS, Column, Kind
from gds.rows.formats.base import ReadContext
from gds.rows.formats.reading import dates, numbers, options
from gds.rows.formats.reading.options import setting
from gds.rows.formats.reading.patterns import SHAPES, unlike
from gds.rows.formats.reading.positions import RowPositions
from gds.rows.formats.vectorized import mended, scalar

WHOLE = r"0|-?[1-9]\d*"
DECIMAL = r"(0|-?[1-9]\d*)(\.\d+)?|-0\.0*[1-9]\d*"
_DAY, _CLOCK = r"\d{4,}-\d\d-\d\d", r"\d{2,}:\d\d:\d\d(\.\d*[1-9])?"
# What needs no change where the decimal mark is a point.
_OURS = {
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
_MEANINGS = {".": "a decimal point", ",": "a decimal comma", "dmy": "the day first", "mdy": "the month first"}


@dataclass
class _Question:
    """A convention that holds for a whole file."""

    option: str
    answers: Sequence[str]
    answer: str | None
    # The value that gave the answer, unless the option did.
    witness: str | None = None
    # What to say if no answer is found, once some value needs one.
    doubt: str | None = None


def telling(kind: Kind, text: pa.Array) -> pa.Array:
    """The numbers or dates that may show a convention. A whole number cannot, nor a date that starts with its year."""
    part = pc.ascii_ltrim(text, "-") if kind in NUMBERS else pc.utf8_slice_codeunits(text, 0, 4)
    return text.filter(pc.invert(pc.ascii_is_decimal(part)))


class Normalizer:
    def __init__(self, reading: ReadContext, places: RowPositions, presumes_point: bool) -> None:
        """`presumes_point` is for files like our own, in which 1.234 needs no other evidence."""
        self._places = places
        self._presumes_point = presumes_point
        self._point_presumed: str | None = None
        self._zone = options.time_zone(reading)
        self._targets = options.TargetColumns(reading)
        self._mark, self._order = (
            _Question(option, answers, options.choice(reading, option, answers))
            for option, answers in (("decimalMark", numbers.MARKS), ("dateOrder", dates.ORDERS))
        )

    def is_open(self, kind: Kind) -> bool:
        """Whether values of this kind are still worth observing."""
        return (question := self._question(kind)) is not None and not question.answer

    def observe(self, column: Column, text: pa.Array, rows_before: int) -> None:
        """Look for a value that only one convention can have written."""
        question = self._question(column.kind)
        if not question or question.answer:
            return
        for value in telling(column.kind, text).unique().to_pylist():
            meanings = self._meanings(column, value, text, rows_before)
            if len(meanings) == 1:
                (question.answer,) = meanings
                question.witness = self._cite(column, value, text, rows_before)
                return
            if len(set(meanings.values())) < 2:
                continue
            if self._presumes_point and question is self._mark and "." in value:
                self._point_presumed = self._point_presumed or self._cite(column, value, text, rows_before)
            elif not question.doubt:
                cited = self._cite(column, value, text, rows_before)
                question.doubt = f"{cited} may be {' or '.join(meanings.values())}, and no other value tells which."

    def is_settled(self) -> bool:
        """Whether all that was observed can be respelled. Later values must agree with what is presumed here."""
        if self._point_presumed and not self._mark.answer:
            if self._mark.doubt:
                return False
            self._mark.answer, self._mark.witness = ".", self._point_presumed
        return all(it.answer or not it.doubt for it in (self._mark, self._order))

    def insist(self) -> None:
        """The whole file has been observed."""
        self.is_settled()
        for question in (self._mark, self._order):
            if question.doubt and not question.answer:
                raise BadInput(question.doubt, hint=f"Set {setting(question.option, *question.answers)}.")

    def refuse_guessed_commas(self) -> None:
        """Where commas also separate fields, and no table says that it is a number, 1,5 may be a list."""
        if self._presumes_point and self._mark.answer == "," and self._mark.witness:
            raise BadInput(
                f"{self._mark.witness} may be a number with a decimal comma, or text.",
                hint=f"Set {setting('decimalMark', ',')}, or {setting('asText', 'COLUMN')}.",
            )

    def respelled(self, column: Column, text: pa.Array, rows_before: int) -> pa.Array:
        """What is not recognised stays as it is."""
        if column.kind not in _OURS:
            return text
        question = self._question(column.kind)
        answer = (question.answer or question.answers[0]) if question else ""

        def mend(value: str) -> str:
            if (spelled := self._one(column, value, answer, text, rows_before)) is not None:
                return spelled
            if question and (others := self._meanings(column, value, text, rows_before)):
                raise self._contradiction(question, next(iter(others)), self._cite(column, value, text, rows_before))
            return value

        return mended(text, unlike(text, WHOLE if answer == "," else self._ours(column)), mend)

    def unrecognised(self, column: Column, respelled: pa.Array) -> pa.Array:
        """Which values of a typed file are still text."""
        if column.kind is Kind.BINARY:
            return respelled.is_valid()
        return unlike(respelled, f"{self._ours(column)}|{SHAPES[column.kind]}")

    def _ours(self, column: Column) -> str:
        """SQLite keeps a date as text, so there any ISO spelling is a value of its own."""
        is_kept_as_text = column.kind in DATED and (target := self._targets.get(column.name)) and target.loose
        return _OURS[column.kind] + (f"|{_ISO}" if is_kept_as_text else "")

    def _one(self, column: Column, value: str, answer: str, among: pa.Array, rows_before: int) -> str | None:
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

    def _question(self, kind: Kind) -> _Question | None:
        return self._mark if kind in NUMBERS else self._order if kind in DATED else None

    def _meanings(self, column: Column, value: str, among: pa.Array, rows_before: int) -> dict[str, str]:
        answers = numbers.MARKS if column.kind in NUMBERS else dates.ORDERS
        found = {answer: self._one(column, value, answer, among, rows_before) for answer in answers}
        return {answer: meaning for answer, meaning in found.items() if meaning is not None}

    def _cite(self, column: Column, value: str, among: pa.Array, rows_before: int) -> str:
        place = self._places(rows_before + pc.index(among, scalar(value)).as_py())
        return f"{place}, column '{column.name}': {value[:60]!r}"

    def _contradiction(self, question: _Question, other: str, cited: str) -> BadInput:
        said = f"{cited} has {_MEANINGS[other]}, but "
        hint = f"Write all values one way, or keep a column's text with {setting('asText', 'COLUMN')}."
        if not question.witness:
            return BadInput(f'{said}{question.option} is "{question.answer}".', hint=hint)
        return BadInput(
            f"{said}another value has {_MEANINGS[question.answer or '']}. {question.witness}.",
            hint=f"{hint} If both have {_MEANINGS[other]}, set {setting(question.option, other)}.",
        )
