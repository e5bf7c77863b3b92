"""Values leave one table in each format, are loaded into another, and are the same."""

import io
import math
import random
import struct
from datetime import datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from tests import calls
from tests.formats import awkward

pytestmark = pytest.mark.slow

FORMATS = ["webrowset", "rowset", "csv", "jsonl", "arrow", "parquet", "lossless"]
# What each database calls the types that all of them have.
TYPES = {
    "postgresql": ["int8", "float8", "numeric(14,4)", "text", "bytea", "boolean", "date", "time", "timestamp"],
    "sqlite": ["integer", "real", "decimal(14,4)", "text", "blob", "boolean", "date", "time", "timestamp"],
}
TYPES["mariadb"] = TYPES["mysql"] = [
    *("bigint", "double", "decimal(14,4)", "text", "blob", "boolean", "date", "time(6)", "datetime(6)")
]
ARROW_TYPES = [
    *(pa.int64(), pa.float64(), pa.decimal128(14, 4), pa.string(), pa.binary(), pa.bool_()),
    *(pa.date32(), pa.time64("us"), pa.timestamp("us")),
]
TEXTS = [case.text for case in awkward.POSTGRESQL if not case.type_name and isinstance(case.text, str)]


def carry(source, table, target, into, row_format, as_text=False, **options):
    sql = f"select * from {table}"
    if row_format == "lossless":
        request = calls.document(calls.query(sql, output="arrowStream", options='lossless="true"'))
        data, row_format = source.session.perform(request)["rows"], "arrow"
    else:
        data = b"".join(source.session.export(sql, format=row_format, as_text=as_text))
    return target.session.load(into, io.BytesIO(data), format=row_format, **options)


def exported(db, table):
    return b"".join(db.session.export(f"select * from {table} order by 1", format="jsonl")).splitlines()


def portable_rows():
    chance = random.Random(3)

    def row():
        double = struct.unpack("d", chance.randbytes(8))[0]
        moment = datetime(1000, 1, 1) + timedelta(microseconds=chance.randrange(8999 * 365 * 86400 * 10**6))
        values = [
            chance.randrange(-(2**63), 2**63) >> chance.randrange(64),
            double if math.isfinite(double) else 0.5,
            Decimal(chance.randrange(1 - 10**14, 10**14) // 10 ** chance.randrange(14)).scaleb(-4),
            "".join(chance.choices(TEXTS, k=chance.randrange(3))),
            chance.randbytes(chance.randrange(4)),
            chance.random() < 0.5,
            *(moment.date(), moment.time(), moment),
        ]
        return [None if chance.random() < 0.1 else value for value in values]

    edges = [
        2**53 + 1,
        0.1 + 0.2,
        Decimal("0.0004"),
        None,
        b"\x00\xff",
        True,
        None,
        None,
        datetime(1969, 12, 31, 0, 0, 0, 1),
    ]
    rows = [[*edges[:3], text, *edges[4:]] for text in TEXTS] + [row() for _ in range(300)]
    columns = {f"c{n}": pa.array(it, ARROW_TYPES[n]) for n, it in enumerate(zip(*rows, strict=True))}
    return pa.table({"id": range(len(rows)), **columns})


def portable_table(system, name):
    return f"create table {name} (id integer, {', '.join(f'c{n} {it}' for n, it in enumerate(TYPES[system]))});"


def test_awkward_and_random_rows_pass_through_every_database_in_every_format(publish, system):
    home = publish("postgresql", portable_table("postgresql", "t") + portable_table("postgresql", "back"))
    away = publish(system, portable_table(system, "t"))
    rows = portable_rows()
    home.session.load("t", rows)
    assert home.session.query("select * from t order by id").table().to_pylist() == rows.to_pylist()
    for row_format in FORMATS:
        assert carry(home, "t", away, "t", row_format, mode="replace") == rows.num_rows
        carry(away, "t", home, "back", row_format, mode="replace")
        assert exported(home, "back") == exported(home, "t"), row_format
    for row_format in ("webrowset", "parquet", "lossless"):
        carry(home, "t", away, f"made_{row_format}", row_format, create=True)
        carry(away, f"made_{row_format}", home, "back", row_format, mode="replace")
        assert exported(home, "back") == exported(home, "t"), row_format


@pytest.mark.parametrize("row_format", FORMATS)
def test_postgresqls_own_awkward_values_come_back(publish, row_format):
    cases = awkward.POSTGRESQL
    db = publish(
        "postgresql",
        f"""create type mood as enum ('glad');
            create table t as select 1 as id, {", ".join(f"{it.sql} as c{n}" for n, it in enumerate(cases))};
            insert into t (id) values (2); create table back (like t)""",
    )
    as_text = [f"c{n}" for n, case in enumerate(cases) if case.arrow is awkward.DOES_NOT_FIT]
    carry(db, "t", db, "back", row_format, as_text)
    assert exported(db, "back") == exported(db, "t")
    if row_format in ("webrowset", "lossless"):
        carry(db, "t", db, "made", row_format, create=True)
        assert exported(db, "made") == exported(db, "t")


@pytest.mark.parametrize("row_format", ["webrowset", "rowset", "lossless"])
def test_sqlites_values_come_back_each_with_its_own_type(publish, row_format):
    columns = "(id integer, i integer, r real, t text, b blob, d decimal(6,2), w datetime, a)"
    values = ["null"] * 5000 + ["7", "2.5", "'n/a'", "'007'", *(case.sql for case in awkward.SQLITE)]
    inserts = "".join(f"insert into t values ({n}{f', {it}' * 7});" for n, it in enumerate(values))
    db = publish("sqlite", f"begin; create table t {columns}; create table back {columns}; {inserts} commit")
    carry(db, "t", db, "back", row_format)
    carry(db, "t", db, "made", row_format, create=True)
    assert exported(db, "back") == exported(db, "made") == exported(db, "t")


@pytest.mark.parametrize("row_format", FORMATS)
def test_null_and_its_look_alikes_stay_four_values_in_one_column(publish, system, row_format):
    db = publish(
        system,
        "create table t (v text); insert into t values (''), ('NULL'), (' '), (null); create table back (v text)",
    )
    carry(db, "t", db, "back", row_format)
    assert db.rows("select v from back") == [("",), ("NULL",), (" ",), (None,)]
