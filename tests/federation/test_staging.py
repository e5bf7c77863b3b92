"""Parallel fetches, join keys, and explain."""

import random
import time
from datetime import date

import pyarrow as pa
import pytest

import gds
from gds import errors
from gds.rows import Column, Kind
from gds.services.federation.fetching import join_keys, row_counts, staging
from gds.services.federation.fetching.residual_filter import matching_rows
from gds.services.federation.predicates import ALWAYS, In
from gds.services.federation.sources import data_service
from tests import calls
from tests.federation.explaining import explained, fetches, rows
from tests.servers.programs import eventually

pytestmark = pytest.mark.slow

# Only the engine can count in this way, so the sources send rows and not partial counts.
ROWS = "count(*) filter (where random() < 2)"
LARGE = """
    create table reading as select i as id, i % 1000 as probe, 'p' || i % 1000 as label, md5(i::text) as note
        from generate_series(1, 60000) i;
    create table probe as select i as id, i % 20 as lab from generate_series(0, 999) i;
    create table padded as select 'p7'::char(5) as label;
    create view slow as select 1 as n from pg_sleep(1);
    create view endless as select 1 as n from pg_sleep(100);
    create view failing as select 1 / (random() * 0)::int as n from pg_sleep(0.5);
    create table event as select i as id, date '2000-01-01' + i % 1000 as day, md5(i::text)::uuid as tag
        from generate_series(1, 30000) i;
    create table holiday as select day, tag from event where id in (7, 8);
    create table forever as select day from holiday union all select 'infinity';
    create table grown (id integer) with (autovacuum_enabled = off);
    insert into grown values (1);
    create table unmeasured with (autovacuum_enabled = off) as select 7 as id;
    analyze reading, probe, padded, event, holiday, forever, grown;
    insert into grown select 2 from generate_series(1, 20000);
    grant select on all tables in schema public to reader"""
SMALL = """
    create table lab (id integer, town integer);
    with recursive n(i) as (select 0 union all select i + 1 from n where i < 19) insert into lab select i, i / 2 from n;
    create table visit (day date, late date);
    insert into visit values ('2000-01-08', '2000-01-08'), ('2000-01-09', '2000-01-09 00:00:00');
    create table town (id integer, name text);
    insert into town values (0, 'Oslo'), (1, 'Lima'), (2, 'Pune');
    create table wanted (probe integer, label text, rough real, odd integer);
    insert into wanted values (7, 'p7', 7, 7), (8, 'P8', 8.5, 8.0), (null, 'it''s ?', null, 9.5), (7, null, 7, null)"""


@pytest.fixture(scope="module")
def database(postgres):
    return postgres.create_database(LARGE)


@pytest.fixture(scope="module")
def sources(start_module_site, make_sqlite, postgres, database):
    urls = {"big": postgres.url(database), "small": f"sqlite:///{make_sqlite(SMALL)}"}
    # No join is left to one source if its tables are at two sites.
    urls["twin"] = urls["big"]
    return {name: start_module_site(url).factory for name, url in urls.items()}


@pytest.fixture(scope="module")
def site(federate, sources):
    return federate(sources)


@pytest.fixture(autouse=True)
def patient_counts(monkeypatch):
    monkeypatch.setattr(row_counts, "COUNT_SECONDS", 30)


@pytest.fixture
def sleepers(postgres, database):
    sql = f"select count(*) from pg_stat_activity where datname = '{database}' and wait_event = 'PgSleep'"
    return lambda: postgres.execute(sql)[0][0]


@pytest.mark.parametrize("most", [1, 8])
def test_fetches_run_at_once_up_to_a_bound_and_all_stop_with_the_query(site, sleepers, monkeypatch, most):
    monkeypatch.setattr(staging, "FETCHES_AT_ONCE", most)
    with gds.connect(site.factory) as session:
        sql = " union all ".join(f"select n from big.endless where n > {n}" for n in (-1, -2, -3))
        calls.perform(session.handle, calls.query(sql), calls.stream())
        eventually(lambda: sleepers() == min(most, 3))
        time.sleep(0.2)
        assert sleepers() == min(most, 3)
    eventually(lambda: sleepers() == 0)


def test_one_failure_stops_the_other_fetches_at_their_sources(site, sources, sleepers):
    with pytest.raises(errors.SourceFailed, match=f"{sources['big']}.*division by zero"):
        rows(site, "select n from big.endless union all select n from big.failing")
    assert sleepers() == 0


def test_the_same_selection_is_fetched_once(site):
    sql = f"select {ROWS} from small.lab a join small.lab b on a.id = b.id"
    assert rows(site, sql) == [(20,)]
    assert fetches(site, sql, "table", "rows") == [("small.lab", 20)]


