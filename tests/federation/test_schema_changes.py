"""A query that follows a change to a source's table at once has the answer for the table as it is now."""

import sqlite3
from contextlib import closing
from itertools import count
from types import SimpleNamespace

import pytest

import gds
from gds.errors import SourceFailed
from gds.services.federation.sources import data_service
from tests import calls
from tests.audit import records
from tests.federation.serving import lines
from tests.servers.programs import eventually

pytestmark = pytest.mark.slow

DATABASES = ("pg", "maria", "my", "lite")
# The column `v` before, the column and its values after, a query of `t`, and its answer.
CHANGES = [
    ("integer", "varchar(9)", "('9'), ('10')", "select max(v) from {}", ["9"]),
    ("varchar(9)", "integer", "(9), (10)", "select v from {} order by v limit 1", ["9"]),
    ("integer", "double precision", "(2.5), (3)", "select v from {} where v + 0 = 2.5 and v in (2.5)", ["2.5"]),
    ("integer", "double precision", "(2.5), (3)", "select median(v) from {} where v in (2.5)", ["2.5"]),
    ("integer not null", "integer", "(null), (1)", "select v from {} order by v limit 1", ["1"]),
    ("integer", "varchar(9)", "('1'), ('01')", "select count(*) from {} where v = '1'", ["1"]),
]
ODD = {
    "pg": """create domain required as int not null; create type mood as enum ('a');
             create table odd ("é?" required, "A b" numeric(5, -1) not null, gone int, m mood not null, n numeric,
                 l int[] not null, c char(2) not null, u uuid not null, z timestamptz(3) not null, b bool not null);
             alter table odd drop gone; create view seen as select * from odd;
             alter default privileges grant select on tables to reader; grant select on odd, seen to reader;""",
    **dict.fromkeys(
        ("maria", "my"),
        """create table odd (`é?` int zerofill not null, d decimal(5, 2) unsigned, e enum ('a'), j json, b bit(3));
           create view seen as select * from odd;""",
    ),
    "lite": """create table odd ("é?" integer primary key, d decimal (5, 2) not null, u, g as (d + 1), v varchar(+1));
               create view seen as select * from odd; create table spelt (v "a(1)b"); insert into spelt values (1);
            """,
}


@pytest.fixture(scope="module")
def world(start_module_site, postgres, mariadb, mysql, make_sqlite):
    servers = {"pg": postgres, "maria": mariadb, "my": mysql}
    held = "create table held (v integer); insert into held values (1)"
    names = {name: it.create_database(ODD[name] + held) for name, it in servers.items()}
    path = make_sqlite(ODD["lite"] + held)
    (folder := path.with_suffix(".files")).mkdir()
    urls = {name: it.url(names[name]) for name, it in servers.items()} | {"lite": f"sqlite:///{path}"}

    def execute(source, sql):
        if source in servers:
            return servers[source].execute(sql, names[source])
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            return database.executescript(sql)

    resources = {name: {"url": url, "holds": {f"whole.{name}": "held"}} for name, url in urls.items()}
    far = start_module_site(
        resources=resources | {"files": {"url": f"files:{folder}"}},
        tables={"whole": {"fragments": {"pg": "", "maria": "", "my": "", "lite": ""}}},
    )
    eventually(lambda: len(calls.service_data(far.registry, "replicaCatalogue")[0]) == len(urls))
    factories, remotes = {name: far.factory_of(name) for name in (*urls, "files")}, {"far": {"url": far.url}}
    nested = {"pg": factories["pg"], "world": far.registry}
    inner = start_module_site(resources={"all": {"federates": nested}}, remotes=remotes)
    near = start_module_site(
        resources={"all": {"federates": factories | {"world": far.registry, "f": inner.factory}}},
        remotes=remotes | {"inner": {"url": inner.url}},
    )
    with gds.connect(near.factory) as session:
        yield SimpleNamespace(session=session, execute=execute, far=far, folder=folder, numbers=count())


@pytest.fixture(autouse=True)
def _no_schema_grows_old(monkeypatch):
    monkeypatch.setattr(data_service, "_SCHEMA_SECONDS", 600)


def _replace(world, source, table, column, rows):
    world.execute(source, f"drop table {table}; create table {table} (v {column}); insert into {table} values {rows}")


