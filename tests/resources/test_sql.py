"""SQL as people write it, on every database."""

import pytest

import gds
from gds.errors import BadDocument, SqlError
from gds.soap import catalog
from tests import calls

ODD_TABLES = ["two words", "MixedCase", 'a"quote', "a.dot", "100%", "select", "it's", "esc\x1b"]


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


SCRIPT = "create table t (n integer, code text); insert into t values (1, '007'), (2, '7'), (3, '1.50');" + "".join(
    f"create table {name} ({name} integer primary key); insert into {name} values (1);"
    for name in map(quoted, ODD_TABLES)
)


@pytest.fixture(scope="module")
def site(start_module_site, postgres, make_sqlite):
    pg = postgres.url(postgres.create_database(SCRIPT + "grant select on all tables in schema public to reader"))
    return start_module_site(resources={"pg": {"url": pg}, "lite": {"url": f"sqlite:///{make_sqlite(SCRIPT)}"}})


@pytest.fixture(scope="module", params=["pg", "lite", "mariadb", "mysql"])
def database(request):
    return request.param


@pytest.fixture(scope="module")
def session(site, start_module_site, database, request):
    factory = site.factory_of(database)
    if database in ("mariadb", "mysql"):
        server = request.getfixturevalue(database)
        factory = start_module_site(server.url(server.create_database(f"set sql_mode = ansi; {SCRIPT}"))).factory
    with gds.connect(factory) as session:
        yield session


@pytest.mark.parametrize(
    ("sql", "parameters", "row"),
    [
        ("select '09:45 ok?', '-- x', ? /* ? */", ["p"], ("09:45 ok?", "-- x", "p")),
        ("select 'it''s ?' as \"?\", ? -- ?", ["p"], ("it's ?", "p")),
        ("select '100%', 7 % 4, '%s %(a)s'", [], ("100%", 3, "%s %(a)s")),
        ("select '100%', 7 % 4, ?", ["%s"], ("100%", 3, "%s")),
        ("select 1;", [], (1,)),
        ("select 1 ; -- done\n;", [], (1,)),
        ("select 1 -- done", [], (1,)),
        ("/* first; */ -- second;\n SeLeCt ';'", [], (";",)),
        ("with w as (select 1) select * from w", [], (1,)),
        ("values (1)", [], (1,)),
        ("select 5-?", [-1], (6,)),
        ("select n from t order by n desc limit ?", [1], (3,)),
        ("select ?", ["'); drop table t; --\\"], ("'); drop table t; --\\",)),
        ("select ?, ?", ["a\r\n]]>\x1b", " padded "], ("a\r\n]]>\x1b", " padded ")),
        ("select ?, ?", [None, ""], (None, "")),
        ("select ?", [b"\0\xff"], (b"\0\xff",)),
        ("select '\r\x1b'", [], ("\r\x1b",)),
    ],
)
def test_only_a_bare_question_mark_is_a_parameter(session, database, sql, parameters, row):
    sql = sql.replace("values (", "values row(") if database == "mysql" else sql
    assert list(session.query(sql, parameters)) == [row]


@pytest.mark.parametrize(
    ("sql", "row"),
    [
        ("select $$?$$, $a$ $$ ? $a$, 1::int, ?", ("?", " $$ ? ", 1, "p")),
        ("select E'\\'?', '\\', ?", ("'?", "\\", "p")),
        ("select /* /* ? */ ? */ ?", ("p",)),
        ("""select '{"p": 1}'::jsonb ?? ?""", (True,)),
        ("select 1 as a$b$, ? as c$b$", (1, "p")),
        ("select 1, -- ?\r ?", (1, "p")),
        ("select case when true then'\\' else'?' end, ?", ("\\", "p")),
    ],
)
def test_postgresql_has_more_ways_to_quote(site, sql, row):
    with gds.connect(site.factory_of("pg")) as session:
        assert list(session.query(sql, ["p"])) == [row]


def test_sqlite_has_more_ways_to_quote(site):
    with gds.connect(site.factory_of("lite")) as session:
        assert list(session.query("select 1 as [?], 2 as `?`, /* /* */ ?", ["p"])) == [(1, 2, "p")]


