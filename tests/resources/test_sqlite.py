import json
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

import gds
from gds.core.cancellation import Cancellation
from gds.errors import BadSetting, DatabaseUnavailable, LimitExceeded, SqlError, ValueDoesNotFit
from gds.resources.relational import Untyped
from gds.resources.sql.statement import Statement
from gds.resources.sqlite.parameters import Binder
from gds.rows import Column, Kind, Rows
from gds.rows.formats.base import WriteOptions
from gds.rows.formats.jsonl import JSON_LINES
from gds.soap.catalog import ForeignKey, Table, TableColumn
from tests import calls
from tests.formats import readers
from tests.servers.programs import lacking

SCRIPT = """
    create table t (n integer); insert into t values (1);
    create virtual table words using fts5(body); insert into words values ('green frog');
    create virtual table boxes using rtree(id, low, high); insert into boxes values (1, 0, 2);
    create table prices (price decimal(8, 2)); insert into prices values (2), (2.5);
    create table ids (id numeric); insert into ids values (9007199254740993);
    create table loose (j, plain); insert into loose values ('{"zip": "12345", "size": 2}', '7');
    create view lowered as select lower(j ->> 'zip') as zip from loose;
"""


@pytest.fixture(scope="module")
def file(make_sqlite):
    return make_sqlite(SCRIPT)


@pytest.fixture(scope="module")
def site(start_module_site, file):
    return start_module_site(f"sqlite:///{file}")


@pytest.mark.parametrize(
    "sql",
    [
        "delete from t",
        "with w as (select 1) delete from t",
        "select 1; delete from t",
        "pragma query_only = 0",
        "create temp table t (n)",
        "attach '{other}' as other",
        "vacuum into '{other}'",
        "select load_extension('{other}')",
        "select fts3_tokenizer('simple')",
        "select * from pragma_database_list",
    ],
)
def test_sql_reaches_no_other_file_and_changes_nothing(session, open_url, file, tmp_path, sql):
    before, sql = file.read_bytes(), sql.format(other=tmp_path / "other.db")
    with pytest.raises(SqlError):
        list(session.query(sql))
    with pytest.raises(SqlError):
        open_url(f"sqlite:///{file}").query(Statement((sql,)), [], None, Cancellation())
    assert (file.read_bytes(), list(tmp_path.iterdir())) == (before, [])


@pytest.mark.parametrize(
    ("sql", "row"),
    [
        ("select body from words where words match 'frog'", ("green frog",)),
        ("select id from boxes where low < 1", (1,)),
        ("select value from json_each('[5]')", (5,)),
        ("select name from pragma_table_info('t')", ("n",)),
        ("select rowid from t", (1,)),
    ],
)
def test_virtual_tables_can_be_read(session, sql, row):
    assert list(session.query(sql)) == [row]


@pytest.mark.parametrize("nulls", [5_000, 150_000])
def test_an_integer_column_keeps_values_of_other_types(start_site, make_sqlite, nulls):
    tail = [7, 2.5, 'n/a\r\n"<', b"\xff", "", "\x1b"]
    path = make_sqlite("create table mixed (v integer)")
    with closing(sqlite3.connect(path)) as direct, direct:
        direct.executemany("insert into mixed values (?)", [(value,) for value in [None] * nulls + tail])
    expected, sql = [(None,)] * nulls + [(value,) for value in tail], "select v from mixed"
    with gds.connect(start_site(f"sqlite:///{path}").factory) as session:
        assert list(session.query(sql)) == expected
        assert readers.sqlite_values(b"".join(session.export(sql, format="webrowset"))) == expected
        assert b"".join(session.export(sql)).endswith(b'\n\n7\n2.5\n"n/a\r\n""<"\n\\xff\n""\n"\x1b"\n')
        lines = b"".join(session.export(sql, format="jsonl")).splitlines()
        assert [json.loads(line)["v"] for line in lines[nulls:]] == [*tail[:3], {"base64": "/w=="}, *tail[4:]]
        with pytest.raises(ValueDoesNotFit, match=rf"Row {nulls + (1 if nulls == 5000 else 2)}, column 'v'"):
            session.query(sql).table()
        assert session.query(sql, as_text=True).table()["v"][nulls:].to_pylist()[:2] == ["7", "2.5"]


