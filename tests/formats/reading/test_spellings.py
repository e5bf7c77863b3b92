"""Numbers, dates and booleans as people write them, with and without a table to say what they are."""

import pytest

from gds.errors import BadInput
from gds.rows import Column, Kind
from gds.rows.formats.csv import CSV
from tests.formats.decoding import cells, decode, read, table, texts


def column(values, kind=None, **options):
    rows = decode(CSV, "n;v\n" + "".join(f"1;{it}\n" for it in values), kind and table(n="text", v=kind), **options)
    return rows.columns[1], [value for _, value in texts(rows)]


@pytest.mark.parametrize(
    ("kind", "written", "ours"),
    [
        ("integer", [" 7 ", "+7", "007", "7.0", "1,234,567", "１２", "−3", "-0"], "7 7 7 7 1234567 12 -3 0"),
        ("decimal", ["1.234,50", "1 234,5", "1\xa0234", ",5", "1,234"], "1234.50 1234.5 1234 0.5 1.234"),
        ("decimal", ["1,234", "12,34,567.5", "1'234.5", "4E-8", "-0.0"], "1234 1234567.5 1234.5 0.00000004 0.0"),
        ("double", ["1,5E+20", "-inf", "nan", "-0"], "1.5e+20 -Infinity NaN -0"),
        ("boolean", ["TRUE", "No", "1", " f", "WAHR"], "t f t f t"),
        ("binary", ["\\x00FF"], "\\x00ff"),
        ("date", ["03/04/2024", "31.1.2024"], "2024-04-03 2024-01-31"),
        ("date", ["03/04/2024", "1/31/2024 0:00"], "2024-03-04 2024-01-31"),
        ("date", ["2024/3/4", "20240304", "4 Mar 2024", "March 4th, 2024", "04-MAR-2024"], "2024-03-04 " * 5),
        ("date", ["01/01/2024"], "2024-01-01"),
        ("time", ["9:05", "12:30 AM", "1:02:03,50 pm"], "09:05:00 00:30:00 13:02:03.5"),
        ("timestamp", ["2024-03-04T01:02:03.100", "2024-03-04"], "2024-03-04_01:02:03.1 2024-03-04_00:00:00"),
        ("instant", ["2024-03-10T08:00+0545", "2024-03-10 02:15Z", "2024-03-10 2:15"], "2024-03-10_02:15:00+00 " * 3),
    ],
)
def test_other_spellings_become_ours(kind, written, ours):
    found, values = column(written, kind)
    assert (found.kind, found.type_name) == (kind, "")
    assert values == [it.replace("_", " ") for it in ours.split()]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        *(("decimal", it) for it in ["none", "12 kg", "1,2,3", "1.23,4", "2²", "50%", " ", "12 34"]),
        *(("date", it) for it in ["31/02/2024", "03/04/24", "45355", "2024-03-04 10:00:00", "0000-00-00"]),
        ("integer", "1.5"),
        ("integer", "1.23457e+11"),
        ("timestamp", "2024-03-04 10:00:00.123456789"),
        ("time", "13:00 pm"),
        ("boolean", "2"),
    ],
)
def test_what_would_lose_something_or_is_not_recognised_is_left_alone(kind, value):
    assert column([value], kind)[1] == [value]


@pytest.mark.parametrize(
    ("kind", "doubtful", "telling", "option", "answer", "flag", "meaning"),
    [
        ("decimal", "1,234", "0,5", "decimalMark", ",", "--decimal-mark", "1.234"),
        ("decimal", "1.234", "0,5", "decimalMark", ",", "--decimal-mark", "1234"),
        ("date", "03/04/2024", "13/04/2024", "dateOrder", "dmy", "--date-order", "2024-04-03"),
    ],
)
@pytest.mark.parametrize("has_table", [True, False])
def test_a_doubt_is_settled_by_a_far_value_or_an_option(
    kind, doubtful, telling, option, answer, flag, meaning, has_table
):
    kind = kind if has_table else None
    with pytest.raises(BadInput, match=rf"Row 2 \(line 3\), column 'v': '{doubtful}' may be") as refusal:
        column(["", doubtful], kind)
    assert option in refusal.value.hint
    assert flag in refusal.value.hint
    assert column([doubtful], kind, **{option: answer})[1] == [meaning]
    assert column([doubtful] * 150_000 + [telling, doubtful], kind)[1].count(meaning) == 150_001


def test_another_column_settles_a_doubt_unless_it_is_text():
    assert read(CSV, "a;b\n1,234;0,5\n", table(a="double", b="double")) == [("1.234", "0.5")]
    with pytest.raises(BadInput, match="may be"):
        read(CSV, "a;b\n1,234;0,5\n", table(a="double", b="text"))


@pytest.mark.parametrize("gap", [0, 100_000])
@pytest.mark.parametrize(("kind", "first", "last"), [("double", "1.5", "1,5"), ("date", "13/1/2024", "1/13/2024")])
def test_contradictory_values_are_both_named(kind, first, last, gap):
    with pytest.raises(BadInput, match=rf"Row {gap + 2} .*'{last}'.* Row 1 .*'{first}'"):
        column([first, *[""] * gap, last], kind)