@pytest.mark.parametrize(
    ("sql", "value", "found"),
    [
        ("select n from t where n < ?", "2", "1"),
        ("select n from t where n * 2 > ?", "5", "3"),
        ("select count(*) as n from t having avg(n) > ?", "1.5", "3"),
        ("select count(*) as n from t having avg(n) > ?", "1.50", "3"),
        ("select count(*) as n from t having avg(n) = ?", "2.0", "3"),
        ("select n from t where code = ?", "007", "1"),
        ("select n from t where code = ?", "7", "2"),
        ("select n from t where code = ?", "1.50", "3"),
        ("select n from t where substr(code, 1, 1) = ?", "7", "2"),
        ("select n from t where lower(code) = ?", "7", "2"),
        ("select n from t where lower(code) in ('x', ?)", "7", "2"),
        ("select n from t where trim(code) between '6' and ?", "7", "2"),
        ("select n from t where code || '0' = ?", "70", "2"),
        ("select n from t where length(lower(code)) < ?", "2", "2"),
        ("select n from t where lower(code) <> '' and (n + 0.5) > ?", "2.50", "3"),
        ("select n from t where n + 0 > 0 and code = ?", "1.50", "3"),
        ("select n from (select n, n * 1.5 as m from t) as s where m > ?", "3.00", "3"),
        ("select n from (select n, upper(code) as m from t) as s where m = ?", "7", "2"),
        ("select n from t where (select avg(n) from t) + n > ?", "4.50", "3"),
        ("select n from (select * from t where code = ?) as s", "1.50", "3"),
        ("select max(n) as n from t having max(n) > ?", "2", "3"),
        ("select max(n) as n from t having min(code) = ?", "007", "3"),
        ("select n from t where coalesce(code, '') = ?", "7", "2"),
        ("select n from t where ? in (code, 'x')", "7", "2"),
        ("select n from t where ? not in (n + 0, n + 1)", "2", "3"),
        ("select n from t where ? in (select code from t) and n = 1", "7", "1"),
        ("select n from t where ? = substr(code, 1, 1) order by n", "7", "2"),
        ("select n from t where ? < n * 1.0 limit 1", "2.50", "3"),
        ("select n from t where ? between n + 2 and 9", "3", "1"),
        ("select n from t where n * 2 not between 0 and ?", "4", "3"),
        ("select n from t where n * 2 between ? and 9", "05", "3"),
        ("select n from t where case when n > 1 then code else 'x' end = ?", "7", "2"),
        ("select n from t where case when lower(code) = ? then 1 else 0 end = 1", "7", "2"),
        ("select n from t where not lower(t.code) <> ? -- done", "7", "2"),
        ('select n from t where t."code" >= ? and n > 1', "7", "2"),
        ("select n from t where n = ? + 1", "2", "3"),
        ("select n from (select n, lower(code) as code from t) as s where code = ?", "7", "2"),
        ("with w (n, c) as (select n, lower(code) from t) select n from w where c = ?", "7", "2"),
        ("select n from t where lower(code) = ?", "1.50", "3"),
    ],
)
def test_an_untyped_parameter_takes_the_type_of_what_it_is_compared_with(session, database, sql, value, found):
    if database in ("mariadb", "mysql"):
        # There || means OR, and HAVING takes n for the alias.
        sql = sql.replace("code || '0'", "concat(code, '0')").replace("avg(n)", "avg(t.n)").replace("x(n)", "x(t.n)")
    rows = calls.payload(calls.perform(session.handle, calls.query(sql, value)), "rows")
    assert rows == f"n\n{found}\n".encode()


@pytest.mark.parametrize("database", ["mariadb", "mysql"], indirect=True)
@pytest.mark.parametrize(
    ("sql", "row"),
    [
        ("select 'it\\'s ?', '\\\\', ?", ("it's ?", "\\", "p")),
        ('select 1 as `?``?`, 2 as "\\", ?', (1, 2, "p")),
        ("select /* /* */ ? # ?", ("p",)),
        ("select 1, -- ?\r ?\n ?", (1, "p")),
        ("select 1--length(?)", (2,)),
    ],
)
def test_mariadb_has_more_ways_to_quote(session, sql, row):
    assert list(session.query(sql, ["p"])) == [row]


@pytest.mark.parametrize("name", ODD_TABLES)
def test_an_odd_name_is_listed_and_queried_exactly(session, name):
    (table,) = (table for table in session.schema() if table.name == name)
    assert (table.columns[0].name, table.primary_key) == (name, (name,))
    assert session.query(f"select * from {quoted(name)}").table().to_pylist() == [{name: 1}]


def test_the_schema_survives_its_xml(session):
    tables = session.schema()
    assert catalog.from_xml(catalog.to_xml("any", tables)) == tables


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("select * from nowhere", "nowhere"),
        ("select nothing_such from t", "nothing_such"),
        ("select from where", "near [\"'](from|where)"),
        ("select 'open", "'open"),
        ("select 1 /* open", "never closed"),
        ("selec 1", "starts with 'selec'"),
        (" -- nothing", "is empty"),
        ("select 1; select 2", "second statement"),
        ("select '\0'", "NUL"),
        ('select * from "no\x1bwhere"', r"no\\(x1b|001B)where"),
    ],
)
def test_bad_sql_names_its_cause_and_leaves_the_session_usable(session, sql, cause):
    with pytest.raises(SqlError, match=cause) as raised:
        list(session.query(sql))
    assert raised.value.activity == "query"
    assert list(session.query("select 1")) == [(1,)]


@pytest.mark.parametrize(("sql", "parameters"), [("select ?, ?", [1]), ("select '?'", [1]), ("select ?", [])])
def test_a_wrong_count_of_parameters_gives_both_counts(session, sql, parameters):
    with pytest.raises(BadDocument, match=rf"takes \d parameter\(s\), and {len(parameters)} came"):
        session.query(sql, parameters)
