"""Loads and updates in MariaDB and MySQL: values, keys and counts."""

import pyarrow as pa
import pytest

import gds
from gds.errors import SqlError, ValueDoesNotFit
from tests.calls import document
from tests.formats import awkward
from tests.writing.documents import update
from tests.writing.mariadb import AS_MADE, TABLE, csv, database_of, tables
from tests.writing.test_round_trips import FORMATS, carry, exported

pytestmark = pytest.mark.slow


@pytest.fixture(params=["mariadb", "mysql"])
def system(request):
    return request.param


@pytest.fixture
def server(request, system):
    return request.getfixturevalue(system)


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


def test_a_counter_counts_for_a_callers_sql_also_between_loads(publish, system):
    db = publish(system, "create table t (id int auto_increment primary key, n int)")
    with db.session.transaction():
        db.session.update("insert into t values (default, 1)")
        db.session.load("t", csv("id,n\n0,2\n"))
        db.session.update("insert into t values (default, 3), (?, 4), (null, 5)", [0])
    assert db.rows("select id > 0, n from t order by id") == [(0, 2), (1, 1), (1, 3), (1, 4), (1, 5)]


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