def test_whole_numbers_in_a_decimal_column_are_of_its_type(session):
    assert session.query("select * from prices").table()["price"] == pa.chunked_array([[2.0, 2.5]])
    assert session.query("select * from prices limit 1").table()["price"].type == pa.float64()
    assert session.query("select * from ids").table().to_pylist() == [{"id": 9007199254740993}]
    with pytest.raises(ValueDoesNotFit, match=r'(?s)Row 2.*asText="1"'):
        session.query("select max(0.5, 0) union all select 9007199254740993").table()


@pytest.mark.parametrize("value", [2**63, float("nan"), Decimal("1e400"), Decimal("-1e-400")])
def test_a_parameter_that_sqlite_would_change_is_refused(session, value):
    with pytest.raises(SqlError, match="cannot hold"):
        session.query("select ?", [value])


@pytest.mark.parametrize("values", ["zeroblob(900000000)", "zeroblob(70000000), zeroblob(70000000)"])
def test_a_huge_row_is_refused(session, values):
    with pytest.raises(LimitExceeded, match="128 MB"):
        session.query(f"select {values}")


def test_large_values_after_small_ones_still_come_in_small_batches(session):
    sql = f"select zeroblob(iif(i > 200, 2000000, 0)) from ({calls.ENDLESS} limit 210)"
    assert [batch.num_rows for batch in session.query(sql).batches()] == [201] + [1] * 9


def test_long_names_do_not_swell_the_chunks_of_json():
    column = Column("n" * 2000, Kind.BIGINT, "INTEGER")
    batch = pa.record_batch([pa.array(["1"] * 10000)], ["n"])
    sizes = list(map(len, JSON_LINES.encode(Rows([column], iter([batch])), WriteOptions())))
    assert (sum(sizes), max(sizes) < 5 << 20) == (10000 * 2007, True)


@pytest.mark.parametrize(
    ("sql", "values"),
    [
        ("select 1 from loose where j ->> 'zip' = ?", ["12345"]),
        ("select 1 from loose where j ->> 'size' > ? and plain = ? and plain is not ?", ["1.50", "7", "8"]),
        ("select 1 from lowered where zip = ?", ["12345"]),
        (
            "select 1 from loose where (select count(*) from loose where lower(plain) = ?) > ? and ? = ?",
            ["7", "0", "1", "1"],
        ),
    ],
)
def test_an_untyped_parameter_follows_a_value_that_has_no_declared_type(session, sql, values):
    assert calls.payload(calls.perform(session.handle, calls.query(sql, *values)), "rows") == b"1\n1\n"


def test_an_untyped_parameter_beside_a_typed_column_is_left_for_its_index():
    tokens = [(word, False) for word in ["select", "1", "where", "t", ".", "n", "=", "?"]]
    layout, values = Binder(tokens, {"n"}.__contains__).bind([Untyped("7")])
    assert (layout.sql, values) == ("select1wheret.n=?", [7])


def test_a_comparison_is_named_as_it_was_written(session):
    response = calls.perform(session.handle, calls.query("select count(*) > ?, ? from t", "0", "5"))
    assert calls.payload(response, "rows") == b"count(*) > ?,?\n1,5\n"


def test_a_column_with_an_applications_own_collation_can_be_read(start_site, tmp_path):
    with closing(sqlite3.connect(tmp_path / "phone.db")) as application:
        application.create_collation("LOCALIZED", lambda a, b: 0)
        application.executescript("create table t (name text collate LOCALIZED); insert into t values ('x')")
    with gds.connect(start_site(f"sqlite:///{tmp_path}/phone.db").factory) as session:
        assert list(session.query("select * from t")) == [("x",)]
        with pytest.raises(SqlError, match="LOCALIZED"):
            session.query("select * from t order by name")


