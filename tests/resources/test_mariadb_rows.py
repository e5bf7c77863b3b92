"""MariaDB's rows are the same whether they are read one by one or a block at a time."""

import random
from contextlib import closing

import pyarrow as pa
import pytest

from gds.core.cancellation import Cancellation
from gds.errors import SqlError, ValueDoesNotFit
from gds.resources.base import parse_url
from gds.resources.mariadb import binary_rows, results, rows, sql
from gds.resources.mariadb.pool import MariaDbPool
from gds.resources.sql.statement import Purpose
from gds.rows import BATCH_VALUES

LENGTHS = [f"repeat('x', {length})" for length in (250, 251, 252, 253, 254, 255, 256)]
MOMENTS = ["'0000-00-00'", "'2024-02-29'", "'2024-01-10 00:00:10'", "'2024-01-10 10:00:00.00001'"]
AWKWARD = {
    "tinyint": ["-128", "0", "127"],
    "smallint unsigned": ["0", "252", "65535"],
    "mediumint": ["-8388608", "8388607"],
    "int(8) zerofill": ["0", "4294967295"],
    "bigint": ["-9223372036854775808", "9223372036854775807"],
    "bigint unsigned": ["18446744073709551615"],
    "year": ["0", "2155"],
    "float": ["16777216", "1.2345678", "1e-38"],
    "double": ["5e-324", "0.1e0 + 0.2e0", "1.7976931348623157e308"],
    "decimal(65, 30)": ["0", "-0.000000000000000000000000000001", "1" + "0" * 34],
    "decimal(6, 2) zerofill": ["0", "0.5", "10", "1000"],
    "date": ["'0000-00-00'", "'2024-02-31'", "'0001-01-01'", "'9999-12-31'", "'2024-00-00'"],
    "time(6)": ["'00:00:00'", "'-838:59:59'", "'10:00:00.000010'"],
    "datetime": ["'0000-00-00'", "'2020-10-10'", "'2020-10-20 10:20:30'"],
    "datetime(6)": [*MOMENTS, "'9999-12-31 23:59:59.999999'", "'0001-02-31 00:00:00.5'"],
    "timestamp(6)": MOMENTS,
    "bit(9)": ["0", "511"],
    "enum('', 'a')": ["''", "'a'"],
    "json": ["'[1]'"],
    "text": ["''", "'🐸 é'", "x'00'", *LENGTHS],
    "longblob": ["''", "x'fcfdfeff00'", *LENGTHS],
}
ROWS = 600


class Kept(list):
    begin = write = list.append


@pytest.fixture(scope="module", params=["mariadb", "mysql"])
def read(request):
    server, pick = request.getfixturevalue(request.param), random.Random(1).choice
    columns = ", ".join(f"c{index} {name} null" for index, name in enumerate(AWKWARD))
    values = ", ".join(f"({n}, {', '.join(pick([*it, 'null']) for it in AWKWARD.values())})" for n in range(ROWS))
    script = f"""
        set sql_mode = 'ALLOW_INVALID_DATES';
        create table t (n int primary key, {columns}); insert into t values {values};
        create table broken (n int primary key, t varchar(2) character set ucs2);
        insert into broken select n, 'a' from t; update broken set t = x'd800' where n = 555
    """

    def read(query):
        with pool.reading(Cancellation()) as wire:
            results.query(wire, sql.SYNTAX.parse(query, Purpose.QUERY), [], kept := Kept())
        return pa.Table.from_batches(kept[1:])

    with closing(MariaDbPool(parse_url(server.url(server.create_database(script))))) as pool:
        yield read


@pytest.mark.parametrize(
    "query",
    [
        "select * from t order by n",
        "select * from t where n = 7",
        "select c14, c11, c19 from t where c14 is null and c11 is null order by n",
        "select c14, c11, c19 from t where c14 is not null and c11 is not null and c19 is not null order by n",
        "select null, n, '' from t order by n",
    ],
)
def test_both_paths_give_the_same_text(read, monkeypatch, query):
    monkeypatch.setattr(rows, "FEW_ROWS", ROWS + 1)
    plain = read(query)
    monkeypatch.setattr(rows, "FEW_ROWS", 0)
    assert plain.num_rows
    assert read(query).equals(plain)


def test_values_are_whole_with_every_size_of_length(read):
    lengths = {300: 65535, 301: 65536, 302: 251, 303: 300_000, 400: 17 << 20}
    cases = " ".join(f"when {n} then {length}" for n, length in lengths.items())
    found = read(f"select repeat('x', case n {cases} else nullif(n % 3, 2) end) as x, n from t order by n")
    expected = [None if n % 3 == 2 and n not in lengths else "x" * lengths.get(n, n % 3) for n in range(ROWS)]
    assert found.to_pydict() == {"x": expected, "n": list(map(str, range(ROWS)))}


def test_wide_batches_that_are_read_as_one_keep_their_order_and_their_bound(read):
    found = read(
        f"select {', '.join(f'a.n * 8 + b.n + {it}' for it in range(200))} from t a, t b where b.n < 8 order by 1"
    )
    assert max(batch.num_rows for batch in found.to_batches()) * 200 <= BATCH_VALUES
    for index in (0, 199):
        assert found.column(index).to_pylist() == [str(n + index) for n in range(8 * ROWS)]


def test_an_unreadable_value_among_many_is_placed(read):
    with pytest.raises(ValueDoesNotFit, match="Row 556, column 't'"):
        read("select t from broken order by n")


def test_an_error_that_follows_many_rows_is_reported(read):
    with pytest.raises(SqlError, match="more than 1 row"):
        read("select (select n from t b where b.n = a.n or a.n = 500) from t a order by n")


def test_a_length_that_leads_outside_the_rows_is_refused():
    with pytest.raises(pa.ArrowInvalid):
        binary_rows.all_at_once([b"\0\0\x01a", b"\0\0\xfc\xff\xffa"], [0])