def test_the_files_together_are_bounded(federate, sources):
    site = federate(sources, spool_megabytes=3)
    half = "select mode(note) from big.reading where id > {}"
    assert len(rows(site, half.format(0))) == 1
    with pytest.raises(errors.LimitExceeded, match=r"more than 3 MB .*limits.spool_megabytes"):
        rows(site, f"{half.format(0)} union all {half.format(1)}")


@pytest.mark.parametrize(
    ("condition", "matches", "moved"),
    [
        ("r.probe = w.probe", 180, 120),
        ("r.label = w.label", 60, 60),
        ("r.probe = w.rough", 120, 60000),
        ("r.probe = w.odd", 120, 60000),
        ("r.probe = w.probe and w.label = 'none'", 0, 0),
    ],
)
def test_integer_and_text_keys_of_the_small_side_go_to_the_large(site, condition, matches, moved):
    sql = f"select {ROWS} from big.reading r join small.wanted w on {condition}"
    assert rows(site, sql) == [(matches,)]
    assert fetches(site, sql, "table", "rows")[0] == ("big.reading", moved)


def test_keys_go_without_the_padding_that_the_engine_ignores(site):
    sql = f"select {ROWS} from big.reading r join big.padded p on p.label = r.label"
    assert rows(site, sql) == [(60,)]
    assert ("big.reading", 60) in fetches(site, sql, "table", "rows")


def test_an_uploaded_table_gives_keys_without_being_counted(site, tmp_path):
    (file := tmp_path / "mine.csv").write_text("probe,label\n7,p7\n8,p9\n")
    with gds.connect(site.factory) as session:
        session.load("mine", file, create=True)
        for column in ("probe", "label"):
            steps = session.query(f"explain select {ROWS} from mine join big.reading using ({column})").table()
            assert steps["rows"].to_pylist() == [2, 120, 1]


def test_keys_pass_along_a_chain(site):
    sql = f"""select {ROWS} from big.reading r, big.probe p, small.lab l, small.town t
             where r.probe = p.id and p.lab = l.id and l.town = t.id and t.name = 'Lima'"""
    assert rows(site, sql) == [(6000,)]
    moved = {"small.town": 1, "small.lab": 2, "big.probe": 100, "big.reading": 6000}
    assert dict(fetches(site, sql, "table", "rows")) == moved


def test_a_side_that_keys_make_small_gives_keys_in_turn(site):
    sql = f"""select {ROWS} from small.wanted w, big.reading a, big.reading b
             where a.probe = w.probe and b.id = a.id and w.label = 'p7'"""
    assert rows(site, sql) == [(60,)]
    assert fetches(site, sql, "rows") == [(1,), (60,), (60,)]


@pytest.mark.parametrize(
    ("table", "condition", "moved"),
    [
        ("big.holiday", "e.day = t.day", 60),
        ("big.holiday", "e.tag = t.tag", 2),
        ("small.visit", "e.day = t.day", 60),
        ("small.visit", "e.day = t.late", 30000),
        ("big.forever", "e.day = t.day", 30000),
    ],
)
def test_dates_and_uuids_are_keys_if_each_has_one_spelling(site, table, condition, moved):
    sql = f"select {ROWS} from big.event e join {table.replace('big', 'twin')} t on {condition}"
    assert rows(site, sql) == [(min(moved, 60),)]
    assert ("big.event", moved) in fetches(site, sql, "table", "rows")


def test_too_many_keys_go_as_ranges(site):
    sql = f"select {ROWS} from big.reading r join twin.event e on e.id = r.id where e.day < date '2001-09-01'"
    assert rows(site, sql) == [(18270,)]
    assert fetches(site, sql, "table", "rows") == [("big.reading", 30000), ("twin.event", 18270)]


def test_the_longest_lists_of_keys_fit_the_smallest_messages(start_module_site, federate, postgres, database):
    far = start_module_site(postgres.url(database), message_megabytes=1).factory
    site = federate({"big": far, "twin": far})
    sql = f"select {ROWS} from big.reading r join twin.event e on e.id = r.id where e.day < date '2001-08-01'"
    assert fetches(site, sql, "rows") == [(17340,), (17340,)]
    sql = f"select {ROWS} from big.event a join twin.event b on a.tag = b.tag where b.id <= 4500"
    assert fetches(site, sql, "rows") == [(4500,), (4500,)]


