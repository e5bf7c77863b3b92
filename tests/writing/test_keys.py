"""Two keys of a source never become one key of a table that takes changes."""

from decimal import Decimal

import pyarrow as pa
import pytest

import gds
from gds.errors import ValueDoesNotFit

pytestmark = pytest.mark.slow

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
# For each type, a key that it takes, and another that it would take for the same.
EVERYWHERE = {
    "integer": ("7", "007"),
    "decimal(5,2)": ("1.50", "1.5"),
    "double precision": ("0.1", "0.10000000000000001"),
    "boolean": ("true", "t"),
}
ON_SERVERS = {
    "char(4)": ("ab", "ab  "),
    "date": ("2024-01-31", "2024-01-31 00:00:00"),
    "time": ("12:00:00", "12:00"),
    "float4": (0.1, 0.100000001),
    "float8": (Decimal("0.1"), Decimal("0.10000000000000001")),
    "decimal(3)": ("10", "1e1"),
}
MARIADB = {"boolean": ("1", "true"), "datetime": ("2024-01-31 12:00:00", "2024-01-31T12:00:00")}
KEYS = {
    "sqlite": EVERYWHERE | {"real": (0.0, -0.0)},
    "postgresql": EVERYWHERE
    | ON_SERVERS
    | {
        "uuid": (UUID, UUID.upper()),
        "numeric": ("1", "1.0"),
        "inet": ("10.0.0.1", "10.0.0.1/32"),
        "timestamptz": ("2024-01-31 12:00:00+00", "2024-01-31 13:00:00+01"),
    },
    "mariadb": EVERYWHERE | ON_SERVERS | MARIADB | {"uuid": (UUID, UUID.replace("-", "")), "inet6": ("::1", "0::1")},
    "mysql": EVERYWHERE | ON_SERVERS | MARIADB,
}


def change(db, table, what, key):
    db.session.load(table, pa.table({"gds_change": [what], "k": [key]}), mode="changes")


def test_another_spelling_of_a_key_neither_merges_with_its_row_nor_deletes_it(publish, system):
    keys = KEYS[system]
    db = publish(system, ";".join(f"create table t{at} (k {name} primary key)" for at, name in enumerate(keys)))
    for at, (usual, other) in enumerate(keys.values()):
        change(db, f"t{at}", "insert", usual)
        for what in ("insert", "delete"):
            with pytest.raises(ValueDoesNotFit, match=r"Row 1, column 'k'.* the same key as"):
                change(db, f"t{at}", what, other)
        assert db.rows(f"select count(*) from t{at}") == [(1,)]
        change(db, f"t{at}", "delete", usual)
        assert db.rows(f"select count(*) from t{at}") == [(0,)]


def test_types_that_keep_their_text_take_any_and_unknown_ones_take_only_their_own(publish):
    db = publish(
        "postgresql",
        """reset role; create extension citext; set role writer; create table blind (k citext primary key);
           create type mood as enum ('Sad', 'sad'); create table moods (k mood primary key);
           create table spans (k interval primary key)""",
    )
    for table in ("blind", "moods"):
        change(db, table, "insert", "Sad")
        change(db, table, "delete", "sad")
        assert db.rows(f"select k::text from {table}") == [("Sad",)]
    with pytest.raises(gds.GdsError, match="spelled differently"):
        change(db, "blind", "insert", "sad")
    with pytest.raises(ValueDoesNotFit, match="from a column of the type interval"):
        change(db, "spans", "insert", "24 hours")


def follow(db, table, into):
    subscription = gds.Distribution(db.site.factory).subscribe(table=table, changes=True, schedule=gds.Schedule())
    propagation = subscription.propagate(db.site.factory, table=into)
    subscription.run()
    propagation.wait()


def test_the_whole_delivery_that_changes_will_follow_is_held_to_one_spelling_too(publish):
    db = publish(
        "postgresql",
        f"""create table texts (k text primary key); insert into texts values ('{UUID.upper()}');
            create table ids (k uuid primary key);
            create table spans (k interval, c char(3), primary key (k, c)); insert into spans values ('1 day', 'a');
            create table wider (k interval, c char(5), primary key (k, c))""",
    )
    with pytest.raises(ValueDoesNotFit, match="small letters"):
        follow(db, "texts", "ids")
    follow(db, "spans", "wider")
    assert db.rows("select count(*) from wider") == [(1,)]


def test_a_number_and_its_text_in_one_sqlite_column_are_two_keys(publish):
    db = publish(
        "sqlite",
        """pragma journal_mode = wal; create table mixed (k primary key); insert into mixed values (1), ('2');
           create table numbers (k integer primary key); create table anything (k primary key)""",
    )
    with pytest.raises(ValueDoesNotFit, match="as text and as a number"):
        follow(db, "mixed", "numbers")
    follow(db, "mixed", "anything")
    assert db.rows("select k from anything order by k") == [(1,), ("2",)]
