"""A consumption's filter, transformation and stylesheet."""

import duckdb
import pytest

from gds.container.access.caller import Caller
from gds.core.cancellation import Cancellation
from gds.errors import SqlError, TransformError, ValueDoesNotFit
from gds.rows import Column, Kind
from gds.services.distribution.transform.query import TransformQuery
from gds.services.distribution.transform.rules import Transform
from tests import calls
from tests.distribution.deliveries import FROGS, changes, make_delivery, rules_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def context(site):
    return site.site.jobs.for_caller(Caller())


@pytest.fixture(scope="module")
def connection():
    with duckdb.connect() as connection:
        yield connection


def shaping(**terms):
    return Transform.of(rules_of("consumption", **terms))


def shaped(context, delivery, **terms):
    with shaping(**terms).apply(delivery, context, Cancellation()) as result, result.rows() as rows:
        values = [row for it in rows.batches for row in zip(*(part.to_pylist() for part in it.columns), strict=True)]
    assert not list((context.folder / "shaping").iterdir())
    return result, rows.columns, values


def test_columns_that_are_only_shown_keep_their_text_and_type(context):
    columns = [*FROGS, Column("mass", Kind.DECIMAL, "numeric"), Column("tag", Kind.TEXT, "uuid")]
    rows = [("1", "x", "9", "a"), ("2", "7", "1.5", None), ("3", "8", "0.250", ""), ("10", "9", "1", "b")]
    terms = {"filter": "id < 10 -- small", "transformation": "select * replace (name::int + 1 as name), mass as m "}
    terms["transformation"] += "from delivery where id > 1;"
    result, found, values = shaped(context, make_delivery(*rows, columns=columns, key=["id"]), **terms)
    assert values == [("2", "8", "1.5", None, "1.5"), ("3", "9", "0.250", "", "0.250")]
    assert [it.type_name for it in found] == ["bigint", "INTEGER", "numeric", "uuid", "numeric"]
    assert (result.key, result.inserts) == (("id",), 2)


def test_an_enum_is_compared_in_its_declared_order(context):
    columns = [FROGS[0], Column("r", Kind.TEXT, "rating", labels=("G", "PG", "R", "NC-17"))]
    delivery = make_delivery(("1", "G"), ("2", "NC-17"), columns=columns, key=["id"])
    _, found, values = shaped(context, delivery, filter="r <= 'PG'", transformation="*, greatest(r, 'PG')")
    assert values == [("1", "G", "PG")]
    assert (found[2].name, found[2].labels) == ("greatest(r, 'PG')", columns[1].labels)


def test_a_number_that_no_type_holds_is_not_compared_as_text(context):
    delivery = make_delivery(("9",), ("NaN",), columns=[Column("mass", Kind.DECIMAL, "numeric")])
    with pytest.raises(ValueDoesNotFit, match="'mass' of the delivery holds the decimal value 'NaN'"):
        shaped(context, delivery, filter="mass < '10'")


def test_a_transformation_may_sum_up_a_delivery_without_changes(context):
    query = "select name, sum(id) as total from delivery group by name"
    result, _, values = shaped(
        context, make_delivery(("1", "b"), ("2", "a"), ("3", "b"), key=["id"]), transformation=query
    )
    assert (values, result.key, result.inserts) == ([("a", "2"), ("b", "4")], (), 2)


def test_an_update_that_leaves_the_filter_becomes_a_delete(context):
    def loose(text, stray=None):
        return {"text": text, "stray": stray}

    rows = [("insert", "1", "out"), ("update", "2", "out"), ("delete", "3", None), ("insert", "4", "in")]
    rows += [("update", "5", None), ("update", "6", "in")]
    columns = [*FROGS, Column("odd", Kind.BIGINT, "integer", loose=True)]
    delivery = changes(*((*row, loose("n/a", "text")) for row in rows), columns=columns)
    result, _, values = shaped(context, delivery, filter="name = 'in'", transformation="upper(name), id as frog, odd")
    assert values == [
        ("delete", None, "2", loose(None)),
        ("delete", None, "3", loose(None)),
        ("insert", "IN", "4", loose("n/a", "text")),
        ("delete", None, "5", loose(None)),
        ("update", "IN", "6", loose("n/a", "text")),
    ]
    assert (result.key, result.inserts, result.updates, result.deletes) == (("frog",), 1, 1, 3)


@pytest.mark.parametrize(
    "sql",
    [
        "select id, count(*) from delivery group by id",
        "select geomean(id) from delivery",
        "select id, rank() over (order by name) from delivery",
        "select distinct name from delivery",
        "select * from delivery limit 5",
        "select * from delivery where id > (select avg(id) from delivery)",
        "select * from delivery where random() < 0.5",
        "select * from delivery where born > current_date",
        "select id, age(born) from delivery",
        "select id, unnest([1, 2]) from delivery",
        "select a.* from delivery a join delivery b using (id)",
        "select * from delivery union all select * from delivery",
    ],
)
def test_what_does_not_go_row_by_row_is_refused_for_changes(connection, sql):
    with pytest.raises(SqlError, match="cannot be applied to changes"):
        TransformQuery(connection, "transformation", sql, has_changes=True)


def test_ordinary_expressions_go_row_by_row(connection):
    sql = "select * exclude (a), nullif(a, 1), age(a, b), case when a in (1, 2) then split_part(b, ',', 1) end from delivery"  # noqa: E501
    assert TransformQuery(connection, "transformation", sql, has_changes=True).obstacle is None


@pytest.mark.parametrize(
    ("terms", "error", "words"),
    [
        ({"transformation": "id + 1 as id, name"}, SqlError, "loses 'id'"),
        ({"filter": "nmae = 'x'"}, SqlError, "nmae"),
        ({"transformation": "select * from read_csv('frogs.csv')"}, SqlError, "may not read"),
        ({"filter": "id = '1.4'"}, ValueDoesNotFit, "would round"),
        ({"filter": "id = ?"}, SqlError, "no parameters"),
        ({"stylesheet": calls.stylesheet("<xsl:value-of/>")}, TransformError, "select"),
    ],
)
def test_wrong_rules_are_refused_before_any_delivery(context, terms, error, words):
    with pytest.raises(error, match=words):
        shaping(**terms).check(context, FROGS, ["id"], has_changes=True)
