"""A column of SQLite's values that is spelled all at once reads as if each had been spelled alone."""

import math
import random
import sqlite3
import struct
from contextlib import closing

import pytest

from gds.resources.sqlite import rows
from gds.rows import BATCH_BYTES, Kind, each_value


class Kept(list):
    begin = write = list.append


@pytest.fixture
def connection():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("create table t (v)")
        yield connection


def copied(connection, values, selected="v"):
    connection.executemany("insert into t values (?)", zip(values))
    rows.Reader(["v"], []).copy(connection.execute(f"select {selected} from t"), kept := Kept())
    return [list(each_value(kept[0][0], batch.column(0))) for batch in kept[1:]]


def test_doubles_are_spelled_as_python_spells_them(connection):
    chance = random.Random(1)
    edges = [math.nextafter(10.0**power, toward) for power in range(-9, 23) for toward in (0, 10.0**power, math.inf)]
    any_bits = [it for it in struct.unpack("5000d", chance.randbytes(40_000)) if math.isfinite(it)]
    everyday = [round(10 ** chance.uniform(-5, 11), chance.randrange(20)) for _ in range(20_000)]
    # Halfway between two shortest spellings.
    ties = [2**power + odd / 2 ** (power // 2) for power in range(20, 36) for odd in range(1, 400, 2)]
    numbers = [sign * it for it in (0.0, 5e-324, *edges, *any_bits, *everyday, *ties) for sign in (1, -1)]
    found = [value for batch in copied(connection, [None, math.inf, -math.inf, *numbers]) for value in batch]
    assert found == [(text, Kind.DOUBLE) for text in (None, "Infinity", "-Infinity", *map(repr, numbers))]


@pytest.mark.parametrize(
    ("usual", "stray", "spelled"),
    [
        (1, 1.5, ("1.5", Kind.DOUBLE)),
        (1.0, 2**53 + 1, ("9007199254740993", Kind.BIGINT)),
        ("a", b"a", ("\\x61", Kind.BINARY)),
        (b"a", "a", ("a", Kind.TEXT)),
        (1.0, "1.0", ("1.0", Kind.TEXT)),
    ],
)
def test_a_late_stray_keeps_its_kind(connection, monkeypatch, usual, stray, spelled):
    monkeypatch.setattr(rows, "BATCH_VALUES", 500)
    first, second = copied(connection, [*[usual] * 999, stray])
    assert second == [*first[1:], spelled]


@pytest.mark.parametrize("broken", [b"\xff", b"\xed\xa0\x80", b"\xc0\x80", b"\xf4\x90\x80\x80", b"\xc3"])
def test_text_is_exact_beside_bytes_that_are_not_utf8(connection, broken):
    texts = ["", "a\0b", "\ufeff🐸"]
    # The last would complete a character that the one before it began.
    (found,) = copied(connection, [*texts, broken, b"\xa9"], "cast(v as text)")
    assert found[:3] == [(text, Kind.TEXT) for text in texts]
    assert found[3:] == [(f"\\x{broken.hex()}", Kind.UNDECODABLE), ("\\xa9", Kind.UNDECODABLE)]


def test_a_large_value_ends_its_batch_and_the_connection_reads_text_as_before(connection):
    batches = copied(connection, [*["a"] * 1000, *["b" * BATCH_BYTES] * 3, "c"])
    assert list(map(len, batches)) == [1001, 1, 1, 1]
    assert connection.execute("select 'é'").fetchone() == ("é",)
