"""What SQLite would take to mean something else: a mistyped name in double quotes, and a short offset from UTC."""

import io
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from gds.errors import SqlError
from tests.calls import document, query
from tests.writing.documents import fed, update
from tests.writing.test_round_trips import FORMATS, carry

SCRIPT = """
    create table t (name text, "a ""b"" `c`" int); insert into t values ('keep', 1), ('drop', 2);
    create table log (what text check (what <> "never"));
    create view old as select name from t where name = "keep";
    create trigger noted after delete on t begin insert into log values ("deleted"); end;
"""


@pytest.mark.parametrize(
    "sql",
    [
        """delete from t where "nmae" <> 'keep'""",
        'update t set name = "nmae"',
        'insert into t (name) select "nmae" from t',
        'with w as (select "nmae" as n from t) delete from t where name not in (select n from w)',
        'create table made as select "nmae" from t',
        'create table made (name text check ("nmae" <> 1))',
        'create view made (n) as select "nmae" from t',
        'create unique index made on t (name) where "nmae" is null',
        'create index made on t ("nmae")',
        'alter table t add column loud as (upper("nmae"))',
    ],
)
def test_a_mistyped_name_changes_nothing(publish, sql):
    db = publish("sqlite", SCRIPT)
    before = db.rows("select * from sqlite_master, t")
    with pytest.raises(SqlError, match="no such column: nmae"):
        db.session.update(sql)
    assert db.rows("select * from sqlite_master, t") == before


def test_a_mistyped_name_is_no_string_in_a_query(publish):
    session = publish("sqlite", SCRIPT).session
    for ask in (session.query, session.estimate):
        for sql in ('select "nmae" from t', 'select * from t where "nmae" <> 1', 'select * from t order by "nmae"'):
            with pytest.raises(SqlError, match=r"(?s)no such column: nmae.*single quotes"):
                ask(sql)
    with pytest.raises(SqlError, match="no such column: nmae"), session.transaction():
        session.update("delete from log")
        session.query('select name from t where "nmae" > ?', [1])


def test_right_names_and_the_owners_old_sql_still_work(publish):
    db = publish("sqlite", SCRIPT)
    result = db.session.query('select "a ""b"" `c`" + 1, "name""x" from (select *, 5 as "name""x" from t join "old")')
    assert result.table().to_pydict() == {'"a ""b"" `c`" + 1': [2, 3], 'name"x': [5, 5]}
    assert db.session.update('delete from "t" where "name" not in (select "name" from "old")') == 1
    assert db.rows("select * from log") == [("deleted",)]
    db.session.update('create view "new" as select "name" from old')
    db.session.update('alter table "log" add column "how many" int default 3')
    db.session.update('alter table "log" rename column "how many" to "how `many`"')
    assert list(db.session.query('select "name", "how `many`" from "new", log')) == [("keep", 3)]


def test_sqlites_date_functions_read_an_instant_from_every_format(publish):
    source = publish("postgresql", "create table t (at timestamptz); insert into t values ('2024-03-10 23:30:00.5-02')")
    target = publish("sqlite", "create table t (at timestamp)")
    for row_format in FORMATS:
        carry(source, "t", target, "t", row_format, mode="replace")
        carry(source, "t", target, row_format, row_format, create=True)
        for table in ("t", row_format):
            found = target.rows(f"select date(at), strftime('%H:%M:%f', at) from {table}")
            assert found == [("2024-03-11", "01:30:00.500")], (row_format, table)
    carry(target, "t", source, "t", "lossless")
    assert source.rows("select count(*), count(distinct at) from t") == [(2, 1)]


def test_so_they_do_in_any_column_and_from_a_parameter(publish):
    db = publish("sqlite", "create table t (a text, b, c datetime)")
    instants = pa.array([datetime(2024, 3, 10, 8, tzinfo=UTC)])
    db.session.load("t", pa.table(dict.fromkeys("abc", instants)))
    db.session.update("insert into t values (?, ?, ?)", instants.to_pylist() * 3)
    assert db.rows("select datetime(a), datetime(b), datetime(c) from t") == [("2024-03-10 08:00:00",) * 3] * 2


def test_any_offset_is_stored_in_the_form_that_sqlite_reads(publish):
    db = publish("sqlite", "create table t (at timestamp, note text, clock time); create table same (at timestamp)")
    given = ["2024-03-10 08:00+02", "2024-03-10T11:30:00+0530", "2024-03-10 06:19:32+00:19:32", "2024-03-10T06:00Z"]
    db.session.load("t", io.BytesIO("\n".join(["at,note,clock", *(f"{it},{it},9:05" for it in given)]).encode()))
    assert db.rows("select datetime(at), note, time(clock) from t") == [
        ("2024-03-10 06:00:00", it, "09:05:00") for it in given
    ]
    db.direct("update t set at = note")
    db.session.perform(document(query("select at from t"), update("insert into same values ?", fed("rows"))))
    assert db.rows("select * from same") == [(it,) for it in given], "a copy of SQLite's own text is exact"


def test_a_key_that_is_stored_with_the_short_offset_is_the_same_key(publish):
    rows = ", ".join(f"(7, '2024-03-{day} 00:00:00+00', 0)" for day in (10, 11, 12))
    db = publish(
        "sqlite", f"create table t (id int, at timestamp, n int, primary key (id, at)); insert into t values {rows}"
    )
    days = [datetime(2024, 3, day, tzinfo=UTC) for day in (10, 11, 12)]
    db.session.load("t", pa.table({"id": [7], "at": days[:1], "n": [1]}), mode="upsert")
    changes = {"gds_change": ["update", "delete"], "id": [7, 7], "at": days[1:], "n": [2, None]}
    db.session.load("t", pa.table(changes), mode="changes")
    assert db.rows("select date(at), n from t order by at") == [("2024-03-10", 1), ("2024-03-11", 2)]