@pytest.mark.parametrize("seed", range(20))
def test_narrowing_keeps_every_key(seed, monkeypatch):
    monkeypatch.setattr(join_keys, "MOST_ROWS", 150)
    chance = random.Random(seed)
    starts = [chance.randrange(1, 10 ** chance.randint(1, 6)) for _ in range(chance.randint(1, 40))]
    keys = {start + step for start in starts for step in range(0, chance.randint(1, 60), chance.randint(1, 2))}
    kind, keys = (Kind.DATE, set(map(date.fromordinal, keys))) if seed % 2 else (Kind.BIGINT, keys)
    predicate = join_keys.narrowed(ALWAYS, [In("k", tuple(keys))])
    batch = pa.record_batch({"k": list(map(str, keys))})
    assert predicate != ALWAYS and all(matching_rows(predicate, [Column("k", kind, "")], batch).to_pylist())


def test_two_large_sides_are_each_fetched_once_after_an_estimate(site):
    steps = explained(site, f"select {ROWS} from big.reading a join twin.reading b on a.id = b.probe")
    expected = [*[("estimate", 0, 60000)] * 2, *[("fetch", 60000, None)] * 2, ("result", 1, None)]
    assert [(it["step"], it["rows"], it["estimate"]) for it in steps] == expected


@pytest.mark.parametrize("table", ["twin.unmeasured", "small.town"])
def test_a_source_with_no_estimate_makes_a_bounded_count(site, table):
    steps = explained(site, f"select {ROWS} from big.reading r join {table} t on r.id = t.id")
    (count,) = (it for it in steps if it["step"] == "count")
    assert count["table"] == table and f"limit {join_keys.MOST_ROWS + 1}" in count["sql"]
    assert steps[-2]["table"] == "big.reading" and steps[-2]["rows"] < 3


def test_a_wrong_estimate_loses_no_row(site):
    assert rows(site, f"select {ROWS} from big.probe p join twin.grown g on g.id = p.id") == [(20001,)]


def test_a_side_that_is_slow_to_count_is_fetched_and_can_still_give_keys(site, monkeypatch):
    monkeypatch.setattr(row_counts, "COUNT_SECONDS", 0.8)
    monkeypatch.setattr(data_service, "_ESTIMATING", ())
    steps = explained(site, f"select {ROWS} from twin.slow s join big.reading r on r.probe = s.n")
    assert ("count", "twin.slow", "stopped") in [(it["step"], it["table"], it["state"]) for it in steps]
    assert [(it["table"], it["rows"]) for it in steps[2:-1]] == [("twin.slow", 1), ("big.reading", 60)]


def test_explain_plan_runs_nothing(site):
    sql = "PLAN select * from big.endless, big.reading r join small.town t on t.id = r.probe where r.id > ?"
    *planned, result = explained(site, sql, [59000])
    assert {(it["step"], it["state"], it["rows"]) for it in planned} == {("fetch", "planned", None)}
    by_table = {it["table"]: it for it in planned}
    assert 500 < by_table["big.reading"]["estimate"] < 2000 and by_table["small.town"]["estimate"] is None
    assert "small.town.id" in by_table["big.reading"]["note"]
    assert (result["step"], result["source"], result["state"]) == ("result", "DuckDB", "planned")


def test_the_kept_side_of_an_outer_join_gets_no_keys(site):
    assert rows(site, f"select {ROWS} from big.probe p left join small.town t on t.id = p.id") == [(1000,)]


def test_a_sources_own_rows_need_no_engine_and_no_disk(federate, sources):
    site = federate(sources, spool_megabytes=1)
    sql = "select note as a, id, note from big.reading"
    assert len(found := rows(site, sql)) == 60000
    assert found[0] == ("c4ca4238a0b923820dcc509a6f75849b", 1, "c4ca4238a0b923820dcc509a6f75849b")
    assert [(it["source"], it["rows"]) for it in explained(site, sql)] == [(sources["big"], 60000), ("none", 60000)]


def test_a_limit_of_ours_is_not_blamed_on_the_source(federate, sources):
    with pytest.raises(errors.LimitExceeded, match=r"limits.query_rows"):
        rows(federate(sources, query_rows=10), "select id from big.probe")


def test_explain_shows_what_was_sent_with_long_lists_shortened(site, sources):
    sql = "select r.id from big.reading r join big.probe p on p.id = r.probe where p.lab = ?"
    *_, small, large, result = explained(site, f"/* why */ ANALYZE {sql} -- so", [3])
    assert (small["table"], small["source"], small["state"]) == ("big.probe", sources["big"], "completed")
    assert "3" in f"{small['sql']} {small['parameters']}"
    assert "... 40 more" in large["sql"] and len(f"{large['sql']} {large['parameters']}") < 300
    assert (large["rows"], result["step"], result["rows"]) == (3000, "result", 3000)
    assert 3000 * 8 < large["bytes"] < 3000 * 30


def test_explain_needs_a_query(site):
    for sql in ("", "delete from big.probe", "explain select 1"):
        with pytest.raises(errors.SqlError, match=r"empty|not a query"):
            explained(site, sql)
