import io
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

import gds
from gds.builder import templates
from gds.errors import BadDocument, BadInput, RequestIdTaken, SqlError, ValueDoesNotFit
from gds.rows import sort
from tests import calls
from tests.calls import document
from tests.writing.documents import count, update

pytestmark = pytest.mark.slow

TABLE = """create table t (id integer primary key, name varchar(20) not null unique);
           insert into t values (1, 'one'), (2, 'two'), (3, 'three');"""
AS_MADE = [(1, "one"), (2, "two"), (3, "three")]
BLIND = {
    "sqlite": "create table t (k text collate nocase primary key, n integer)",
    "postgresql": """create collation blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
                     create table t (k text collate blind primary key, n integer)""",
    "mariadb": "create table t (k varchar(9) character set latin1 primary key, n integer)",
    "mysql": "create table t (k varchar(9) collate utf8mb4_general_ci primary key, n integer)",
}


def change(db, text, table="t", **options):
    return db.session.load(table, io.BytesIO(f"gds_change,{text}".encode()), mode="changes", **options)


def stored(db, table="t"):
    return db.rows(f"select * from {table} order by 1")


def test_changes_insert_update_and_delete_and_can_be_repeated(publish, system):
    db = publish(system, TABLE)
    for _ in range(2):
        assert change(db, "id,name\nupdate,4,four\ndelete,1,\nINSERT,2,deux\ndelete,77,\n") == 4
        assert stored(db) == [(2, "deux"), (3, "three"), (4, "four")]
    assert change(db, "id\ndelete,3\n") == 1
    assert change(db, "id,name\n") == 0
    change(db, "id,name\ndelete,2,\ninsert,2,again\n")
    assert stored(db) == [(2, "again"), (4, "four")]
    change(db, "id,name\ninsert,5,five\n", request_id="once")
    change(db, "id\ndelete,5\n")
    change(db, "id,name\ninsert,5,five\n", request_id="once")
    assert stored(db) == [(2, "again"), (4, "four")]


def test_wrong_changes_name_their_row_and_change_nothing(publish, system):
    db = publish(system, f"{TABLE} create table keyless (id integer)")
    for text, error, message in [
        ("id,name\ndelete,1,\nupsert,2,x\n", ValueDoesNotFit, "Row 2.*'upsert' is not insert, update or delete"),
        ("id,name\ndelete,1,\n,2,x\n", ValueDoesNotFit, "Row 2.*NULL is not insert"),
        ("id,name\ndelete,1,\nupdate,2,\n", ValueDoesNotFit, "Row 2.*'name'.*does not take NULL"),
        ("id,name\nupdate,1,x\ndelete,,x\n", ValueDoesNotFit, "Row 2.*'id'.*does not take NULL"),
        ("id,name\ninsert,4,x\ndelete,1,\ndelete,4,\n", SqlError, "Row 3.*Row 1.* has the same key"),
        ("id,name\ninsert,4,x\nupdate,4,y\n", SqlError, "Row 2.*Row 1.* has the same key"),
        ("id,name\ndelete,1,\nupdate,2,new\ninsert,4,three\n", gds.GdsError, "(?i)Row 3.*unique"),
        ("name\ndelete,one\n", BadInput, "lack the column 'id'"),
        ("id\ninsert,4\n", BadInput, "lack the column 'name'"),
    ]:
        with pytest.raises(error, match=message):
            change(db, text)
    with pytest.raises(BadInput, match="first column is not gds_change"):
        db.session.load("t", pa.table({"id": [1], "name": ["x"]}), mode="changes")
    with pytest.raises(ValueDoesNotFit, match="'01' would be the same key"):
        db.session.load("t", pa.table({"gds_change": ["insert"], "id": ["01"], "name": ["x"]}), mode="changes")
    with pytest.raises(SqlError, match="no primary key"):
        change(db, "id\ndelete,1\n", "keyless")
    with pytest.raises(BadDocument, match="needs a key"):
        change(db, "id\ninsert,1\n", "new", create=True)
    assert stored(db) == AS_MADE


def test_keys_that_the_table_cannot_tell_apart_are_never_merged(publish, system):
    db = publish(system, f"{BLIND[system]}; insert into t values ('é-a', 1)")
    for other in ["é-A", *(["é-a "] if system.startswith("m") else [])]:
        for rows in (f"insert,{other},2\n", "insert,b,2\ninsert,B,3\n"):
            with pytest.raises(SqlError, match="spelled differently"):
                change(db, f"k,n\n{rows}")
        change(db, f"k,n\ndelete,{other},\n")
        assert stored(db) == [("é-a", 1)]
        change(db, f"k,n\ninsert,{other},2\ndelete,é-a,\n")
        assert stored(db) == [(other, 2)]
        change(db, f"k,n\ndelete,{other},\ninsert,é-a,1\n")


def test_two_spellings_of_one_uuid_are_not_merged(publish):
    db, key = publish("postgresql", "create table t (k uuid primary key)"), "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    with pytest.raises(ValueDoesNotFit, match=r"Row 2.*the same key as its other spellings"):
        change(db, f"k\ninsert,{key}\ninsert,{key.upper()}\n")


