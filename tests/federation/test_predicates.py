"""Reading a fragment's condition, and telling whether a query can need that fragment."""

from datetime import date
from decimal import Decimal

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gds.errors import SqlError
from gds.services.federation.planning.conditions import parse_condition
from gds.services.federation.predicates import And, Compare, In, IsNull, Or
from gds.services.federation.predicates.overlap import can_both_hold
from gds.soap.catalog import Table, TableColumn

TYPES = {"n": "INTEGER", "x": "NUMERIC", "r": "REAL", "t": "TEXT", "d": "DATE", "other": "INET"}
TABLE = Table(None, "t", False, tuple(TableColumn(name, it, True) for name, it in TYPES.items()))


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("year < 2020 and region = 'north'", And((Compare("year", "<", 2020), In("region", ("north",))))),
        ('-1.50 < "A b"', Compare("A b", ">", Decimal("-1.50"))),
        ("not (a between 1 and 2)", Or((Compare("a", "<", 1), Compare("a", ">", 2)))),
        ("a not in (1, 2)", And((Compare("a", "<>", 1), Compare("a", "<>", 2)))),
        ("a is not null or not b is not null", Or((IsNull("a", True), IsNull("b")))),
        ("d >= date '2020-01-31' + interval 1 month", Compare("d", ">=", date(2020, 2, 29))),
    ],
)
def test_a_condition_is_read_exactly(condition, expected):
    assert parse_condition(condition) == expected


@pytest.mark.parametrize(
    "condition",
    ["a like 'x%'", "a = b", "a = 1 or f(b)", "a < 1e3", "t.a = 1", "a = null", "a = ?", "a <", "", "a = 1; b = 2"],
)
def test_any_other_condition_is_refused(condition):
    with pytest.raises(SqlError):
        parse_condition(condition)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("n < 2020", "n >= 2020", False),
        ("n <= 2020", "n >= 2020", True),
        ("n in (1, 2) and t = 'a'", "n > 2 or t = 'A'", False),
        ("n = '05'", "n = 5", True),
        ("t = '05'", "t = '5'", False),
        ("n = '2.5'", "n = 3", True),
        ("r <= 0.1", "r >= 0.100000001", True),
        ("x <= 0.1", "x >= 0.100000001", False),
        ("d < '2020-01-01'", "d >= date '2020-01-01'", False),
        ("d = '2020-1-1'", "d = '2020-01-01'", True),
        ("other = 'a'", "other = 'b'", True),
        ("other is null", "other = 'b'", False),
    ],
)
def test_two_predicates_are_compared_by_their_columns_types(first, second, expected):
    assert can_both_hold(parse_condition(first), parse_condition(second), TABLE) is expected


VALUES = {"n": ["1", "2", "1.5", "'2'", "'1.5'"], "r": ["0.1", "0.100000001", "1"], "t": ["'a'", "'A'", "'a '"]}
SIGNS = ["=", "<>", "<", "<=", ">", ">="]
TESTS = [f"{name} {sign} {it}" for name in VALUES for sign in SIGNS for it in VALUES[name]] + ["n is null"]
CONDITIONS = st.recursive(
    st.sampled_from(TESTS),
    lambda it: st.builds("({} {} {})".format, it, st.sampled_from(["and", "or", "and not"]), it),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def rows():
    with duckdb.connect() as local:
        yield local.execute(
            """create table rows as from unnest([0, 1, 2, 3, null]) a(n), unnest([0, 0.1, 1, 2]::real[]) b(r),
               unnest(['', 'a', 'A', 'a ', 'b']) c(t)"""
        )


@settings(max_examples=300)
@given(first=CONDITIONS, second=CONDITIONS)
def test_predicates_that_share_a_row_are_never_said_to_exclude_each_other(rows, first, second):
    if not can_both_hold(parse_condition(first), parse_condition(second), TABLE):
        assert not rows.execute(f"from rows where {first} and {second}").fetchall()