@pytest.mark.parametrize("source", [*DATABASES, "f.pg"])
def test_no_source_computes_with_a_columns_old_type(world, source):
    database = source.removeprefix("f.")
    for before, after, rows, sql, expected in CHANGES:
        world.execute(database, f"create table {(table := f't{next(world.numbers)}')} (v {before})")
        assert lines(world.session, f"select v from {source}.{table}") == []
        _replace(world, database, table, after, rows)
        assert lines(world.session, sql.format(f"{source}.{table}")) == expected, sql


@pytest.mark.parametrize(
    ("source", "before", "after", "rows", "sql", "expected"),
    [
        ("lite", "decimal(5, 1)", "decimal(5, 3)", "(1.2)", "select v + 0 from lite.{}", "1.200"),
        ("maria", "enum ('a', 'b')", "enum ('b', 'a')", "('a'), ('b')", "select max(v) from maria.{}", "a"),
    ],
)
def test_a_new_scale_or_order_of_labels_counts_at_once(world, source, before, after, rows, sql, expected):
    world.execute(source, f"create table {(table := f't{next(world.numbers)}')} (v {before})")
    assert lines(world.session, f"select v from {source}.{table}") == []
    _replace(world, source, table, after, rows)
    assert lines(world.session, sql.format(table)) == [expected]


@pytest.mark.parametrize("source", ["maria", "my"])
def test_a_count_with_a_filter_counts_a_zero_date(world, source):
    rows = "(1, '0000-00-00'), (2, '2020-00-00'), (3, null), (0, '2020-01-01')"
    world.execute(source, f"set sql_mode = ''; create table zero (i int, d date); insert into zero values {rows}")
    assert lines(world.session, f"select count(d) filter (where i > 0) from {source}.zero") == ["2"]


@pytest.mark.parametrize("source", DATABASES)
def test_columns_come_and_go_at_once(world, source):
    world.execute(source, "create table t (id integer, name text); insert into t values (1, 'x')")
    assert lines(world.session, f"select * from {source}.t") == ["1,x"]
    for change, sql, expected in [
        ("add column more integer default 2", "select * from {}.t", "1,x,2"),
        ("add column most integer default 3", "select most from {}.t", "3"),
        ("drop column name", "select * from {}.t order by id + 1", "1,2,3"),
    ]:
        world.execute(source, f"alter table t {change}")
        assert lines(world.session, sql.format(source)) == [expected]


@pytest.mark.parametrize("whole", ["world.whole", "f.world.whole"])
def test_a_global_table_does_not_wait_for_the_registry(world, whole):
    for source in DATABASES:
        _replace(world, source, "held", "integer", "(1)")
    assert lines(world.session, f"select max(v) from {whole}") == ["1"]
    _replace(world, "pg", "held", "varchar(9)", "('9'), ('10')")
    with pytest.raises(SourceFailed, match="does not match"):
        lines(world.session, f"select max(v) from {whole}")
    for source in DATABASES:
        _replace(world, source, "held", "double precision", "(2.5), (3)")
    assert lines(world.session, f"select median(v) from {whole} where v in (2.5)") == ["2.5"]
    for source in DATABASES:
        _replace(world, source, "held", "varchar(9)", "('1'), ('01')")
    assert lines(world.session, f"select count(*) from {whole} where v = '01'") == ["4"]


def test_a_file_that_is_replaced_is_read_with_its_new_types(world):
    (file := world.folder / "v.csv").write_text("v\n2020-01-01\n")
    sql = """select v from files."v.csv" where v >= '2020-01-01 00:00:00' order by v || ''"""
    for _ in range(2):
        assert lines(world.session, sql) == ["2020-01-01"]
        world.session.schema()
    file.write_text("v\n2020-01-01\nx\n")
    assert lines(world.session, sql) == ["x"]


@pytest.mark.parametrize("source", DATABASES)
def test_a_table_that_has_not_changed_passes_its_guard(world, source):
    before = records.of(world.far)[-1]["id"]
    for table in ("odd", "seen"):
        assert lines(world.session, f"select count(*) from {source}.{table}") == ["0"]
    assert records.of(world.far)[-1]["id"] == before + 2


def test_a_table_that_its_guard_misjudges_is_still_read(world):
    for _ in range(2):
        assert lines(world.session, "select v from lite.spelt") == ["1"]
