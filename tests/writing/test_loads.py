import io
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pyarrow as pa
import pytest

import gds
from gds.errors import BadInput, NotFound, SqlError, ValueDoesNotFit
from tests import calls
from tests.calls import document, query
from tests.servers.programs import eventually
from tests.writing.documents import count, fed, load, update

TABLE = """create table t (id integer primary key, name varchar(20), note varchar(20) default 'none');
           insert into t values (1, 'one', 'a'), (2, 'two', 'b');"""
AS_MADE = [(1, "one", "a"), (2, "two", "b")]


@pytest.fixture
def db(publish, system):
    return publish(system, TABLE)


def csv(text):
    return io.BytesIO(text.encode())


def stored(db):
    return db.rows("select * from t order by id")


def test_columns_match_by_name_in_any_case_and_order(db):
    assert db.session.load("T", csv("NAME, Id \nthree,3\n")) == 1
    assert stored(db) == [*AS_MADE, (3, "three", "none")]


def test_a_line_of_commas_is_an_empty_row_where_the_table_could_not_hold_it(db):
    assert db.session.load("t", csv("id,name\n3,three\n,\n4,four\n")) == 2


def test_upsert_changes_the_given_columns_and_the_last_of_a_key_stands(db):
    assert db.session.load("t", csv("id,name\n2,first\n3,three\n2,last\n"), mode="upsert") == 3
    assert stored(db) == [AS_MADE[0], (2, "last", "b"), (3, "three", "none")]


def test_replace_leaves_only_the_new_rows(db):
    db.session.load("t", csv("id,name\n2,new\n"), mode="replace")
    assert stored(db) == [(2, "new", "none")]


def test_readers_never_see_half_a_replace(db):
    with gds.connect(db.site.factory) as other, db.session.transaction():
        db.session.load("t", csv("id\n7\n"), mode="replace")
        assert list(other.query("select count(*) from t")) == [(2,)]


def test_replaces_at_once_leave_the_rows_of_one(db):
    def replace(number):
        with gds.connect(db.site.factory) as session:
            session.load("t", pa.table({"id": range(number * 5000, number * 5000 + 5000)}), mode="replace")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(replace, range(3)))
    assert db.rows("select count(*), max(id) - min(id) from t") == [(5000, 4999)]


def test_replace_does_not_empty_other_tables_by_their_foreign_keys(publish, system):
    child = "create table child (id integer, foreign key (id) references t (id) on delete cascade)"
    db = publish(system, f"{TABLE} {child}; insert into child values (1)")
    with pytest.raises(SqlError, match="would also change 'child'"):
        db.session.load("t", csv("id\n1\n"), mode="replace")
    with pytest.raises(gds.GdsError, match=r"(?i)foreign key"):
        db.session.load("child", csv("id\n2\n77\n"))
    assert db.rows("select * from child") == [(1,)]


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_a_duplicate_key_in_the_last_row_is_named_and_changes_nothing(db, mode):
    rows = "".join(f'{n},"two\nlines"\n' for n in range(3, 60_000))
    with pytest.raises(gds.GdsError, match=r"Row 59998\b"):
        db.session.load("t", csv(f"id,name\n{rows}3,again\n"), mode=mode)
    assert stored(db) == AS_MADE


def test_an_upsert_names_the_row_that_breaks_a_constraint(publish, system):
    db = publish(system, "create table t (id integer primary key, n integer, check (n > 0))")
    rows = "".join(f"{n},{1 if n != 777 else 0}\n" for n in range(1, 2000))
    with pytest.raises(gds.GdsError, match=r"Row 777\b"):
        db.session.load("t", csv(f"id,n\n{rows}"), mode="upsert")
    assert db.rows("select * from t") == []


@pytest.mark.parametrize(
    ("table", "text", "error", "message"),
    [
        ("tt", "id\n3\n", NotFound, "no table 'tt'.*\n.*Did you mean 't'"),
        ("t", "id,nmae\n3,x\n", NotFound, "no column 'nmae'.*\n.*Did you mean 'name'"),
        ("t", "id,ID\n3,4\n", BadInput, "Two columns"),
        ("t", "id,name\n,x\n", ValueDoesNotFit, "Row 1.*column 'id'.*NULL"),
    ],
)
def test_a_wrong_load_says_what_is_wrong(db, table, text, error, message):
    with pytest.raises(error, match=message):
        db.session.load(table, csv(text))
    assert stored(db) == AS_MADE


def test_create_makes_a_table_with_its_key(db):
    assert db.session.load("made", csv("id,price,code\n1,9.5,007\n2,10.25,8\n"), create=True, key="ID") == 2
    (made,) = (it for it in db.session.schema() if it.name == "made")
    assert made.primary_key == ("id",)
    assert list(db.session.query("select code from made where price < 10")) == [("007",)]
    with pytest.raises(SqlError, match="already exists"):
        db.session.load("made", csv("id\n3\n"), create=True)
    assert db.session.load("made", csv("id,price\n3,12345.125\n"), create=True, mode="append") == 1