def test_a_presumed_point_is_never_silently_overturned():
    with pytest.raises(BadInput, match=r"'1,5' has a decimal comma.*'1\.234'"):
        read(CSV, "a,b\n" + "1.234,x\n" * 100_000 + '"1,5",x\n', table(a="double", b="text"))


def test_a_value_that_contradicts_the_option_is_refused():
    with pytest.raises(BadInput, match='has a decimal point, but decimalMark is ","'):
        column(["1.5"], "double", decimalMark=",")


def test_a_zone_places_instants_that_have_no_offset():
    paris = {"timeZone": "Europe/Paris"}
    assert column(["2024-07-01 12:00:00"], "instant", **paris)[1] == ["2024-07-01 10:00:00+00"]
    for changing in ("2024-03-31 02:30", "2024-10-27 02:30"):
        with pytest.raises(BadInput, match="skipped or repeated"):
            column([changing], "instant", **paris)


def test_sqlite_keeps_the_iso_spelling_of_a_date():
    declared = [Column("v", Kind.TIMESTAMP, "DATETIME", loose=True)]
    assert read(CSV, "v\n2024-03-04T10:00+01:00\n4 Mar 2024\n", declared) == [
        ("2024-03-04T10:00+01:00",),
        ("2024-03-04 00:00:00",),
    ]


@pytest.mark.parametrize(
    "values",
    [
        ["007", "1"],
        ["+441234567"],
        ["1e5", "2E3"],
        ["123 456 789"],
        ["192.168.100.200"],
        ["9" * 20],
        ["0." + "1" * 40],
        ["NaN"],
        ["f"],
        ["1", "true"],
        ["2024-02-30"],
        ["20240304", "x"],
        ["2024-03-04", "2024-03-04 10:00Z"],
        ["2024-03-04 10:00:00.1234567"],
        ["\\x00ff"],
        ["1", " 2"],
        ["1,5"] * 60_000 + ["none"],
    ],
    ids=lambda values: values[-1],
)
def test_with_no_table_doubtful_columns_stay_text(values):
    assert column(values) == (Column("v", Kind.TEXT, ""), values)


@pytest.mark.parametrize(
    ("values", "kind", "size"),
    [
        (["1", "", "-9223372036854775808"], "bigint", ()),
        (["-123"] * 60_000 + ["0.250"], "decimal", (6, 3)),
        (["1.234,5", "7"], "decimal", (5, 1)),
        (["1", "1.5e-07", "NaN"], "double", ()),
        (["TRUE", "false"], "boolean", ()),
        (["t", "f"], "boolean", ()),
        (["31/01/2024"], "date", ()),
        (["10:00:00"], "time", ()),
        (["2024-03-04", "2024-03-04T10:00"], "timestamp", ()),
        (["2024-03-04T10:00+01:00"], "instant", ()),
        ([""], "text", ()),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_with_no_table_all_rows_decide_the_kind(values, kind, size):
    assert column(values)[0] == Column("v", Kind(kind), "", *size)


def test_as_text_stops_inference():
    assert column(["1,5"], asText="V") == (Column("v", Kind.TEXT, ""), ["1,5"])


def test_with_no_table_a_quoted_comma_may_be_a_list():
    with pytest.raises(BadInput, match="decimal comma, or text"):
        read(CSV, 'a,b\n1,"1,2"\n')
    assert read(CSV, 'a,b\n1,"1,2"\n', decimalMark=",") == [("1", "1.2")]


def test_a_column_of_any_kind_gets_only_numbers_inferred():
    rows = decode(CSV, "a,b,c\n1,true,31/01/2024\n", table(a=None, b=None, c=None))
    assert ([it.kind for it in rows.columns], texts(rows)) == (
        ["bigint", "text", "text"],
        [("1", "true", "31/01/2024")],
    )


@pytest.mark.parametrize(("written", "ours", "kind"), [("17", "-17", "bigint"), ("17.75", "-17.75", "decimal")])
def test_with_no_table_a_typeset_minus_is_a_minus(written, ours, kind):
    assert cells(decode(CSV, f"v\n3\n\u2212{written}\n")) == [(("3", kind),), ((ours, kind),)]


def test_with_no_table_headings_lose_their_blanks():
    assert [it.name for it in decode(CSV, "id ,Site Name\xa0\n1,a\n").columns] == ["id", "Site Name"]


def test_unnamed_row_labels_get_the_way_to_leave_them_out():
    with pytest.raises(BadInput, match=r"index=False.*row\.names=FALSE"):
        read(CSV, ",a\n0,1\n", table(a="integer"))


def test_like_columns_keep_their_own_values_and_are_named_in_a_refusal():
    kinds = table(a="decimal", b="date", c="decimal", d="date")
    data = "a;b;c;d\n1;2024-01-02;2,5;31.01.2024\n3;;4;01.02.2024\n"
    assert read(CSV, data, kinds) == [("1", "2024-01-02", "2.5", "2024-01-31"), ("3", None, "4", "2024-02-01")]
    with pytest.raises(BadInput, match=r"Row 3 \(line 4\), column 'c': '6.5' has a decimal point.*Row 1 .*column 'c'"):
        read(CSV, data + "5;;6.5;\n", kinds)
