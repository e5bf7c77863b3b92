"""A value crosses a federation unchanged, or the query is refused."""

import re
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pytest

import gds
from gds.errors import SqlError, ValueDoesNotFit
from tests import calls
from tests.formats import awkward
from tests.servers.programs import eventually

pytestmark = pytest.mark.slow

CASES = {"pg": awkward.POSTGRESQL, "lite": awkward.SQLITE, "maria": awkward.MARIADB}
WIDE = "1234567890" * 6
PG = f"""
    create type mood as enum ('glad');
    create table t as select * from (values
        (1, 'a'::char(4), interval '10 days', 9007199254740993, {WIDE}::numeric, 0.{"0" * 29}1, {"9" * 30}, 16777217),
        (2, 'b', '1 mon -2 days +03:00', 2, 9, 0.5, 1, 2), (3, null, '9 days', 3, null, null, null, 3)
    ) t(id, padded, span, big, wide, fine, long, whole);
    create table floats as select 9007199254740992::float8 as d, 16777216::float4 as f;
    create table "odd ""t"".%" ("select" int, "a ""b"".%?" text, "é" int, "É" int);
    insert into "odd ""t"".%" values (1, 'x', 2, 3);
"""
LITE = """
    create table one (id integer); insert into one values (1);
    create table t (id integer, code text, day date, moment datetime, price decimal(9, 2), mixed, bad date);
    insert into t values (1, 'a', '2024-02-29', '2024-02-29T10:00:00', 0.1, 7, '2024-01-01'),
                         (2, '1.5', '2023-12-31', '2024-02-29 11:00', 0.2, 'n/a', '03/04/2020'),
                         (4, null, null, null, 3, x'00ff', null);
"""


def crossed(database):
    """A table `v` with a column for each awkward value."""
    listed = ", ".join(f"{it.sql} as v{n}" for n, it in enumerate(CASES[database]) if not _is_aggregate(it))
    return f"create view v as select 1 as id, {listed}{' from awkward' if database == 'maria' else ''};"


def _is_aggregate(case):
    return case.sql.startswith("max(")


def cases_of(database):
    return {f"v{n}": it for n, it in enumerate(CASES[database]) if not _is_aggregate(it)}


@pytest.fixture(scope="module")
def sources(start_module_site, postgres, mariadb, make_sqlite):
    pg = postgres.create_database(PG + crossed("pg") + "grant select on all tables in schema public to reader")
    maria = mariadb.create_database(awkward.MARIADB_SCRIPT + crossed("maria"))
    urls = {
        "pg": postgres.url(pg),
        "maria": mariadb.url(maria),
        "lite": f"sqlite:///{make_sqlite(LITE + crossed('lite'))}",
    }
    return start_module_site(resources={name: {"url": url} for name, url in urls.items()})


@pytest.fixture(scope="module")
def site(sources, federate):
    return federate({name: sources.factory_of(name) for name in CASES})


@pytest.fixture(scope="module")
def session(site):
    with gds.connect(site.factory) as session:
        yield session


def identical(rows):
    return [[(type(value), str(value)) for value in row] for row in rows]


@pytest.mark.parametrize("database", CASES)
def test_awkward_values_that_are_shown_through_a_join_are_as_their_source_gave_them(sources, session, database):
    joined = f"select v.* from lite.one left join {database}.v on v.id = one.id"
    with gds.connect(sources.factory_of(database)) as source:
        ours, theirs = session.query(joined).as_text(), source.query("select * from v").as_text()
        assert ours.columns == theirs.columns
        assert [it.to_pylist() for it in ours.batches] == [it.to_pylist() for it in theirs.batches]


@pytest.mark.parametrize("database", CASES)
def test_awkward_values_that_are_computed_with_are_the_same_or_refused(session, database):
    cases = cases_of(database)
    unheld = {
        "pg": r"NaN'::numeric|inf'::numeric|inet|range|array|timetz",
        "lite": "ff' as text",
        "maria": r"\b0000-|-00$|-02-29|^101:|^-.*:",
    }[database]
    refused = {
        name for name, it in cases.items() if re.search(unheld, it.text or "" if database == "maria" else it.sql)
    }
    held = {name: it for name, it in cases.items() if name not in refused}
    # The engine does not know the order of jsonb or SET.
    answer = session.query(f"select {', '.join(f'any_value({it})' for it in held)} from {database}.v")
    assert identical(answer) == identical([[it.python if it.text != "1 mon" else "1 month" for it in held.values()]])
    # They are all unheld if each can be had as its text, and any one is refused.
    answer = session.query(f"select {', '.join(f'max({it}::varchar)' for it in sorted(refused))} from {database}.v")
    assert list(answer) == [tuple(cases[it].text for it in sorted(refused))]
    for name in refused:
        said = f"'{name}' of {database}.v holds .*{re.escape(repr(cases[name].text))}"
        with pytest.raises(ValueDoesNotFit, match=said):
            session.query(f"select max({name}) from {database}.v")


def test_loose_values_keep_their_kinds_under_an_outer_join(session):
    sql = "select p.id, mixed, price from pg.t p full join lite.t l on l.id = p.id order by p.id, l.id"
    expected = [(1, 7, 0.1), (2, "n/a", 0.2), (3, None, None), (None, b"\0\xff", 3)]
    assert identical(session.query(sql)) == identical(expected)


