"""Loads of several batches, which are read ahead of the database, and go into SQLite many rows to a statement."""

import io
import random
import threading

import pyarrow as pa
import pytest

from gds.errors import GdsError, NotFound, SqlError
from gds.resources.loading.load import _read_ahead
from gds.resources.loading.sqlite_values import as_python
from gds.resources.sqlite import load as sqlite_load
from gds.rows import Kind

PADDING = "x" * 1000


def csv_of(keys):
    return io.BytesIO("".join(["id,note\n", *(f"{key},{PADDING}\n" for key in keys)]).encode())


@pytest.mark.parametrize("system", ["sqlite", "postgresql"])
def test_the_first_row_at_fault_is_named_in_a_load_of_several_batches(publish, system):
    made = publish(system, "create table t (id integer primary key check (id <> 2500), note text)")
    with pytest.raises(SqlError, match=r"Row 2501 \(line 2502\)"):
        made.session.load("t", csv_of([*range(6000), "x"]))
    assert made.session.load("t", csv_of(range(3000, 9000))) == 6000
    assert made.rows("select count(*), min(id), max(id) from t") == [(6000, 3000, 8999)]


def test_a_failure_that_is_read_ahead_waits_for_its_turn():
    has_failed = threading.Event()

    def batches():
        yield from (pa.record_batch({"n": [n]}) for n in range(2))
        has_failed.set()
        raise NotFound("Third")

    ahead = _read_ahead(batches())
    assert [next(ahead)[0][0].as_py() for _ in range(2)] == [0, 1]
    assert has_failed.wait(10)
    with pytest.raises(NotFound):
        next(ahead)


def test_a_late_key_of_json_lines_that_the_table_lacks_is_refused_by_its_line(publish):
    made = publish("sqlite", "create table t (id integer, note text)")
    lines = f'{{"id":1,"note":"{PADDING}"}}\n' * 5000
    with pytest.raises(NotFound, match="Line 5001 has the key 'nose'"):
        made.session.load("t", io.BytesIO(f'{lines}{{"id":2,"nose":3}}'.encode()), format="jsonl")
    assert made.session.load("t", io.BytesIO(f'{lines}{{"id":2}}'.encode()), format="jsonl") == 5001


@pytest.mark.parametrize("mode", ["append", "upsert"])
@pytest.mark.parametrize(
    "script",
    [
        "create table t (id integer primary key, v int)",
        "create table t (id integer primary key, v int unique on conflict rollback)",
        "create table t (id integer primary key, v int check (v <> 77)) without rowid",
        *(
            "create table t (id integer primary key, v int); create trigger g before insert on T"
            f" when new.v = 77 begin select raise({action}, 'no'); end"
            for action in ("fail", "rollback")
        ),
    ],
)
def test_sqlite_takes_rows_in_groups_as_it_does_one_by_one(publish, monkeypatch, script, mode):
    made, dice = publish("sqlite", script), random.Random(script)
    inputs = [{"id": range(100), "v": range(100)}, {"id": range(100), "v": range(100, 200)}]
    inputs += [{"id": dice.choices(range(900), k=99), "v": dice.choices(range(900), k=99)} for _ in range(3)]

    def outcomes():
        for columns in inputs:
            made.direct("delete from t")
            try:
                yield made.session.load("t", pa.table(columns), mode=mode)
            except GdsError as error:
                yield error.message
            yield made.rows("select * from t order by id")

    in_groups = list(outcomes())
    monkeypatch.setattr(sqlite_load, "_in_groups", lambda *_: 0)
    assert list(outcomes()) == in_groups


NUMBERS = ["0", "-0", "-7", "0.30000000000000004", "123456789012345678", "1234567890123456789", "2.50", "5.0"]


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        (Kind.DECIMAL, NUMBERS),
        (Kind.DOUBLE, [*NUMBERS, "1E+3", "5E-324", "1.7976931348623157E+308", "Infinity", "-Infinity"]),
        (Kind.BIGINT, ["007", "-9223372036854775808"]),
        (Kind.BOOLEAN, ["t", "f"]),
        (Kind.TIMESTAMP, ["2024-01-02T03:04:05"]),
    ],
)
def test_sqlite_is_given_the_same_values_all_at_once(kind, texts):
    bound = sqlite_load._all_at_once(kind, pa.array([None, *texts]))
    assert repr(bound) == repr([as_python(text, kind) for text in [None, *texts]])


def test_an_upsert_that_another_tables_trigger_rolls_back_stores_nothing(publish):
    made = publish(
        "sqlite",
        """create table t (id integer primary key, v int unique); insert into t values (9, 9);
        create table child (v references t (v) on update cascade); insert into child values (9);
        create trigger g before update on child begin select raise(rollback, 'no'); end""",
    )
    with pytest.raises(SqlError, match="Row 10"):
        made.session.load("t", pa.table({"id": range(20), "v": range(100, 120)}), mode="upsert")
    assert made.rows("select * from t") == [(9, 9)]


@pytest.mark.parametrize(
    ("declared", "clock"), [("date", ""), ("timestamp", " 10:00:00"), ("timestamp", "T10:00:00"), ("date", " 10:00")]
)
def test_sqlite_refuses_the_year_0_however_it_is_spelled(publish, declared, clock):
    made = publish("sqlite", f"create table t (v {declared})")
    with pytest.raises(GdsError, match=r"Row 601.*not a day of the calendar"):
        made.session.load("t", io.BytesIO(("v\n" + f"2024-01-01{clock}\n" * 600 + f"0000-01-01{clock}\n").encode()))