def test_a_new_table_compares_numbers_and_dates_as_other_programs_print_them(db):
    rows = "id,share,ratio,day\n1,.097,8.3945900000000009,Jan 1 2000\n2,-.5,10.20372,Feb 1 1999\n"
    db.session.load("made", csv(rows), create=True)
    assert db.rows("select id from made where ratio < 9 and share > 0.05") == [(1,)]
    assert db.rows("select id from made order by day") == [(2,), (1,)]


def test_a_failed_create_leaves_no_table(db):
    with pytest.raises(gds.GdsError, match=r"Row 2\b"):
        db.session.load("made", csv("id\n1\n1\n"), create=True, key="id")
    assert [it.name for it in db.session.schema()] == ["t"]
    db.session.load("made", csv("id\n1\n"), create=True)


@pytest.mark.parametrize("name", ["Two Words", 'a"b`c', "it's", "a.b", "100%", "%s", "select", "a?", "東京"])
def test_awkward_names_are_loaded_exactly(db, name):
    rows = pa.table({name: [1, 2], "order": ["a", "b"]})
    db.session.load(name, rows, create=True, key=name)
    db.session.load(name, rows.slice(1), mode="upsert")
    (made,) = (it for it in db.session.schema() if it.name == name)
    assert [column.name for column in made.columns] == [name, "order"]
    quote = "`" if db.system in ("mariadb", "mysql") else '"'
    quoted = quote + name.replace(quote, quote * 2) + quote
    insert = f"insert into {quoted} ({quoted}) values ?"
    assert db.session.perform(document(query("select 3"), update(insert, fed("rows")))) == {"u": count(1)}
    assert list(db.session.query(f"select {quoted} from {quoted} order by 1")) == [(1,), (2,), (3,)]


def test_a_table_in_another_schema_is_found_by_its_dotted_name(publish):
    db = publish(
        "postgresql",
        "reset role; create schema lab authorization writer; set role writer; create table lab.t (n int)",
    )
    db.session.load("lab.t", csv("n\n1\n"))
    db.session.load("lab.made", csv("n\n2\n"), create=True)
    assert db.rows("select * from lab.t, lab.made") == [(1, 2)]


def test_a_query_larger_than_a_pipe_loads_into_its_own_database(db):
    digits = "with recursive d(i) as (select 0 union all select i + 1 from d where i < 499)"
    rows = query(f"{digits} select 10 + a.i * 500 + b.i as id, 'twenty characters...' as name from d a, d b")
    assert db.session.perform(document(rows, load("t"))) == {"load": count(250_000)}
    (activity,) = db.session.service_data("runningRequests")[0].iterfind(".//{*}activity[@name='load']")
    assert activity.get("rows") == "250000"


def test_a_source_that_fails_late_commits_nothing(publish):
    db = publish("postgresql", "create table t (n integer)")
    with pytest.raises(SqlError, match="division by zero"):
        db.session.perform(document(query("select 1/(500000-i) as n from generate_series(1,600000) i"), load("t")))
    assert db.rows("select * from t") == []


def test_a_sender_that_dies_midway_commits_nothing(db):
    source = '<inputStream name="in"><toLocal name="rows"/></inputStream>'
    calls.perform(db.session.handle, source, load("t", 'mode="replace"', element="csvStream"))
    body = b"id\n" + b"".join(b"%d\n" % n for n in range(600_000))
    url = urlsplit(db.session.handle)
    with socket.create_connection((url.hostname, url.port)) as sender:
        head = f"PUT {url.path}/streams/in HTTP/1.1\r\nHost: {url.netloc}\r\nContent-Length: {len(body) + 1}\r\n\r\n"
        sender.sendall(head.encode() + body)
    eventually(lambda: calls.status(db.session.handle) == "TERMINATED")
    assert stored(db) == AS_MADE


@pytest.mark.parametrize(
    "script",
    [
        "create table base (id int primary key, n int); create view t as select * from base",
        "create table t (id int primary key, n int); alter table t enable row level security, force row level security;"
        "create policy positive on t using (id > 0)",
        "create table t (id int generated always as identity primary key, n int, m int generated always as (n) stored)",
        "create table t (id int primary key, n int) partition by range (id); create table p partition of t default",
    ],
)
def test_postgresqls_other_kinds_of_table_load(publish, script):
    db = publish("postgresql", script)
    db.session.load("t", csv("id,n\n5,6\n"))
    assert db.rows("select id, n from t") == [(5, 6)]


def test_a_sqlite_table_that_ignores_conflicts_still_refuses_a_duplicate(publish):
    db = publish("sqlite", "create table t (id integer unique on conflict ignore)")
    with pytest.raises(SqlError, match="Row 2"):
        db.session.load("t", csv("id\n1\n1\n"))


def test_a_sqlite_trigger_keeps_its_own_way_with_conflicts(publish):
    trigger = "create trigger note after insert on t begin insert or ignore into tags values (new.tag); end"
    db = publish("sqlite", f"create table t (tag text); create table tags (tag text primary key); {trigger}")
    assert db.session.load("t", csv("tag\na\na\n")) == 2
    assert db.rows("select * from tags") == [("a",)]
