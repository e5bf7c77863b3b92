"""SQL that runs on DuckDB means the same over a source, a kept result and another federation."""

from contextlib import ExitStack
from decimal import Decimal

import pytest

import gds
from gds.errors import ValueDoesNotFit
from tests.results.keeping import kept

pytestmark = pytest.mark.slow

PG = """
    create type rating as enum ('G', 'PG', 'R', 'NC-17');
    create domain certificate as rating;
    create table t (id int, r certificate, long numeric(38, 0), fine numeric(30, 20), price numeric, code char(4),
                    address inet, span interval, s text);
    insert into t values (1, 'G', null, 0.12345678901234567891, 2.5, 'a', '10.0.0.9', '9 days', 'ABC'),
                         (2, 'NC-17', 1e37, null, 1.25, 'b', '9.0.0.1', '10 days', 'abc');
    grant select on t to reader;
"""
MARIADB = """
    create table t (r enum('G', 'PG', 'R', 'NC-17')); insert into t values ('G'), ('R'), ('NC-17');
    create table own (u uuid, address inet4); insert into own values (uuid(), '10.0.0.9');
"""


@pytest.fixture(scope="module")
def sources(start_module_site, postgres, mariadb):
    urls = {"pg": postgres.url(postgres.create_database(PG)), "maria": mariadb.url(mariadb.create_database(MARIADB))}
    return start_module_site(resources={name: {"url": url} for name, url in urls.items()})


@pytest.fixture(scope="module")
def lower(sources, federate):
    return federate({name: sources.factory_of(name) for name in ("pg", "maria")})


@pytest.fixture(scope="module")
def routes(sources, lower, federate):
    """For each route, its session and its name for the table."""
    result = kept(sources.factory_of("pg"), "select * from t").handle
    upper = federate({"lower": lower.factory, "kept": result})
    with ExitStack() as stack:
        own, near, far = (stack.enter_context(gds.connect(it)) for it in (result, lower.factory, upper.factory))
        yield {
            "kept": (own, "result"),
            "federation": (near, "pg.t"),
            "federated kept": (far, "kept.result"),
            "federated federation": (far, "lower.pg.t"),
            "mariadb": (near, "maria.t"),
            "federated mariadb": (far, "lower.maria.t"),
        }


def rows(route, sql, *parameters):
    session, table = route
    return list(session.query(sql.format(t=table), parameters))


@pytest.mark.parametrize("route", ["kept", "federation"])
@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("select id from {t} where id = '1.4'", r"round '1\.4'"),
        ("select coalesce(long, fine) from {t}", "round 'fine'"),
    ],
)
def test_what_would_be_rounded_is_refused(routes, route, sql, said):
    with pytest.raises(ValueDoesNotFit, match=said):
        rows(routes[route], sql)


@pytest.mark.parametrize("route", ["kept", "federation", "federated kept", "federated federation"])
def test_an_enum_keeps_its_declared_order(routes, route):
    assert rows(routes[route], "select r from {t} where r <= 'PG'") == [("G",)]


@pytest.mark.parametrize("route", ["mariadb", "federated mariadb"])
def test_an_enum_of_mariadb_keeps_its_declared_order(routes, route):
    assert rows(routes[route], "select r from {t} where r > ? order by r", "PG") == [("R",), ("NC-17",)]


@pytest.mark.parametrize(
    ("condition", "said"), [("address < '9'", "cannot order"), (f"u <> '{'A' * 32}'", "would miss its value")]
)
def test_types_that_mariadb_sends_as_char_are_not_taken_for_text(routes, condition, said):
    with pytest.raises(ValueDoesNotFit, match=said):
        rows(routes["mariadb"], f"select count(*) from maria.own where {condition}")


@pytest.mark.parametrize("route", ["kept", "federation"])
def test_a_filter_is_applied_after_an_except_that_ignores_case(routes, route):
    sql = """select * from (select s collate nocase s from {t} except select s collate nocase from {t} where id = 2)
             where ascii(s) = 65"""
    assert rows(routes[route], sql) == []


@pytest.mark.parametrize("route", ["kept", "federated kept"])
def test_columns_that_are_shown_keep_their_text_while_they_are_compared_as_values(routes, route):
    (row,) = rows(routes[route], "select price, code, address from {t} where code = 'a' and price > 2")
    assert list(map(str, row)) == ["2.5", "a   ", "10.0.0.9"]
    assert isinstance(row[0], Decimal)


def test_types_that_the_engine_lacks_do_not_become_text_on_the_way(lower, routes):
    assert rows(routes["federated kept"], "select id from {t} order by span") == [(1,), (2,)]
    with pytest.raises(ValueDoesNotFit, match="holds the inet value"):
        rows(routes["federated kept"], "select min(address) from {t}")
    computed = kept(lower.factory, "select id, span * 2 as span from pg.t")
    with gds.connect(computed.handle) as session:
        assert list(session.query("select arg_max(id, span) from result")) == [(2,)]
