"""Parquet's encodings, which are chosen by column, are read alike by three independent readers."""

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import gds

# The first five swing between the ends of their types.
SQL = """
    select (s * (32767 - n))::smallint as "a.b", (s * (2147483647 - n))::integer as i,
           s * (9223372036854775807 - n) as b,
           (s * (9999999.99 - n))::numeric(9, 2) as d9, (s * (999999999999999999 - n))::numeric(18) as d18,
           date '2000-01-01' + n as day, time '00:00' + n * interval '1.5 s' as t,
           case when n % 3 > 0 then timestamp '1969-12-31' + n * interval '1.000001 min' end as ts,
           (n * 1e20)::numeric(30, 2) as d30, n / 7::float8 as f, md5(n::text) as word,
           n % 5 as few, 'w' || n % 5 as words, null::integer as nothing
    from generate_series(1, 3000) n, lateral (select n % 2 * 2 - 1 as s) sign"""


def test_every_encoding_is_exact(start_site, empty_postgres_url, tmp_path):
    with gds.connect(start_site(empty_postgres_url).factory) as session:
        (path := tmp_path / "rows.parquet").write_bytes(b"".join(session.export(SQL, format="parquet")))
        expected = pa.ipc.open_stream(b"".join(session.export(SQL, format="arrow"))).read_all()
    group = pq.read_metadata(path).row_group(0)
    encodings = [set(group.column(index).encodings) - {"RLE", "PLAIN"} for index in range(group.num_columns)]
    # Any other encoding shuts out some reader.
    assert encodings == [set()] * 11 + [{"RLE_DICTIONARY"}] * 3
    assert pq.read_table(path).equals(expected)
    assert pl.read_parquet(path).to_dicts() == expected.to_pylist()
    assert duckdb.read_parquet(str(path)).fetchall() == [tuple(row.values()) for row in expected.to_pylist()]
