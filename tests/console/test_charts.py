"""Charts of a result. What is drawn is read back from the SVG, and compared with the rows."""

import random
import re
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from gds.rows import Column, Kind, Rows
from gds_registry.console.chart import axes, drawing
from gds_registry.console.chart.choice import ChartKind, Choice
from gds_registry.console.chart.values import Scale
from tests.console.browsing import ENDLESS, Visitor
from tests.console.conftest import MARKUP


@pytest.fixture(scope="module")
def chart(start_module_site, sample, postgres):
    resources = {"lite": sample, "pg": {"url": postgres.url(postgres.create_database())}}
    guest = Visitor(start_module_site(resources=resources).url)
    return lambda sql, resource="lite", **choice: guest.get(guest.query(resource, sql).url, view="chart", **choice)


def chosen(page):
    form = dict(page.root.xpath("//form[@aria-label='Chart']")[0].form_values())
    return form["kind"], form["x"], [name for name in form if name.startswith("y")]


def strokes(page):
    """The first series' points in the units of its axes, as a list for each unbroken line."""
    ys, xs = ([float(it.replace(",", "")) for it in page.texts(path)] for path in ("//*[@class='y']/span", "//text"))

    def point(x, y):
        return round(xs[0] + (xs[-1] - xs[0]) * float(x) / 1e3, 1), round(ys[-1] - (ys[-1] - ys[0]) * float(y) / 1e3, 1)

    (path,) = page.root.xpath("//path[contains(@class, 's1')]/@d")
    return [[point(*it) for it in re.findall(r"([\d.]+) ([\d.]+)", stroke)] for stroke in path.split("M")[1:]]


def bars(page):
    rows = page.root.xpath("//table[@class='bars']//tr")
    return [(it[0].text_content(), it[2].text_content(), it.xpath(".//rect/@x | .//rect/@width")) for it in rows]


def notice(page):
    return " ".join(page.texts("//*[@role='status']/p"))


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select id, name, len from chromosome", ("bars", "1", ["y2"])),
        ("select date('2020-01-01', id || ' days') day, len from chromFrag order by id", ("line", "0", ["y1"])),
        ("select len, len % 7 from chromFrag", ("scatter", "0", ["y1"])),
        ("select id, len from chromFrag", ("histogram", "1", ["y1"])),
        ("select motif from chromFrag", ("histogram", "0", [])),
        ("select null", ("histogram", "0", [])),
    ],
)
def test_the_first_chart_suits_the_columns(chart, sql, expected):
    page = chart(sql)
    assert (chosen(page), page.problem) == (expected, "")
    assert page.press("Draw").texts("//figure") == page.texts("//figure")


def test_a_line_has_a_gap_at_each_value_that_is_no_number_and_says_so(chart):
    rows = "(3, 'NaN'::float8), (1, 10), (2, -20), (4, 5), (5, null), (6, 'Infinity'), (7, 0), (8, 30), (null, 99)"
    page = chart(f"select * from (values {rows}) t (x, y)", "pg", kind="line", x=0, y1="on")
    assert strokes(page) == [[(1, 10), (2, -20)], [(4, 5)], [(7, 0), (8, 30)]]
    assert re.sub("[^ -~]", "", notice(page)) == (
        "x is NULL in 1 row. Such a row is left out. "
        "y is NULL in 1 row, NaN in 1 row and infinite or too large in 1 row. The line has a gap there."
    )
    assert "in the order of x" in page.text
    assert "Every row" not in page.text


def test_bars_start_at_zero_and_show_exact_values(chart):
    text = MARKUP.replace("'", "''")
    page = chart(f"values ('{text}', 30), (null, -10), ('c', null), ('d', 0)")
    assert bars(page) == [
        (MARKUP, "30", ["25.0%", "75.0%"]),
        ("NULL", "-10", ["0.0%", "25.0%"]),
        ("c", "NULL", []),
        ("d", "0", []),
    ]
    assert "is NULL in 1 row. Such a row has no bar." in notice(page)
    assert len(page.root.xpath("//script | //img")) == 2


def test_a_chart_of_part_of_the_rows_says_so(chart):
    page = chart("select id, len from chromFrag", kind="bars", x=0, y1="on")
    assert (len(bars(page)), notice(page)) == (50, "The chart shows only the first 50 of 2,000 rows.")
    page = chart("select 'v' || min(id, 60) from chromFrag")
    assert bars(page)[0][:2] == ("v60", "1,941")
    assert notice(page) == "Only the 50 commonest of 60 values are drawn. The others are in 10 rows."


def test_a_long_line_keeps_its_peaks(chart):
    sql = ENDLESS.format("i / 1000.0, case i when 12345 then 9 when 54321 then -4 else 1 end") + " limit 100000"
    page = chart(sql, kind="line", x=0, y1="on")
    assert [it for it in strokes(page)[0] if it[1] != 1] == [(12.3, 9), (54.3, -4)]
    assert "Every row is in the chart" in page.text
    assert len(page.response.content) < 60_000


