"""Finds the kind of a column that no table describes. When in doubt, it is text."""

import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import NUMBERS, TEMPORAL, Column, Kind, text_and_strays
from gds.rows.formats.reading.patterns import all_match, mismatches
from gds.rows.formats.to_arrow import temporal

_MINUS = r"[-\x{2212}]?"
_INTEGER = rf"{_MINUS}(0|[1-9]\d*)"
_GAPS = r"'\x{2019}\x{a0}\x{202f}"
# No leading zero or plus, no plain blank between thousands: those are codes and telephone numbers.
_POINT = rf"({_INTEGER}|{_MINUS}[1-9]\d{{0,2}}([,{_GAPS}]\d{{3}})+)(\.\d+)?|{_MINUS}\.\d+"
_COMMA = rf"({_INTEGER}|{_MINUS}[1-9]\d{{0,2}}([.{_GAPS}]\d{{3}})+)(,\d+)?|{_MINUS},\d+"
# An exponent has a sign or follows a fraction, since 1e5 may be a well on a plate.
_FLOAT = rf"{_POINT}|{_COMMA}|{_INTEGER}([.,]\d+)?[eE][-+]\d{{1,3}}|NaN|-?(Infinity|inf)"
_NO_CLEAR_FRACTION = _MINUS + r"(\d+|\d{1,3}((\.\d{3})*|(,\d{3})*))"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = (
    r"(\d{4}[-/.]\d\d[-/.]\d\d|\d{4}/\d\d?/\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{4}}|{_MONTH} \d\d?,? \d{{4}})"
)
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d{1,6})?)?( [AaPp][Mm])?"
# In the order of preference.
_PATTERNS = {
    Kind.BIGINT: rf"0|{_MINUS}[1-9]\d*",
    Kind.DECIMAL: f"{_POINT}|{_COMMA}",
    Kind.DOUBLE: _FLOAT,
    Kind.BOOLEAN: "(?i:true|false)|t|f",
    Kind.DATE: _DAY,
    Kind.TIME: r"\d\d:\d\d:\d\d(\.\d{1,6})?",
    Kind.TIMESTAMP: f"{_DAY}([T ]{_CLOCK})?",
    Kind.INSTANT: rf"{_DAY}[T ]{_CLOCK} ?(Z|UTC|[-+]\d\d(:?\d\d)?)",
}
# What every database holds: MariaDB's widest decimal, and its longest fraction.
_MOST_DIGITS, _LONGEST_FRACTION = 65, 30
_NUMBER_OR_DATE = "|".join(_PATTERNS[kind] for kind in (Kind.DOUBLE, Kind.TIMESTAMP, Kind.INSTANT))
_FEW, _SAMPLE = 2, 100


class Outliers:
    """A search for a value, such as a unit or `Total`, that is nearly alone among a column's numbers or dates."""

    def __init__(self) -> None:
        self._found: list[tuple[int, str]] = []
        self._rows = self._values = 0

    @property
    def has_given_up(self) -> bool:
        return len(self._found) > _FEW

    def observe(self, values: pa.Array) -> None:
        whole, _ = text_and_strays(values)
        # A column of ordinary text shows that within its first values.
        for text in (whole[:_SAMPLE], whole[_SAMPLE:]):
            if self.has_given_up or not len(text):
                return
            indexes = pc.indices_nonzero(mismatches(text, _NUMBER_OR_DATE).fill_null(False))[: _FEW + 1].to_pylist()
            self._found += [(self._rows + index, text[index].as_py()[:60]) for index in indexes]
            self._rows, self._values = self._rows + len(text), self._values + len(text) - text.null_count

    def first(self) -> tuple[int, str] | None:
        """Its row's index, and its text."""
        count = len(self._found)
        return self._found[0] if 0 < count <= _FEW and 2 * count < self._values else None


