"""Results and schemas as a notebook shows them."""

import pytest
from lxml import html

import gds
from gds.errors import SqlError
from tests import calls

MARKUP = "<script>alert(1)</script>&amp;"


def shown(thing):
    """Its rows, with the headings first, and the notes."""
    page = html.fromstring(thing._repr_html_())
    assert {node.tag for node in page.iter()} <= {"div", "table", "thead", "tbody", "tr", "th", "td", "p", "i"}
    return [[cell.text_content() for cell in row] for row in page.iter("tr")], page.find("p").text_content()


def test_a_small_result_is_shown_as_text_and_can_still_be_read(session):
    result = session.query(f'select ? as "{MARKUP}", null as b, ? as c', [MARKUP, "x" * 5000])
    cut = "x" * 200 + "… (5,000 characters)"
    assert shown(result) == shown(result) == ([[MARKUP, "b", "c"], [MARKUP, "NULL", cut]], "1 row.")
    assert list(result) == [(MARKUP, None, "x" * 5000)]
    assert shown(result)[1] == "The rows have been read."


def test_a_large_result_says_what_is_left_out_and_loses_no_row(site, session):
    result = session.query(f"select i from ({calls.ENDLESS} limit 150000)")
    rows, notes = shown(result)
    assert (rows[1:], notes) == ([[str(n)] for n in range(1, 21)], "The first 20 rows. There are more.")
    assert result.table()["i"].to_pylist() == list(range(1, 150001))
    with gds.dbapi.connect(site.factory) as connection:
        cursor = connection.cursor().execute(f"select {'i, ' * 59} i from ({calls.ENDLESS})")
        assert shown(cursor)[1].endswith("more. Only the first 50 of 60 columns are shown.")
        assert cursor.fetchone() == (1,) * 60


def test_a_result_that_fails_while_it_is_shown_never_passes_for_whole(start_site, empty_postgres_url):
    with gds.connect(start_site(empty_postgres_url).factory) as session:
        result = session.query("select repeat('x', 1 << 20), 1 / (15 - n) from generate_series(1, 30) n")
        with pytest.raises(SqlError, match="division by zero"):
            shown(result)
        with pytest.raises(ValueError, match="read once"):
            list(result)


def test_a_schema_and_its_tables_are_shown(start_site, make_sqlite):
    script = f'create table "{MARKUP}" (id integer primary key, "<b>" char(3) references "{MARKUP}");'
    path = make_sqlite(script + "".join(f"create view v{n} as select 1 as n;" for n in range(200)))
    with gds.connect(start_site(f"sqlite:///{path}").factory) as session:
        rows, notes = shown(schema := session.schema())
    assert (rows[1], len(rows)) == ([MARKUP, "table", "id, <b>", ""], 201)
    assert notes == "Only the first 200 of 201 tables are shown."
    columns = [["id", "INTEGER", "no", "primary key"], ["<b>", "CHAR(3)", "yes", f"references {MARKUP}.id"]]
    assert shown(schema[0]) == ([["column", "type", "null", "notes"], *columns], f"{MARKUP}.")
