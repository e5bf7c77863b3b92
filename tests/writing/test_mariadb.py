"""What is particular to writing to MariaDB and MySQL."""

import io
from contextlib import closing

import pyarrow as pa
import pytest

import gds
from gds.core.cancellation import Cancellation
from gds.errors import BadSetting, DatabaseUnavailable, NotPermitted, SqlError, ValueDoesNotFit
from gds.resources.mariadb import create
from gds.resources.relational import LoadMode, RowRefused
from gds.resources.sql.statement import Statement, TableName
from gds.rows import Column, Kind, Rows
from tests import calls
from tests.calls import document, query
from tests.formats import awkward
from tests.servers.programs import eventually
from tests.writing.documents import call, count, fed, load, update
from tests.writing.test_round_trips import FORMATS, carry, exported

TABLE = "create table t (id int primary key, name varchar(9) unique); insert into t values (1, 'one');"
AS_MADE = [(1, "one")]


@pytest.fixture(params=["mariadb", "mysql"])
def system(request):
    return request.param


@pytest.fixture
def server(request, system):
    return request.getfixturevalue(system)


def csv(text):
    return io.BytesIO(text.encode())


def tables(db):
    return [name for (name,) in db.rows("show tables")]


def database_of(db):
    return db.settings["url"].rpartition("/")[2]


REFUSED = None
# The column's type, a value as text, and what a query then gives.
CASES = [
    ("binary(2)", b"a", REFUSED),
    ("binary(2)", b"a\0", "\\x6100"),
    ("varbinary(1)", b"ab", REFUSED),
    ("geometry", b"no shape", REFUSED),
    ("char(4)", "a ", REFUSED),
    ("char(4)", "a   ", "a"),
    ("tinytext", "a" * 255 + " ", REFUSED),
    ("text character set latin1", "東", REFUSED),
    ("text character set utf8mb3", "🐸", REFUSED),
    ("text", "\\'\0\x1a\"),(", "\\'\0\x1a\"),("),
    ("enum('a', 'b')", "2", REFUSED),
    ("enum('a', 'b')", "A", REFUSED),
    ("enum('a', 'b')", "a ", REFUSED),
    ("enum('2', '1')", "1", "1"),
    (r"enum('it''s \\ (.)')", "it's \\ (.)", "it's \\ (.)"),
    ("set('a', 'b')", "3", REFUSED),
    ("set('a', 'b')", "a,B", REFUSED),
    ("set('a', 'b')", "", ""),
    ("year", "24", REFUSED),
    ("year", "0024", REFUSED),
    ("year", "1900", REFUSED),
    ("year", "0", "0"),
    ("bit(4)", "10", REFUSED),
    ("bit(4)", "0010", "0010"),
    ("bit(1)", "true", "1"),
    ("boolean", "f", "0"),
    ("boolean", "7", "7"),
    ("boolean", "0.5", REFUSED),
    ("float(7,2)", "1.005", REFUSED),
    ("float(7,2)", "1.01", "1.01"),
    ("double(7,2)", "1e-7", REFUSED),
    ("float", "3.4028235e+38", "3.4028235e+38"),
    ("float", "7.038531e-26", "7.038531e-26"),
    ("double", "NaN", REFUSED),
    ("decimal(5,2)", "-Infinity", REFUSED),
    ("int unsigned", "-1", REFUSED),
    ("bigint unsigned", "18446744073709551615", "18446744073709551615"),
    ("bigint unsigned", "18446744073709551616", REFUSED),
    ("date", "infinity", REFUSED),
    ("date", "0044-03-15 BC", REFUSED),
    ("date", "0044-03-15", "0044-03-15"),
    ("date", "12345-01-01", REFUSED),
    ("datetime", "2024-03-10 08:00:00.5", REFUSED),
    ("datetime", "2024-03-10 08:00+05:45", REFUSED),
    ("timestamp null", "2024-03-10 08:00+05:45", "2024-03-10 02:15:00+00"),
    ("timestamp null", "1960-01-01 00:00Z", REFUSED),
    ("time", "839:00:00", REFUSED),
    ("json", "[1,", REFUSED),
]
ON_MYSQL = [("json", "[12345678901234567890123]", REFUSED), ("json", '{"a": 1, "a": 2}', REFUSED)]
ON_MARIADB = [(sql_type, text, text) for sql_type, text, _ in ON_MYSQL]