def test_unique_values_move_between_rows_unless_that_would_lose_something(publish, system):
    db = publish(
        system,
        f"""{TABLE} create table wider (id integer primary key, n integer unique, own integer);
            insert into wider values (1, 1, 7), (2, 2, 8);
            create table child (id integer, foreign key (id) references wider (id) on delete cascade);
            insert into child values (1)""",
    )
    change(db, "id,name\nupdate,1,two\nupdate,2,one\ninsert,4,three\nupdate,3,free\n")
    assert stored(db) == [(1, "two"), (2, "one"), (3, "free"), (4, "three")]
    with pytest.raises(gds.GdsError, match=r"(?i)unique|duplicate"):
        change(db, "id,n,own\nupdate,1,2,7\nupdate,2,1,8\n", "wider")
    assert stored(db, "child") == [(1,)]
    db.direct("drop table child")
    with pytest.raises(gds.GdsError, match=r"(?i)unique|duplicate"):
        change(db, "id,n\nupdate,1,2\nupdate,2,1\n", "wider")
    assert stored(db, "wider") == [(1, 1, 7), (2, 2, 8)]


def test_a_branch_that_has_left_a_deleted_parent_stays(publish, system):
    db = publish(
        system,
        """create table t (id integer primary key, parent integer, twice integer generated always as (2 * id) stored,
                           foreign key (parent) references t (id) on delete cascade);
           insert into t (id, parent) values (1, null), (2, 1), (3, 2)""",
    )
    change(db, "id,parent\ndelete,1,\nupdate,2,\n")
    assert stored(db) == [(2, None, 4), (3, 2, 6)]


def test_a_new_table_takes_changes_by_keys_of_every_type_that_differ_only_at_the_end(publish, system):
    db = publish(system)
    pairs = {
        "a": (2**62, 2**62 + 1),
        "b": (Decimal("12345678901234567890.01"), Decimal("12345678901234567890.02")),
        "c": (b"\0'\xff", b"\0'\xff\0"),
        "d": (datetime(2024, 1, 1, 0, 0, 0, 1), datetime(2024, 1, 1, 0, 0, 0, 2)),
        "e": (datetime(2024, 1, 1, 0, 0, 0, 1, UTC), datetime(2024, 1, 1, 0, 0, 0, 2, UTC)),
        "f": ("it's \\ %s 🐸", "it's \\ %s 🐸 "),
        "g": (0.1, 0.10000000000000002),
        "h": (date(2024, 1, 1), date(2024, 1, 2)),
        "i": (False, True),
    }
    keys = [{name: pair[name == odd] for name, pair in pairs.items()} for odd in ["", *pairs]]

    def send(*changes):
        rows = [{"gds_change": what, **key, "n": n} for what, key, n in changes]
        table = pa.Table.from_pylist(rows)
        db.session.load("new", table, mode="changes", create=True, key=list(pairs))

    send(*(("insert", key, n) for n, key in enumerate(keys)))
    send(("delete", keys[0], None), ("update", keys[1], 77))
    assert db.rows("select n from new order by n") == [(n,) for n in [*range(2, 10), 77]]
    assert len(db.rows("select * from new")[0]) == len(pairs) + 1
    send(*(("delete", key, 0) for key in keys))
    assert stored(db, "new") == []


def test_many_changes_in_any_order_leave_what_a_dictionary_has(publish, system, monkeypatch):
    monkeypatch.setattr(sort, "_RUN_BYTES", 20_000)
    db, chance, model = publish(system, "create table t (id integer primary key, n integer)"), random.Random(7), {}
    for turn in range(3):
        rows = [(chance.choice(["insert", "update", "delete"]), key, turn) for key in chance.sample(range(3000), 2000)]
        table = pa.table(list(zip(*rows, strict=True)), ["gds_change", "id", "n"])
        db.session.load("t", pa.Table.from_batches(table.to_batches(300)), mode="changes")
        model |= {key: None if what == "delete" else n for what, key, n in rows}
    assert stored(db) == sorted((key, n) for key, n in model.items() if n is not None)


def test_numbered_requests_share_one_entry_in_the_ledger(publish, system):
    db = publish(system, "create table t (n integer)")

    def send(number, named='requestId="series"'):
        start, request = "<gridDataServicePerform", document(update("insert into t values (1)"))
        return db.session.perform(request.replace(start, f'{start} {named} requestNumber="{number}"'))

    assert [send(number) for number in (1, 1, 2, 10, 10)] == [{"u": count(1)}] * 5
    with pytest.raises(RequestIdTaken, match="later requestNumber 10"):
        send(2)
    with pytest.raises(BadDocument, match="needs a requestId"):
        send(11, "")
    assert db.rows("select count(*), (select count(*) from gds_ledger) from t") == [(3, 1)]


def test_a_sender_that_never_begins_does_not_hold_up_its_own_retry(publish):
    db = publish("sqlite", TABLE)
    abandoned = templates.load({"tableName": "t", "mode": "changes"}, [], "csv", {}, "once").decode()
    calls.call(dead := calls.create(db.site.factory), f"<g:perform>{abandoned}</g:perform>")
    assert change(db, "id\ndelete,1\n", request_id="once") == 1
    assert calls.status(dead) == "PROCESSING"