def test_awkward_names_are_kept(session):
    sql = 'select o.*, "É" + "é" as "a""b" from pg."odd ""t"".%" o join lite.one on "select" = id'
    rows = session.query(sql).table().to_pylist()
    assert rows == [{"select": 1, 'a "b".%?': "x", "é": 2, "É": 3, 'a"b': 5}]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select padded, length(padded) from pg.t join lite.t l on padded = code", [("a   ", 1)]),
        ("select sum(price) from lite.t where id = 4", [(Decimal("3.00"),)]),
        ("select count(*), max(day) + 1, max(price) from lite.t where id = 9 and mixed > 1", [(0, None, None)]),
        (
            "select median(price::decimal(9, 3)), median(price::double), median(id) from lite.t where id < 3",
            [(Decimal("0.150"), 0.15000000000000002, 1.5)],
        ),
        ("select median(price) from lite.t where id < 3", [(0.15000000000000002,)]),
        ("select distinct quantile_cont(price, [0.5]) over () from lite.t where id < 3", [([0.15000000000000002],)]),
        ("select id from pg.t order by span", [(3,), (1,), (2,)]),
        (
            "select sum(price), max(day) + 1, max(moment) from lite.t",
            [(Decimal("3.30"), date(2024, 3, 1), datetime(2024, 2, 29, 11))],
        ),
        ("select count(wide), max(cast(wide as varchar)) from pg.t where wide is not null", [(2, "9")]),
        ("select count(*) from pg.t, pg.floats where cast(big as double) = d and id < d and whole < d", [(1,)]),
        ("select count(*) > avg(id), sum(id) > 5.5, coalesce(sum(big), 0.0) > 1 from pg.t", [(True, True, True)]),
    ],
)
def test_values_are_computed_with_as_what_they_mean(session, sql, expected):
    assert identical(session.query(sql)) == identical(expected)


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("select id from pg.t order by wide", f"'wide' of pg.t holds the number '{WIDE}'"),
        ("select sum(wide) from pg.t", "'wide' of pg.t"),
        ("select id from pg.t where wide > '5'", "'wide' of pg.t"),
        ("select distinct w from (select wide from pg.t) s(w)", "'wide' of pg.t"),
        ("select wide from pg.t except select wide from pg.t", "'wide' of pg.t"),
        ("select rank() over (order by wide) from pg.t", "'wide' of pg.t"),
        ("select count(*) from lite.t group by mixed", "'mixed' of lite.t holds the text value 'n/a' beside"),
        ("select min(bad) from lite.t", "'03/04/2020', though it is declared date"),
        ("select id from pg.t join pg.floats on big = d", "'big' of pg.t holds '9007199254740993'"),
        ("select 1 from (select big as b from pg.t) where b in (select d from pg.floats)", "'9007199254740993'"),
        ("select id from pg.t, pg.floats where whole = f", "'whole' of pg.t holds '16777217'"),
        ("select percentile_cont(0.5) within group (order by price) from lite.t", "cut the quantile_cont"),
        ("select coalesce(fine, long) from pg.t", "would round 'fine'"),
        ("select fine from pg.t union all select long from pg.t", "would round"),
        ("select 1 from pg.t p join lite.t l on p.id = l.code and l.id = 2", "compares '.*code' with a number"),
        ("select 1 from pg.t where id + 0 = '1.4'", "would round '1.4'"),
    ],
)
def test_what_would_be_rounded_or_taken_for_text_is_refused(session, sql, said):
    with pytest.raises((ValueDoesNotFit, SqlError), match=said):
        session.query(sql)


def test_sql_reaches_no_file_setting_or_table_of_the_engine(site, session, tmp_path):
    (secret := tmp_path / "own.csv").write_text("a\n1\n")
    state = str(site.site.settings.server.state_dir)
    for sql in [
        f"select * from '{secret}'",
        f"select * from lite.one, read_csv('{secret}')",
        "select * from lite.one, glob('../*')",
        "select current_setting('temp_directory') from lite.one",
        "select * from lite.one, duckdb_tables()",
        "select * from lite.one, query_table('gds_held.gds_scan_0')",
        "select * from lite.one, gds_held.gds_scan_0",
        "select * from lite.one, (with gds_file as (select 1) select 1), gds_file",
        "select * from lite.one, (show all tables)",
        "with a as (copy (select 1) to 'copied.csv') select * from a",
        "set max_temp_directory_size = '1TB'",
        "select * from lite.one; set max_temp_directory_size = '1TB'",
        "load httpfs",
        "select st_point(id, id) from lite.one",
        "select error('late') from lite.one",
    ]:
        with pytest.raises(SqlError) as refusal:
            list(session.query(sql))
        assert not re.search(rf"{re.escape(state)}|Traceback|\.py\b|\.duckdb", f"{refusal.value} {refusal.value.hint}")


def test_a_query_that_is_terminated_leaves_no_process_and_no_file(site, session):
    kept = site.site.settings.server.state_dir / "kept"

    def working():
        found = []
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                found += [folder] if (folder / "cwd").readlink().is_relative_to(kept) else []
        return found

    calls.perform(session.handle, calls.query(f"{calls.SILENT}, lite.one"), calls.stream())
    (child,) = eventually(working)
    calls.perform(session.handle, "<terminate/>")
    assert calls.status(session.handle) == "TERMINATED"
    assert not child.exists()
    assert not list(kept.iterdir())