def test_what_the_server_would_change_in_silence_is_refused(publish, system):
    cases = CASES + (ON_MYSQL if system == "mysql" else ON_MARIADB)
    db = publish(system, f"create table t ({', '.join(f'c{n} {case[0]}' for n, case in enumerate(cases))})")
    found = []
    for index, (sql_type, value, _) in enumerate(cases):
        try:
            db.session.load("t", pa.table({f"c{index}": [None, value]}))
        except gds.GdsError as error:
            assert str(error).startswith("Row 2"), (sql_type, value)
            assert isinstance(error, ValueDoesNotFit) or sql_type in ("json", "geometry"), (sql_type, value)
            found.append((sql_type, value, REFUSED))
        else:
            table = db.session.query(f"select c{index} from t where c{index} is not null", as_text=True).table()
            found.append((sql_type, value, table[0][0].as_py()))
    assert found == cases
    assert db.rows("select count(*) from t") == [(2 * sum(it is not REFUSED for *_, it in cases),)]


def test_its_own_awkward_values_come_back_in_every_format(publish, system):
    # No strict connection can write this day, though a table can hold it.
    script = awkward.MARIADB_SCRIPT.replace("2023-02-29", "2023-02-00")
    db = publish(system, f"{script} insert into awkward (c1) values ('a'); create table back like awkward")
    as_text = [case.sql for case in awkward.MARIADB if case.arrow is awkward.DOES_NOT_FIT]
    for row_format in FORMATS:
        carry(db, "awkward", db, "back", row_format, as_text, mode="replace")
        assert exported(db, "back") == exported(db, "awkward"), row_format
    for row_format in ("webrowset", "lossless"):
        carry(db, "awkward", db, row_format, row_format, create=True)
        assert exported(db, row_format) == exported(db, "awkward"), row_format


def test_a_zero_date_is_no_date_in_postgresql(publish, system):
    source = publish(system, "create table t (d date); insert into t values (null), ('1970-01-01'), ('0000-00-00')")
    target = publish("postgresql", "create table t (d date)")
    with pytest.raises(ValueDoesNotFit, match=r"Row 3\b.*column 'd'"):
        carry(source, "t", target, "t", "webrowset")
    assert target.rows("select * from t") == []


def test_a_counter_keeps_a_zero_and_takes_no_null(publish, system):
    db = publish(system, "create table t (id int auto_increment primary key, n int, m int as (n + 1))")
    db.session.load("t", csv("id,n\n0,5\n"))
    db.session.load("t", csv("n\n6\n"))
    with pytest.raises(ValueDoesNotFit, match="NULL"):
        db.session.load("t", csv("id,n\n,7\n"))
    assert db.rows("select * from t") == [(0, 5, 6), (1, 6, 7)]


def test_a_row_larger_than_the_server_takes_is_named(publish, system):
    db = publish(system, "create table t (b longblob)")
    with pytest.raises(SqlError, match=r"Row 2\b.*max_allowed_packet"):
        db.session.load("t", pa.table({"b": [b"", bytes(34 << 20)]}))
    assert db.rows("select * from t") == []


def test_an_upsert_goes_by_the_primary_key_alone(publish, system):
    db = publish(system, TABLE)
    with pytest.raises(SqlError, match=r"Row 2\b.*another primary key"):
        db.session.load("t", csv("id,name\n2,two\n3,one\n"), mode="upsert")
    with pytest.raises(SqlError, match=r"Row 2\b.*Duplicate entry 'two'"):
        db.session.load("t", csv("id,name\n2,two\n1,two\n"), mode="upsert")
    assert db.rows("select * from t") == AS_MADE


