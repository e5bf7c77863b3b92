"""Every column arrives, with its type, whichever way a table is copied."""

import pytest

import gds
from tests.replication.following import refreshed

pytestmark = pytest.mark.slow

ROUTES = ["replace", "update", "subscription", "publication"]


def copy(both, route):
    """Copies the table t to one named after the route, and returns what refreshes that."""
    if route in ("replace", "update"):
        (job := both.job({"name": "t", "as": f"by_{route}"}, mode=route)).wait()
        return lambda: refreshed(job)
    source, target = (gds.Distribution(both.site.factory_of(it)) for it in ("source", "target"))
    if route == "subscription":
        subscription = source.subscribe(table="t", changes=True, schedule=gds.Schedule())
        propagation = subscription.propagate(both.site.factory_of("target"), table="by_subscription")
    else:
        subscription = source.subscribe(
            publication=source.publication(name="p", table="t"), changes=True, schedule=gds.Schedule()
        )
        propagation = subscription.propagate(target.intake("by_publication", where="id > 0").id)

    def refresh():
        subscription.run()
        subscription.wait()
        refreshed(propagation)

    refresh()
    return refresh


def test_an_invisible_column_is_copied_on_every_route(pair):
    script = "create table t (id int primary key, h int default 0 invisible); insert into t (id, h) values (1, 99)"
    both = pair(script, systems=("mariadb", "sqlite"))
    refreshes = [copy(both, route) for route in ROUTES]
    both.source.direct("insert into t (id, h) values (2, 77)")
    for route, refresh in zip(ROUTES, refreshes, strict=True):
        refresh()
        assert both.target.rows(f"select id, h from by_{route} order by 1") == [(1, 99), (2, 77)], route


def test_mariadb_types_are_the_same_at_the_target_on_every_route(pair):
    script = """create table t (id int primary key, f bit(8), e enum('low', 'it''s high'), u int unsigned, y year);
                insert into t values (1, 5, 'low', 4000000000, 2020)"""
    both = pair(script, systems=("mariadb", "mariadb"))
    types = """select column_type from information_schema.columns
               where table_schema = database() and table_name = '{}' order by ordinal_position"""
    for route in ROUTES:
        copy(both, route)
        assert both.target.rows(types.format(f"by_{route}")) == both.source.rows(types.format("t")), route
        assert both.target.rows(f"select f + 0, e from by_{route}") == [(5, "low")]


def test_postgresql_types_are_the_same_at_the_target_on_every_route(pair):
    both = pair("", systems=("postgresql", "postgresql"))
    for database in (both.source, both.target):
        database.direct("create extension postgis")
    both.source.direct(
        """set role writer; create type rating as enum ('G', 'PG', 'R', 'NC-17');
           create table t (id int primary key, r rating, p geometry(Point, 4326), b bit(3), c char(2), a varchar(3)[]);
           insert into t values (1, 'NC-17', 'SRID=4326;POINT(1 2)', b'101', 'a', '{abc}')"""
    )
    types = """select format_type(atttypid, atttypmod) from pg_attribute
               where attrelid = '{}'::regclass and attnum > 0 order by attnum"""
    for route in ROUTES:
        copy(both, route)
        assert both.target.rows(types.format(f"by_{route}")) == both.source.rows(types.format("t")), route
        assert both.target.rows(f"select r > 'R', st_astext(p) from by_{route}") == [(True, "POINT(1 2)")]
