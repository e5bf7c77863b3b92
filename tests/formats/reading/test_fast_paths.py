"""The fast paths that check, convert and type a whole column give what the plain ones do."""

import random
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gds.errors import BadInput
from gds.rows.formats.csv import CSV
from gds.rows.formats.reading import charsets, csv_syntax, inference, normalization, patterns, positions
from gds.rows.formats.reading.plain_columns import PlainColumns
from tests.formats.decoding import cells, decode, reading, table

# Each `#` is a digit, and often a zero.
FAMILIES = {
    "integer": ["#", "1##", "-1#", "-#", "##", "1#################", "9##################", "+1#"],
    "decimal": ["#.#", "-0.##", "1###.###", "1.###", "-0.0#0", "1#", "1" + "#" * 60 + ".#########", "1.#e-0#"],
    "comma": ["#,#", "-0,##", "1###,###", "1,###", "1#", "1.###,#", "0#,#"],
    "date": ["20##-01-1#", "19##-1#-2#", "2023-02-2#", "000#-01-01", "1#/0#/2024", "2024-01-01 00:00"],
    "time": ["1#:1#:3#", "2#:00:00", "00:5#:6#", "10:00:00.##", "10:00:00.#######", "1#:3#"],
    "timestamp": ["20##-01-11T1#:3#:1#", "2024-03-31 02:3#:00.##0", "2023-02-2# 2#:00:6#", "2024-01-1#T10:0#"],
    "instant": [
        *[
            "20##-01-11T1#:3#:1#.###Z",
            "2024-01-01 00:00:00+0#",
            "2024-01-01T00:00:00-0#:3#",
            "2024-01-01 00:00:00.#0+00",
        ],
        *["2024-01-01T00:00+#0#0", "9999-12-31T23:00:00-0#", "2024-03-31T02:30:00", "2024-01-01T00:00:00+01:#0"],
    ],
    "boolean": ["t", "f", "TRUE", "false"],
    "text": ["a#", "Total", "é#", " 1#", "1#\n", "192.168.1##.1##"],
    "missing": ["", "NA", "\\N", '""', '"NA"'],
}


def some_values(dice, family, count):
    """Most columns have one or two spellings, and some have an odd value."""
    spellings = dice.sample(FAMILIES[family], dice.choice([1, 1, 2, 3]))
    chosen = dice.choices(spellings, k=count)
    for other in dice.sample([*FAMILIES, "missing", "missing"], dice.choice([0, 0, 1])):
        chosen[dice.randrange(count)] = dice.choice(FAMILIES[other])
    return ["".join(dice.choice("000112359") if it == "#" else it for it in spelling) for spelling in chosen]


def some_file(dice):
    families, delimiter = dice.choices(list(FAMILIES), k=dice.randint(1, 3)), dice.choice(",;")
    count, names = dice.randint(1, 12), "abc"[: len(families)]
    rows = zip(*(some_values(dice, family, count) for family in families), strict=True)
    lines = [[f'"{it}"' if {delimiter, "\n"} & set(it) else it for it in row] for row in rows]
    text = "".join(delimiter.join(line) + "\n" for line in [["id", *names], *(["7", *line] for line in lines)])
    kinds = [{"comma": "decimal", "missing": None}.get(family, family) for family in families]
    return text, table(id="integer", **dict(zip(names, kinds, strict=True)))


def outcome(text, expected, options):
    context = reading(expected, **options)
    try:
        rows = CSV.decode(iter(text.encode().splitlines(keepends=True)), context)
        return rows.columns, cells(rows), context.notes
    except BadInput as error:
        return error.message


@contextmanager
def patched(*changes):
    with pytest.MonkeyPatch.context() as patch:
        for change in changes:
            patch.setattr(*change)
        yield


@pytest.mark.parametrize("seed", range(4))
def test_a_file_reads_the_same_with_and_without_the_fast_paths(seed):
    dice = random.Random(seed)
    for _ in range(60):
        text, columns = some_file(dice)
        options = dice.choice([{}, {}, {}, {"timeZone": "Europe/Paris"}, {"decimalMark": ","}, {"nullText": ""}])
        for expected in (None, columns):
            with patched((patterns, "_FEW_VALUES", 0)):
                fast = outcome(text, expected, options)
            with patched(
                (PlainColumns, "samples", lambda _: {}), (normalization.Normalizer, "all_at_once", lambda *_: None)
            ):
                assert outcome(text, expected, options) == fast, text


@pytest.mark.parametrize(
    ("last", "kind"), [("5", "bigint"), ("0.5", "decimal"), ("1e+5", "double"), ("05", "text"), ("9" * 19, "text")]
)
def test_the_last_value_of_a_long_file_still_decides_its_columns_type(last, kind):
    with patched((csv_syntax, "BATCH_BYTES", 4096)):
        rows = decode(CSV, "a,b\n" + f"12,{'x' * 2000}\n" * 600 + f"{last},x\n")
    assert rows.columns[0].kind == kind
    assert len(cells(rows)) == 601


def test_a_shape_passes_only_if_its_value_would():
    dice = random.Random(0)
    values = pa.array([None, *(it for _ in range(20) for family in FAMILIES for it in some_values(dice, family, 20))])[
        1:
    ]
    known = [*patterns.PATTERNS.values(), *normalization._CANONICAL.values(), *inference._PATTERNS.values()]
    for pattern in {*known, normalization.PLAIN_NUMBER, r"[^0]*", r"[0-5]\d", r"12\d", r"\D*", r"\d0\d"}:
        passes = pc.invert(patterns.doubtful_shapes(patterns.shapes(values), pattern))
        assert not pc.match_substring_regex(values.filter(passes), f"^(?:{pattern})$").false_count, pattern


def test_shapes_keep_nulls_and_zeros_at_the_edges():
    values = pa.array(["skipped", "-105.37", None, "007", "", "10:00+00"])[1:]
    assert patterns.shapes(values).to_pylist() == ["-122.21", None, "021", "", "12:20+00"]


@given(
    st.lists(st.lists(st.sampled_from([b"a", b"\n", "é".encode(), "🐸".encode(), b"\xf0\x9f", b"\x90", b"\xed\xa0"])))
)
def test_utf8_is_checked_wherever_its_chunks_end(parts):
    def checked():
        chunks = [b"text", *(data[at : at + 3] for data in map(b"".join, parts) for at in range(0, len(data), 3))]
        try:
            return b"".join(charsets.as_utf8(iter(chunks), reading())[0])
        except BadInput as error:
            return error.message

    fast = checked()
    with patched((charsets, "_passes_as_utf8", lambda *_: False)):
        assert checked() == fast


def test_lines_are_counted_across_batches():
    values = ["a\n" * 700_000, None, "", "\n", "b"]
    starts = positions.line_starts([pa.array(["\n", *values])[1:], pa.array(["\n"] * 5)], 5, 10)
    assert starts == [10, 700_012, 700_014, 700_016, 700_019, 700_021]
    assert positions.count_byte(values[0].encode(), b"\n") == 700_000