def test_a_replace_keeps_the_tables_triggers_and_the_keys_that_refer_to_it(publish, system):
    db = publish(
        system,
        f"""{TABLE} create table child (id int, foreign key (id) references t (id));
            create trigger shout before insert on t for each row set new.name = upper(new.name)""",
    )
    db.session.load("t", csv("id,name\n2,two\n"), mode="replace")
    db.direct("insert into child values (2)")
    assert db.rows("select * from t") == [(2, "TWO")]


def test_a_replace_does_not_cascade_for_a_login_with_grants_on_single_tables(make_database, start_site, server, system):
    db = make_database(
        system,
        """create table seen (id int primary key); create table unseen like seen; create table audited like seen;
           create table strict like seen; create table log (id int);
           create table tree (id int primary key, up int, foreign key (up) references tree (id) on delete cascade);
           create table child (a int, b int, foreign key (a) references strict (id) on update cascade,
                               constraint `a"b` foreign key (b) references seen (id) on delete set null);
           create table secret (id int, foreign key (id) references unseen (id) on delete cascade);
           create trigger noted after delete on audited for each row insert into log values (old.id);
           insert into seen values (1); insert into unseen values (1);
           insert into child values (null, 1); insert into secret values (1)""",
    )
    name, granted = database_of(db), ["seen", "unseen", "audited", "strict", "tree", "child"]
    server.create_login("granted")
    server.execute(";".join(f"grant select, insert, update, delete on {name}.{it} to granted" for it in granted))
    site = start_site(resources={"data": db.settings | {"write_url": server.url(name, "granted")}})
    with gds.connect(site.factory) as session:
        for table, words in [("seen", "would also change 'child'"), ("unseen", "cannot see")]:
            with pytest.raises(SqlError, match=words):
                session.load(table, csv("id\n2\n"), mode="replace")
        assert [session.load(it, csv("id\n2\n"), mode="replace") for it in ("audited", "strict", "tree")] == [1] * 3
    assert db.rows("select b, id from child, secret") == [(1, 1)]


def test_an_update_counts_the_rows_that_it_matches(publish, system):
    session = publish(system, TABLE).session
    assert session.update("update t set name = name") == 1
    assert session.update("replace into t values (1, 'new')") == 1
    assert session.update("insert into t values (1, 'a'), (2, 'b') on duplicate key update name = 'c'") == 2
    assert session.update("insert ignore into t values (1, 'd'), (3, 'e')") == 1
    assert session.update("insert into t select id + 9, null from t where id < 0") == 0


@pytest.mark.parametrize("sql", ["insert ignore into t values (2, 'far too long')", "update price set p = 1.005"])
def test_a_warning_about_a_changed_value_fails_the_update(publish, system, sql):
    db = publish(system, f"{TABLE} create table price (p decimal(5,2)); insert into price values (2)")
    with pytest.raises(SqlError, match="would change a value"):
        db.session.update(sql)
    assert db.rows("select * from t, price") == [(1, "one", 2)]


def test_a_definition_stands_alone_and_cannot_make_a_database(publish, system):
    db = publish(system, TABLE)
    with pytest.raises(gds.GdsError, match=r"only|alone"):
        db.session.perform(document(update("delete from t", name="a"), update("create table made (n int)")))
    with pytest.raises(SqlError, match="a schema is a database"):
        db.session.update(f"drop schema {database_of(db)}")
    assert (db.rows("select * from t"), tables(db)) == (AS_MADE, ["t"])


PROCEDURES = f"""{TABLE}
    create procedure listing(in most int) select id, name, cast(1.2345678 as float) as f from t where id <= most;
    create procedure outs(in a int, out day date, inout b decimal(5,2)) set day = '2024-02-29', b = a * b;
    create procedure two(out n int) begin select 1 as a; set n = 2; end;
    create procedure more() insert into t values (2, 'two'), (3, 'three');
    create procedure drift() set time_zone = '+09:00', foreign_key_checks = 0;
    create procedure scratch() begin create temporary table s select 2 as n; insert into t select n, n from s; end;
    create procedure commits() begin delete from t; commit; end;
    create procedure restarts() begin delete from t; start transaction; end;
    create procedure defines() begin delete from t; create table made (n int); end;
    create procedure dynamic() begin delete from t; prepare s from 'commit'; execute s; end;
    create procedure fails() begin delete from t; select 1; signal sqlstate '45000' set message_text = 'No!'; end;
"""
ROWS = '<csvStream name="rows"/>'


