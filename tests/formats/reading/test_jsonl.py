"""JSON Lines from anybody."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gds.errors import BadInput
from gds.rows import Column, Kind
from gds.rows.formats.jsonl import JSON_LINES
from gds.rows.formats.reading.jsonl import _Lines
from tests.formats.decoding import cells, decode, outcome, read, table, texts


def test_keys_may_be_missing_or_come_late():
    rows = decode(JSON_LINES, "\ufeff{}\r\n\r\n" + '{"a":1}\n' * 120_000 + '{"b":"x","a":2.50}')
    assert rows.columns == [Column("a", Kind.DECIMAL, "", 3, 2, True), Column("b", Kind.TEXT, "", loose=True)]
    assert texts(rows) == [(None, None), *[("1", None)] * 120_000, ("2.50", "x")]
    assert rows.place(1) == "Row 2 (line 3)"


@pytest.mark.parametrize(
    ("value", "kind", "cell"),
    [
        ("123456789012345678901234567890.10", "decimal", ("123456789012345678901234567890.10", "decimal")),
        ("1.2345678901234567890123E3", "decimal", ("1234.5678901234567890123", "decimal")),
        ("1.234", "decimal", ("1.234", "decimal")),
        ("1.5e3", "integer", ("1500", "integer")),
        ("1.5", "integer", ("1.5", "integer")),
        ("NaN", "double", ("NaN", "double")),
        ('"1,5"', "double", ("1.5", "double")),
        ('"n/a"', "double", ("n/a", "text")),
        ("1", "boolean", ("t", "boolean")),
        ("true", "text", ("true", "text")),
        ("1.50", "text", ("1.50", "text")),
        ('"2024-03-10T08:00:00+05:45"', "instant", ("2024-03-10 02:15:00+00", "instant")),
        ("20240304", "date", ("20240304", "bigint")),
        ('"\\\\x00"', "binary", ("\\x00", "text")),
        (
            '{"n": [12345678901234567890123, 1.10, "é\\n", null]}',
            "text",
            ('{"n":[12345678901234567890123,1.10,"é\\n",null]}', "text"),
        ),
    ],
)
def test_a_value_takes_its_columns_kind_or_keeps_its_own(value, kind, cell):
    assert cells(decode(JSON_LINES, f'{{"v":{value}}}', table(v=kind))) == [(cell,)]


def test_an_object_that_looks_like_binary_is_json_in_a_json_column():
    line = '{"v":{"base64":"AP8="}}'
    assert read(JSON_LINES, line) == [("\\x00ff",)]
    assert read(JSON_LINES, line, [Column("v", Kind.TEXT, "jsonb")]) == [('{"base64":"AP8="}',)]


def test_with_no_table_strings_are_text_or_dates():
    rows = decode(JSON_LINES, '{"a":"1","b":"2024-03-04","c":1}\n{"a":"2","b":null,"c":"x"}')
    assert [it.kind for it in rows.columns] == ["text", "date", "text"]
    assert texts(rows) == [("1", "2024-03-04", "1"), ("2", None, "x")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"a":1', "Expecting"),
        ('{"a":1}{"a":2}', "Extra data"),
        ('[{"a":1}]', "not an object"),
        ('{"a":1,"a":2}', "a key twice"),
        ('{"a":"\\ud800"}', "surrogate"),
        ('{"a":' + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda it: it[:20],
)
def test_a_bad_line_is_named(line, cause):
    with pytest.raises(BadInput, match=f"Line 2 .*{cause}"):
        read(JSON_LINES, '{"a":0}\n' + line)


FLAT = [
    *["null", "true", "false", "0", "-0", "-0.0", "0.00", "-0.01", "1.50", "1e3", "1E-400", "1.2345678901234567890e3"],
    *["9223372036854775807", "9223372036854775808", "-12", '""', '"NA"', '"null"', '"é\\n\\"\\\\"', '"\\ud83d\\ude00"'],
    *['"2024-01-02T03:04:05Z"', '"a,\\"b"', '"}"'],
]
OTHERS = ['"a,"', '"a, "', '"\\ud83d"', '"\\x"', '"\t"', "01", "1.", "NaN", "", " 1", "[1]", '{"a":1,"é":2}', '1,"a":2']
OTHERS += ['"', '"a', 'a"', '"a"b"', '"a\\"', '"a" ', "nul", "truee", "é", "-", "1e", "1}", '"\r"', '"a", "b"']
OTHERS += ['"\\ude00"', '"\\ud83d\\u0041"', '"\\u0000\\/"', '"\\u12"', '"a"}{"":"b"', '"a" ,  "":"b"', '"a",  "b":"c"']


def both_ways(data, expected):
    """Whether the fast path took the lines. It must agree with the plain one."""
    taken, fast = [], _Lines.all_at_once
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_Lines, "all_at_once", lambda *given: taken.append(block := fast(*given)) or block)
        quick = outcome(JSON_LINES, data, expected, nullText="NA")
        patch.setattr(_Lines, "all_at_once", lambda *_: None)
        assert outcome(JSON_LINES, data, expected, nullText="NA") == quick
    return any(taken)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(*[st.sampled_from(FLAT)] * 2), min_size=1, max_size=6),
    st.sampled_from(['{"a":%s,"é":%s}\n', '{"a": %s, "é": %s}\r\n']),
    st.sampled_from([None, table(a="decimal", é="text"), table(a=None, é="instant")]),
)
def test_the_fast_path_reads_what_the_plain_one_does(rows, line, expected):
    assert both_ways("".join(line % row for row in rows), expected)


@pytest.mark.parametrize("gap", ["", " "])
def test_the_fast_path_is_not_misled_by_other_lines(gap):
    line = f'{{"a":{gap}%s,{gap}"é":{gap}%s}}\n'
    odd = [line % pair for it in OTHERS for pair in ((it, 1), (1, it))]
    for other in [*odd, "\n", "{}\n", '{"é":1,"a":2}\n', '{"a":1,"b":2}\n', line[:-2] % (1, 22), line[1:] % (1, 2)]:
        both_ways(line % (1, 2) + other, None)