def test_a_large_scatter_keeps_its_outliers(chart):
    sql = ENDLESS.format("i % 2, case i when 2345 then 9 when 4321 then null else 1 end") + " limit 9000"
    assert strokes(chart(sql, kind="scatter", x=0, y1="on")) == [[(0, 1)], [(1, 9)], [(1, 1)]]


@pytest.mark.parametrize("kind", [ChartKind.LINE, ChartKind.SCATTER, ChartKind.HISTOGRAM])
def test_a_chart_needs_no_more_memory_than_it_reserves(kind):
    text = pa.array(np.random.default_rng(1).random(10_000)).cast(pa.string())
    columns = [Column(name, Kind.DOUBLE, "") for name in "xabcde"]
    rows = Rows(columns, iter([pa.record_batch([text] * 6, list("xabcde"))] * 30))
    sizes = []
    tracemalloc.start()
    try:
        choice = Choice(columns, [Scale.NUMBER] * 6, kind, 0, range(1, 6))
        drawing.draw(choice, rows, 300_000, SimpleNamespace(grow_to=sizes.append))
        assert tracemalloc.get_traced_memory()[1] < max(sizes) < 300_000 * 100
    finally:
        tracemalloc.stop()


def test_a_chart_counts_against_the_sites_memory_until_it_is_drawn(start_site, sample):
    guest = Visitor(start_site(resources={"lite": sample}, message_memory_megabytes=4).url)
    page = guest.query("lite", ENDLESS.format("i, i, i, i, i, i") + " limit 60000").settled()
    refused = guest.get(page.url, view="chart", kind="line", x=0, **{f"y{it}": "on" for it in range(1, 6)})
    assert ("message_memory_megabytes" in refused.problem, chosen(refused)[0]) == (True, "line")
    for _ in range(2):
        assert guest.get(page.url, view="chart", kind="histogram", x=0).problem == ""


def test_a_histogram_counts_each_value_once_in_its_own_bin(chart):
    tenths = [it / 10 for it in random.Random(1).choices(range(-12, 13), k=300)]
    page = chart(f"values {', '.join(f'({it})' for it in tenths)}")
    bins = [re.findall(r"-?[\d.]+", it) for it in page.texts("//rect/title")]
    assert [int(count) for *_, count in bins] == [sum(float(a) <= it < float(b) for it in tenths) for a, b, _ in bins]
    assert sum(int(count) for *_, count in bins) == 300


def test_times_have_round_ticks(chart):
    sql = "select t, 1 v from generate_series('2019-03-05 10:00+02'::timestamptz, '2022-02-01', '30 days') t"
    assert chart(sql, "pg").texts("//text") == [f"{year}-0{month}" for year in range(2019, 2023) for month in (1, 7)]
    page = chart(f"{sql} union all values ('infinity'::timestamptz, 2), ('0044-03-15 BC', 3)", "pg")
    assert "infinite or too large in 1 row and not a time in 1 row" in notice(page)


@pytest.mark.parametrize("kind", ["line", "scatter", "bars", "histogram"])
@pytest.mark.parametrize("rows", ["(0, 0)", "(1e300, 1e-320), (-1e300, 0)", "(9e18, 1e999), (9e18 + 2048, 1e999)"])
def test_extreme_values_still_make_a_page(chart, kind, rows):
    page = chart(f"values {rows}", kind=kind, x=0, y1="on")
    assert (page.status, page.problem) == (200, "")
    assert not re.search("nan|inf", "".join(page.root.xpath("//figure//@d | //figure//@width | //figure//@x")))


def test_columns_that_do_not_suit_are_refused_and_the_form_stays(chart):
    page = chart("select name, len from chromosome", kind="line", x=0, y1="on")
    assert ("neither numbers nor times" in page.problem, chosen(page)) == (True, ("line", "0", ["y1"]))
    assert "Choose from 1 to 5" in chart("select 1", kind="line", x=9, y7="on").problem


def test_an_axis_covers_its_values_with_distinct_labels():
    numbers = random.Random(3)
    for _ in range(300):
        low = numbers.uniform(-1, 1) * 10.0 ** numbers.randint(-20, 20)
        high = low + numbers.choice([0, 10.0 ** numbers.randint(-20, 20)])
        start = numbers.uniform(-6e10, 1e11)
        for make, *ends in (
            (axes.number_axis, low, high),
            (axes.time_axis, start, start + 10 ** numbers.uniform(-3, 11)),
        ):
            axis = make("", *ends)
            assert axis.low <= ends[0] <= ends[1] <= axis.high
            assert 2 <= len(axis.ticks) <= 9
            assert len({label for _, label in axis.ticks}) == len(axis.ticks), ends