def test_a_procedure_gives_its_rows_its_out_parameters_or_its_count(publish, system):
    db = publish(system, PROCEDURES)

    def called(*arguments):
        return db.session.perform(document(call(*arguments)))

    nil = 'xmlns:i="http://www.w3.org/2001/XMLSchema-instance" i:nil="true"'
    given = f'<sqlParameter position="1" {nil}/><sqlParameter position="2">1.25</sqlParameter>'
    assert called("listing(5)", ROWS) == {"rows": b"id,name,f\n1,one,1.2345678\n"}
    assert called("outs(2, ?, ?)", ROWS, given) == {"rows": b"day,b\n2024-02-29,2.50\n"}
    assert called("two(@unused)", ROWS) == {"rows": b"a\n1\n"}
    with pytest.raises(SqlError, match="more than one result"):
        called("two(?)", ROWS, f'<sqlParameter position="1" {nil}/>')
    with pytest.raises(SqlError, match="for each OUT parameter"):
        called("two(null)", ROWS)
    with pytest.raises(SqlError, match="returns no rows"):
        called("more", ROWS)
    assert called("{call more()}") == {"p": count(2)}
    with db.session.transaction():
        called("drift")
        assert list(db.session.query("select @@time_zone, @@foreign_key_checks")) == [("+00:00", 1)]


def test_a_procedure_may_use_a_temporary_table(publish, system):
    db = publish(system, PROCEDURES)
    if system == "mysql":
        with pytest.raises(SqlError) as raised:
            db.session.perform(document(call("scratch")))
        db.direct(raised.value.hint.partition("run: ")[2])
    db.session.perform(document(call("scratch")))
    assert db.rows("select * from t order by id") == [*AS_MADE, (2, "2")]


def test_a_procedure_cannot_commit(publish, system):
    db = publish(system, PROCEDURES)
    for name in ("commits", "restarts", "defines", "dynamic", "fails"):
        with pytest.raises(SqlError, match="No!" if name == "fails" else "may not commit"):
            db.session.perform(document(call(name)))
        assert (db.rows("select * from t"), tables(db)) == (AS_MADE, ["t"])


UNSAFE = f"""{TABLE}
    create table plain (n int) engine = MyISAM; create table heap (n int) engine = MEMORY;
    create table logged (n int);
    create trigger log after insert on logged for each row insert into plain values (new.n);
    create view seen as select n from plain;
    create definer = writer function noted() returns int begin insert into `plain` values (1); return 1; end;
    create definer = writer procedure inner_one() update heap set n = 1;
    create definer = writer procedure outer_one() call inner_one;
    create procedure hidden() insert into plain values (1);
    create procedure hidden_with_scratch() begin create temporary table s (n int); call hidden; end;
    create procedure hidden_with_results() begin call hidden; select 1; select 2; select 3; end;
    create procedure hidden_and_slow() begin call hidden; do sleep(30); end;
    create procedure hidden_and_failing() begin call hidden; signal sqlstate '45000' set message_text = 'No!'; end;
"""


def test_a_table_that_cannot_roll_back_is_not_written(publish, system):
    db = publish(system, UNSAFE)
    for activities in [
        [update("insert into plain values (1)")],
        [update(f'insert low_priority "{database_of(db)}".plain set n = 1')],
        [update("update t, plain set n = 1")],
        [update("delete from heap")],
        [update("insert into logged values (1)")],
        [update("insert into seen values (1)")],
        [update("update t set id = noted()")],
        [call("outer_one")],
        [query("select 1 as n"), load("plain")],
        [query("select 1 as n"), load("logged")],
    ]:
        with pytest.raises(SqlError, match=r"'(plain|heap)' uses the engine"):
            db.session.perform(document(*activities))
    assert db.rows("select * from plain union all select * from logged") == []
    db.direct("insert into plain values (7)")
    assert db.session.update("insert into t select n, replace('a', 'a', 'b') from plain") == 1