class TypeGuess:
    """The inferred type of one column. It observes the values as written, and then measures them normalized."""

    def __init__(self, name: str, kinds: tuple[Kind, ...] = tuple(_PATTERNS)) -> None:
        """`kinds` are those that text may turn out to be."""
        self._name = name
        self._kinds = list(kinds)
        self._own: set[Kind] = set()
        self._has_text = self._has_digit = self._has_fraction = self._has_two_groups = False
        self._words: set[str] = set()
        self._fits = True
        self._whole_digits, self._scale = 1, 0

    @property
    def is_text(self) -> bool:
        """Whether it is text whatever values follow."""
        return self._has_text and not self._kinds

    def observe(self, values: pa.Array) -> None:
        text, strays = text_and_strays(values)
        if strays is not None:
            self._own |= set(map(Kind, strays.drop_null().unique().to_pylist()))
            text = text.filter(strays.is_null())
        if text.null_count == len(text):
            return
        self._has_text = True
        fitting = next((kind for kind in self._kinds if all_match(text, _PATTERNS[kind])), None)
        self._kinds = [kind for kind in self._kinds if kind in _wider_kinds(fitting)]
        if fitting in NUMBERS:
            self._has_digit = self._has_digit or not all_match(text, r"\D*")
            if fitting is not Kind.BIGINT:
                self._has_fraction = self._has_fraction or not all_match(text, _NO_CLEAR_FRACTION)
                self._has_two_groups |= not all_match(text, r"[^.,]*[.,]?[^.,]*")
        elif fitting is Kind.BOOLEAN:
            self._words |= set(text.drop_null().unique().to_pylist())

    def candidate(self) -> Column:
        return Column(self._name, self._kind(), "")

    def _kind(self) -> Kind:
        kind = self._kinds[0] if self._kinds and self._has_text else Kind.TEXT
        # 192.168.100.200 is no number, and a column of f alone may be of sexes.
        is_code = self._has_two_groups and not self._has_fraction
        if (kind in NUMBERS and (is_code or not self._has_digit)) or self._words in ({"f"}, {"t"}):
            kind = Kind.TEXT
        kinds = self._own | ({kind} if self._has_text else set())
        widest = next((wide for wide in (Kind.DOUBLE, Kind.DECIMAL, Kind.TIMESTAMP) if wide in kinds), None)
        if widest and all(widest in _wider_kinds(narrow) for narrow in kinds):
            return widest
        return kinds.pop() if len(kinds) == 1 and Kind.UNDECODABLE not in kinds else Kind.TEXT

    def measure(self, kind: Kind, text: pa.Array) -> None:
        try:
            if kind is Kind.BIGINT:
                text.cast(pa.int64())
            elif kind in TEMPORAL:
                temporal(text, kind)
        except pa.ArrowInvalid:
            self._fits = False
        if kind is Kind.DECIMAL:
            self._whole_digits = max(self._whole_digits, _longest(text, r"^-|\..*"))
            self._scale = max(self._scale, _longest(text, r"^[^.]*\.?"))
            self._fits = self._whole_digits + self._scale <= _MOST_DIGITS and self._scale <= _LONGEST_FRACTION
        elif kind is Kind.DOUBLE:
            self._fits &= _longest(pc.replace_substring_regex(text, r"e.*|\D", ""), "^0+|0+$") <= 17

    def column(self) -> Column:
        kind = self._kind() if self._fits else Kind.TEXT
        if kind is Kind.DECIMAL:
            return Column(self._name, kind, "", self._whole_digits + self._scale, self._scale)
        return Column(self._name, kind, "")


def _wider_kinds(kind: Kind | None) -> tuple[Kind | None, ...]:
    """The kinds that hold every value of this one."""
    wider = {
        Kind.BIGINT: (Kind.DECIMAL, Kind.DOUBLE),
        Kind.DECIMAL: (Kind.DOUBLE,),
        Kind.DATE: (Kind.TIMESTAMP,),
    }
    return (kind, *wider.get(kind or Kind.TEXT, ()))


def _longest(text: pa.Array, without: str) -> int:
    return int(pc.max(pc.binary_length(pc.replace_substring_regex(text, without, ""))).as_py() or 0)