def test_a_named_parameter_is_explained(session):
    with pytest.raises(SqlError, match=r"each parameter as \?"):
        session.query("select :name")


def test_names_that_are_not_utf_8_spoil_only_themselves(start_site, make_sqlite):
    path = make_sqlite("create table caf_ (n); create table menu (th_ text, price int); insert into menu values (1, 2)")
    path.write_bytes(path.read_bytes().replace(b"caf_", b"caf\xe9").replace(b"th_", b"th\xe9"))
    with gds.connect(start_site(f"sqlite:///{path}").factory) as session:
        assert [[column.name for column in table.columns] for table in session.schema()] == [["th\udce9", "price"]]
        assert list(session.query("select price from menu")) == [(2,)]
        for sql in ("select * from menu", "select json_extract('{}', cast(x'ff' as text))"):
            with pytest.raises(SqlError):
                session.query(sql)


def test_the_schema_has_keys_and_views_and_leaves_out_what_cannot_be_read(start_site, make_sqlite):
    path = make_sqlite("""
        create table Parent (a varchar(5) not null, b Decimal (8, 2), primary key (b, a));
        create table child (id integer primary key autoincrement, b, a, twice as (id * 2),
                            foreign key (b, a) references PARENT);
        create view names as select a from Parent;
        create table gone (n); create view broken as select n from gone; drop table gone;
    """)
    untyped = [TableColumn(name, "", True) for name in ("b", "a", "twice")]
    parent = (TableColumn("a", "VARCHAR", False, 5), TableColumn("b", "DECIMAL", True, 8, 2))
    with gds.connect(start_site(f"sqlite:///{path}").factory) as session:
        assert session.schema() == [
            Table(None, "Parent", False, parent, ("b", "a")),
            Table(
                None,
                "child",
                False,
                (TableColumn("id", "INTEGER", False), *untyped),
                ("id",),
                (ForeignKey(("b", "a"), None, "Parent", ("b", "a")),),
            ),
            Table(None, "names", True, (TableColumn("a", "VARCHAR", True, 5),)),
        ]


def test_the_owners_later_writes_are_seen(start_site, make_sqlite):
    path = make_sqlite("pragma journal_mode = wal; create table t (n)")
    with gds.connect(start_site(f"sqlite:///{path}").factory) as session, closing(sqlite3.connect(path)) as owner:
        with owner:
            owner.execute("insert into t values (1)")
        assert list(session.query("select n from t")) == [(1,)]


def test_a_missing_file_is_not_created_and_another_kind_of_file_is_refused(start_site, tmp_path):
    with pytest.raises(BadSetting, match=r"absent\.db does not exist"):
        start_site(f"sqlite:///{tmp_path}/absent.db")
    assert not list(tmp_path.iterdir())
    (tmp_path / "notes.db").write_text("not a database, " * 20)
    with pytest.raises(DatabaseUnavailable, match="not a database"):
        start_site(f"sqlite:///{tmp_path}/notes.db")


@pytest.mark.slow
def test_every_table_and_view_of_proj_equals_what_sqlite3_reads(start_site):
    path = Path("/usr/share/proj/proj.db")
    if not path.exists():
        lacking("proj.db, from the package proj-data")
    with (
        gds.connect(start_site(f"sqlite:///{path}").factory) as session,
        closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as direct,
    ):
        listed = "select name from sqlite_master where type in ('table', 'view') and name not like 'sqlite%' order by 1"
        names = [name for (name,) in direct.execute(listed)]
        assert len(names) > 30
        assert [table.name for table in session.schema()] == names
        for name in names:
            sql = f'select * from "{name}"'
            expected = list(map(repr, direct.execute(sql)))
            assert list(map(repr, session.query(sql))) == expected, name
            rowset = b"".join(session.export(sql, format="webrowset"))
            assert list(map(repr, readers.sqlite_values(rowset))) == expected, name