@pytest.mark.parametrize("name", ["hidden", "hidden_and_failing"])
def test_such_a_write_that_could_not_be_foreseen_is_reported(publish, system, name):
    """A login cannot read the text of another's procedure."""
    db = publish(system, UNSAFE)
    with pytest.raises(SqlError, match="That change stays"):
        db.session.perform(document(update("delete from t"), call(name)))
    assert db.rows("select * from t, plain") == [(1, "one", 1)]


@pytest.mark.parametrize("name", ["hidden_with_results", "hidden_and_slow"])
def test_so_is_one_by_a_procedure_that_was_cut_short(publish, system, name):
    db = publish(system, UNSAFE, query_seconds=1)
    with pytest.raises(gds.GdsError, match="cannot roll back"):
        db.session.perform(document(update("delete from t"), call(name, ROWS)))
    assert db.rows("select * from t, plain") == [(1, "one", 1)]


def test_so_is_one_that_a_temporary_table_hides(publish):
    db = publish("mariadb", UNSAFE)
    with pytest.raises(SqlError, match=r"(?s)Duplicate.*cannot roll back"), db.session.transaction():
        db.session.perform(document(call("hidden_with_scratch")))
        db.session.update("insert into t values (1, 'again')")
    assert db.rows("select * from t, plain") == [(1, "one", 1)]
    with pytest.raises(SqlError, match="Duplicate") as raised:
        db.session.update("insert into t values (1, 'again')")
    assert "roll back" not in str(raised.value)


def test_a_block_that_raises_its_own_exception_learns_what_the_rollback_left(publish):
    db = publish("mariadb", UNSAFE)
    with pytest.raises(KeyError) as raised, db.session.transaction():
        db.session.perform(document(call("hidden_with_scratch")))
        raise KeyError("ours")
    assert "cannot roll back" in raised.value.__notes__[0]
    assert db.rows("select * from plain") == [(1,)]


def test_a_new_table_appears_with_the_other_writes_or_not_at_all(publish, system):
    db = publish(system, TABLE)
    with pytest.raises(SqlError, match="gets its name at the commit"), db.session.transaction():
        db.session.update("delete from t")
        db.session.load("made", csv("k\na\n"), create=True)
        db.session.query("select * from made")
    eventually(lambda: tables(db) == ["t"])
    assert db.rows("select * from t") == AS_MADE
    with db.session.transaction():
        db.session.update("delete from t")
        db.session.load("made", pa.table({"k": ["a", "A"]}), create=True, key="k")
        db.session.perform(document(query("select 'a '"), update("insert into made values ?", fed("rows"))))
        assert [it.name for it in db.session.schema()] == ["t"]
    assert (tables(db), db.rows("select * from t")) == (["made", "t"], [])
    assert db.rows("select * from made order by k") == [("A",), ("a",), ("a ",)]


def test_a_name_that_cannot_be_given_commits_nothing(publish, system):
    db = publish(system, TABLE)
    for name in ("blank ", "x" * 65, "東" * 64, "🐸", "taken"):
        with pytest.raises(SqlError), db.session.transaction():
            db.session.update("delete from t")
            db.session.load(name, csv("n\n1\n"), create=True)
            db.direct("create table taken (n int)")
    eventually(lambda: tables(db) == ["t", "taken"])
    assert db.rows("select * from t") == AS_MADE


