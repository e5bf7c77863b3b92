"""Arrow and Parquet from anybody."""

import io
import json
import random
import uuid
from contextlib import closing, suppress
from decimal import Decimal

import psycopg2
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gds.errors import BadInput, LimitExceeded
from gds.rows import BATCH_BYTES, Column, Kind
from gds.rows.formats.arrow import ARROW
from gds.rows.formats.base import WriteOptions
from gds.rows.formats.from_arrow import from_arrow, text_of
from gds.rows.formats.parquet import PARQUET
from gds.rows.formats.reading import decoder_process
from gds.rows.formats.reading.batches import cells_to_array
from tests.formats.decoding import cells, decode, read


def as_arrow(data, new=pa.ipc.new_stream, **options):
    with new(written := io.BytesIO(), data.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(data)
    return written.getvalue()


def as_parquet(data, **options):
    pq.write_table(data, written := io.BytesIO(), **options)
    return written.getvalue()


@pytest.mark.parametrize(
    ("value", "arrow_type", "text", "kind"),
    [
        (2**64 - 1, pa.uint64(), "18446744073709551615", "decimal"),
        (Decimal("4E-8"), pa.decimal128(12, 10), "0.0000000400", "decimal"),
        (Decimal("12300"), pa.decimal128(3, -2), "12300", "decimal"),
        (1.5, pa.float16(), "1.5", "real"),
        (-735160, pa.date32(), "0044-03-15 BC", "date"),
        (2**31 - 1, pa.date32(), "5881580-07-11", "date"),
        (86_400_000, pa.date64(), "1970-01-02", "date"),
        (-1, pa.timestamp("ns"), "1969-12-31 23:59:59.999999999", "timestamp"),
        (10_000, pa.timestamp("ms", "Asia/Tokyo"), "1970-01-01 00:00:10+00", "instant"),
        (600, pa.timestamp("s"), "1970-01-01 00:10:00", "timestamp"),
        (-735160 * 86400, pa.timestamp("s", "UTC"), "0044-03-15 00:00:00+00 BC", "instant"),
        (1500, pa.time32("ms"), "00:00:01.5", "time"),
        (-90_000, pa.duration("s"), "-25:00:00", "text"),
        (uuid.UUID(int=1).bytes, pa.uuid(), "00000000-0000-0000-0000-000000000001", "text"),
        (b"\0\xff", pa.binary(2), "\\x00ff", "binary"),
        ("é", pa.string_view(), "é", "text"),
        ("é", pa.large_string(), "é", "text"),
        ("a", pa.dictionary(pa.int8(), pa.string()), "a", "text"),
        (7, pa.run_end_encoded(pa.int32(), pa.int64()), "7", "bigint"),
        (None, pa.null(), None, "text"),
        ([[2**62, None], [], None], pa.list_(pa.list_(pa.int64())), "[[4611686018427387904,null],[],null]", "text"),
        ({"a": '"', "b": None}, pa.struct({"a": pa.string(), "b": pa.bool_()}), '{"a":"\\"","b":null}', "text"),
        ([(1, Decimal("1.10"))], pa.map_(pa.int8(), pa.decimal128(3, 2)), '{"1":1.10}', "text"),
    ],
    ids=str,
)
def test_any_arrow_type_is_read_exactly(value, arrow_type, text, kind):
    values = pa.array([value, None, value], arrow_type)
    assert cells(decode(ARROW, as_arrow(pa.table({"v": values})))) == [((it, kind),) for it in (text, None, text)]
    assert text_of(values[1:]).to_pylist() == [None, text]


@pytest.mark.parametrize(("arrow_type", "sql_type"), [(pa.float32(), "float4"), (pa.float64(), "float8")])
def test_floats_are_spelled_as_postgresql_spells_them(empty_postgres_url, arrow_type, sql_type):
    values = [digits * 10.0**power for power in range(-8, 22) for digits in (1, -1.25)]
    ours = text_of(pa.array([*values, 0.0, -0.0, float("inf"), float("nan")], arrow_type)).to_pylist()
    with closing(psycopg2.connect(empty_postgres_url)) as database, database.cursor() as cursor:
        cursor.execute("set extra_float_digits = 1")
        cursor.execute(f"select %s::text[]::{sql_type}[]::text[]", [ours])
        assert cursor.fetchone() == (ours,)


@pytest.mark.parametrize(
    ("row_format", "write"),
    [
        (ARROW, as_arrow),
        (ARROW, lambda data: as_arrow(data, pa.ipc.new_file, compression="zstd")),
        (PARQUET, as_parquet),
    ],
    ids=["stream", "file", "parquet"],
)
class TestEachContainer:
    def test_a_large_batch_comes_in_parts(self, row_format, write):
        data = write(pa.table({"v": pa.array(["x" * 5000] * 3000).dictionary_encode()}))
        batches = list(decode(row_format, data).batches)
        assert row_format.recognises(data[:1024])
        assert sum(map(len, batches)) == 3000
        assert max(batch.nbytes for batch in batches) < 3 << 20

    def test_damaged_bytes_are_read_or_refused_but_raise_nothing_else(self, row_format, write):
        whole, chance = write(pa.table({"n": [1, None], "s": ["é", "b"], "l": [[1.5], []]})), random.Random(1)
        survivors = 0
        for _ in range(300):
            data = bytearray(whole)
            data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
            with suppress(BadInput, LimitExceeded):
                read(row_format, bytes(data))
                survivors += 1
        assert 0 < survivors < 300


def repeated(count):
    return pa.DictionaryArray.from_arrays(pa.array([0] * count), ["x" * (1 << 20)])


@pytest.mark.parametrize(
    ("row_format", "write"),
    [
        (ARROW, lambda: as_arrow(pa.table({"v": pa.repeat(0, 40 << 20)}), compression="zstd")),
        (ARROW, lambda: as_arrow(pa.table({"v": pa.ListArray.from_arrays([0, 400], repeated(400))}), pa.ipc.new_file)),
        (
            PARQUET,
            lambda: as_parquet(pa.table({"v": repeated(400)}), store_schema=False, dictionary_pagesize_limit=1 << 24),
        ),
    ],
    ids=["compressed", "nested", "dictionary"],
)
def test_a_small_file_cannot_take_any_amount_of_memory(row_format, write, monkeypatch):
    monkeypatch.setattr(decoder_process, "MEGABYTES", 300)
    assert read(PARQUET, as_parquet(pa.table({"v": [1]}))) == [("1",)]
    data = write()
    assert len(data) < 2 << 20
    with pytest.raises(LimitExceeded, match="limit of 300 MB of memory"):
        next(decode(row_format, data).batches)


def test_parquet_leaves_in_chunks_no_larger_than_a_batch():
    chance = random.Random(1)
    data = pa.table({"v": [chance.randbytes(500).hex() for _ in range(6000)]})
    chunks = list(PARQUET.encode(from_arrow(data.schema, data.to_batches()), WriteOptions()))
    assert max(map(len, chunks)) == BATCH_BYTES
    assert pq.read_table(io.BytesIO(b"".join(chunks))) == data


def test_a_second_stream_is_not_dropped():
    with pytest.raises(BadInput, match="More bytes follow"):
        read(ARROW, as_arrow(pa.table({"v": [1]})) * 2)


def test_sparks_far_timestamps_do_not_wrap():
    data = pa.table({"v": pa.array([253_402_214_400_000_000], pa.timestamp("us"))})
    assert read(PARQUET, as_parquet(data, use_deprecated_int96_timestamps=True)) == [("9999-12-31 00:00:00",)]


def described(**changes):
    column = json.loads(Column("v", Kind.BIGINT, "int8").field().metadata[b"gds.column"])
    return json.dumps(column | changes)


@pytest.mark.parametrize(
    ("description", "values", "cause"),
    [
        ("[", pa.array(["1"]), "metadata"),
        (described(kind="x"), pa.array(["1"]), "metadata"),
        (described(precision="1)"), pa.array(["1"]), "metadata"),
        (described(), pa.array([1]), "metadata"),
        (described(), pa.array(["1", "</x>"]), "Row 2, column 'v'"),
        (described(kind="text"), pa.array([b"\xff"]).view(pa.string()), "UTF8"),
        (described(loose=True), cells_to_array([("1", "x")]), "unknown kind"),
        (described(loose=True), cells_to_array([("a", "text"), ("a", "binary")]), "Row 2"),
    ],
    ids=range(8),
)
def test_lossless_arrow_is_not_trusted(description, values, cause):
    schema = pa.schema([pa.field("v", values.type, metadata={"gds.column": description})])
    with pytest.raises(BadInput, match=cause):
        read(ARROW, as_arrow(pa.table([values], schema=schema)))


def test_a_wrong_value_among_like_columns_is_named_by_its_own_row_and_column():
    schema = pa.schema([Column(name, Kind.INTEGER, "int4").field() for name in "ab"])
    with pytest.raises(BadInput, match="Row 2, column 'b': 'x' is not the text of"):
        read(ARROW, as_arrow(pa.table([["1", "2"], ["3", "x"]], schema=schema)))