@pytest.mark.parametrize("moment", ["before the commit", "after the commit"])
def test_a_stage_that_a_crash_leaves_is_settled_at_the_next_start(make_database, open_url, server, system, moment):
    db = make_database(system, TABLE)
    writes, signal, column = open_url(**db.settings).begin(Cancellation()), Cancellation(), Column("n", Kind.TEXT, "")
    writes.update(Statement(("delete from t",)), [[]], signal)
    target = writes.create(TableName(None, "made"), [column], [], signal)
    writes.load(target, Rows([column], iter([pa.record_batch({"n": ["kept"]})])), LoadMode.APPEND, signal)
    open_url(**db.settings)
    assert len(tables(db)) == 3, "a stage that is in use stays"

    def connections():
        return db.rows("select id from information_schema.processlist where db = database() and user = 'writer'")

    def crash(*_):
        for (number,) in connections():
            server.execute(f"kill {number}")
        eventually(lambda: not connections())
        raise SystemExit

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(create, "check_is_free" if moment == "before the commit" else "settle", crash)
        eventually(lambda: len(connections()) == 2)
        writes.commit(signal)
    open_url(**db.settings)
    if moment == "before the commit":
        assert (tables(db), db.rows("select * from t")) == (["t"], AS_MADE)
    else:
        assert (tables(db), db.rows("select * from made left join t on true")) == (
            ["made", "t"],
            [("kept", None, None)],
        )
    writes.abort()


def test_a_lost_connection_is_not_blamed_on_a_row(make_database, open_url, server, system):
    db = make_database(system, TABLE)
    writes = open_url(**db.settings).begin(Cancellation())

    def runs():
        yield [2]
        ((number,),) = db.rows("select max(id) from information_schema.processlist where user = 'writer'")
        server.execute(f"kill {number}")
        yield [3]

    with pytest.raises((DatabaseUnavailable, RowRefused)) as raised:
        writes.update(Statement(("insert into t (id) values (", ")")), runs(), Cancellation())
    writes.abort()
    assert (raised.type, db.rows("select * from t")) == (DatabaseUnavailable, AS_MADE)


def test_destroying_the_session_ends_a_wait_for_a_lock(publish, server, system):
    db = publish(system, TABLE)
    with closing(server.connect(database_of(db))) as owner:
        owner.begin()
        owner.cursor().execute("select * from t for update")
        handle = calls.create(db.site.factory)
        calls.perform(handle, update("update t set name = 'waits'"), calls.stream(source="u"))
        eventually(lambda: server.running("'waits'"))
        calls.call(handle, "<o:destroy/>")
        eventually(lambda: not server.running("'waits'"))
    assert db.rows("select * from t") == AS_MADE


def test_a_login_that_cannot_create_is_told_so_and_leaves_nothing(make_database, start_site, server, system):
    db = make_database(system, TABLE)
    name = database_of(db)
    server.create_login("modest")
    server.execute(f"grant select, insert on {name}.t to modest")
    site = start_site(resources={"data": db.settings | {"write_url": server.url(name, "modest")}})
    with gds.connect(site.factory) as session:
        with pytest.raises(NotPermitted) as raised:
            session.update("insert into t (id) values (2)", request_id="once")
        db.direct(raised.value.hint.partition("run: ")[2].replace("LOGIN", "modest"))
        assert [session.update("insert into t (id) values (2)", request_id="once") for _ in range(2)] == [1, 1]
        server.execute(f"grant create, insert on {name}.* to modest")
        with pytest.raises(SqlError, match="denied"):
            session.load("made", csv("n\n1\n"), create=True)
    assert tables(db) == ["gds_ledger", "t"]
    server.execute("grant file on *.* to modest")
    with pytest.raises(BadSetting, match=r"resources.data.write_url.*FILE"):
        start_site(resources={"data": db.settings | {"write_url": server.url(name, "modest")}})


def test_databases_are_created_and_dropped(publish, server, system):
    db = publish(system, settings={"manage_databases": True})
    server.execute("grant create, drop on `lab%`.* to writer")

    def manage(action, name):
        inside = f'<{action}Database name="{name}"/>'
        db.session.perform(document(f'<relationalResourceManagement name="m">{inside}</relationalResourceManagement>'))
        return server.execute("show databases like 'lab%'")

    assert manage("create", "lab `1") == [("lab `1",)]
    assert manage("drop", "lab `1") == []
    for action, name in [("drop", database_of(db)), ("create", "elsewhere")]:
        with pytest.raises(SqlError, match=r"publishes|denied"):
            manage(action, name)
