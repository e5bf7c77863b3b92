"""The lists, structs and maps of files compute as they do in DuckDB, in a folder, a federation and an upload."""

from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gds
from gds.errors import ValueDoesNotFit
from tests.federation.serving import remotes

PRICE = Decimal("12345678901234567890.12345")
NESTED = pa.table(
    {
        "id": [1, 2, 3, 4],
        "l": [[10, 20], [9], [], None],
        "o": [{"x": 10, 'it\'s "a"': ['1, "2"']}, {"x": 9, 'it\'s "a"': []}, None, {"x": 2**60 + 1}],
        "ll": [[[1.5], [float("inf")]], [[0.1, None]], [None], []],
        "m": pa.array([[(1, "a")], [(10, "b"), (2, None)], [], None], pa.map_(pa.int32(), pa.string())),
        "p": [[{"price": PRICE, "day": date(2024, 1, 31), "at": datetime(2024, 1, 1, tzinfo=UTC), "n": 'a"7'}]] * 4,
        "b": [[b"x"]] * 4,
    }
)
JSON = """{"id":1,"l":[10,20],"o":{"x":10,"y":[{"z":1}]},"mixed":[1],"long":[0.12345678901234567890]}
{"id":2,"l":[9],"o":{"x":9,"y":[{"z":2.5},{}]},"mixed":"none"}
{"id":3,"l":[],"o":null}
{"id":4,"o":{"x":1152921504606846977}}
"""
KEYS = """{"id":1,"o":{"b":0,"a":0.5}}
{"id":2,"o":{"a":1,"b":2}}
{"id":3,"o":{"a":2,"b":1,"c":"x"}}
"""
COMMON = [
    "select id, len(l), l[1] from {} order by id",
    "select id from {} order by l, id",
    "select o.x, id from {} order by id",
    "select t.id, t.o.x from {} t order by id",
    "select id, o.x from {} o order by id",
    "select min(l)[1], max(l)[1], max(o.x) from {}",
    "select id from {} t where t.o.x > 9 order by 1",
    "select id, o ->> 'x' from {} where list_contains(l, 9)",
    "select sum(e) from (select unnest(l) e from {})",
    "select a.id, len(b.l) from {0} a join {0} b on a.l = b.l order by 1",
    "select count(l), count(distinct l) from {}",
    "select len(l) from {} where id = 99",
]
TYPED = [
    'select o."it\'s ""a"""[1], ll[1][1], ll[2][1], m[10], cardinality(m) from {} order by id',
    "select p[1].price, p[1].day + 1, epoch(p[1].at), p[1].n from {} where id = 1",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("nested")
    pq.write_table(NESTED, root / "n.parquet")
    pq.write_table(pa.table({"l": [[1]]}), root / "unlike1.parquet")
    pq.write_table(pa.table({"l": [[1.5]]}), root / "unlike2.parquet")
    (root / "n.jsonl").write_text(JSON)
    (root / "lookalike.jsonl").write_text('{"l": [3]}\n{"l": "[1,2]"}\n')
    (root / "keys.jsonl").write_text(KEYS)
    return root


@pytest.fixture(scope="module")
def sessions(start_module_site, folder):
    far = start_module_site(resources={"lab": {"url": f"files:{folder}"}})
    resources = {"all": {"federates": {"lab": far.factory}, "readers": ["anyone"]}}
    near = start_module_site(resources=resources, remotes=remotes(far))
    with gds.connect(far.factory) as direct, gds.connect(near.factory) as federated:
        federated.load("typed", NESTED, create=True)
        federated.load("untyped", folder / "n.jsonl", create=True)
        yield direct, federated


def rows(session, sql):
    return [tuple(row) for row in session.query(sql)]


@pytest.mark.parametrize(
    ("file", "upload", "sql"),
    [
        *(("n.parquet", "typed", sql) for sql in COMMON + TYPED),
        *(("n.jsonl", "untyped", sql) for sql in [*COMMON, "select o.y[1].z, len(o.y) from {} order by id"]),
    ],
)
def test_answers_are_duckdbs(sessions, folder, file, upload, sql):
    (direct, federated), expected = sessions, duckdb.sql(sql.format(f"'{folder / file}'")).fetchall()
    assert rows(direct, sql.format(f'"{file}"')) == expected
    assert rows(federated, sql.format(f'lab."{file}"')) == expected
    assert rows(federated, sql.format(upload)) == expected


@pytest.mark.parametrize(
    "sql",
    [
        "select id from {} where id > 1 order by o",
        "select (o.a // 2)::varchar, o.c from {} where id = 2",
        "select id, o.* from {} where id = 2",
        "select to_json(o)::varchar from {} limit 1",
        "select o.a::varchar from {0} join (select id from {0} where id = 3) using (id)",
    ],
)
def test_an_object_has_the_keys_and_types_of_all_the_rows_whichever_are_wanted(sessions, folder, sql):
    (direct, federated), expected = sessions, duckdb.sql(sql.format(f"'{folder / 'keys.jsonl'}'")).fetchall()
    assert rows(direct, sql.format('"keys.jsonl"')) == expected
    assert rows(federated, sql.format('lab."keys.jsonl"')) == expected


@pytest.mark.parametrize(
    ("column", "file", "said"),
    [
        ("b", "n.parquet", "a type that the engine lacks"),
        ("mixed", "n.jsonl", "'none' beside arrays"),
        ("l", "lookalike.jsonl", "a type that the engine lacks"),
        ("long", "n.jsonl", "no double holds"),
        ("l", "unlike*.parquet", "holds nested values"),
    ],
)
def test_what_no_type_holds_can_only_be_shown(sessions, column, file, said):
    for session in sessions:
        table = f'"{file}"' if session is sessions[0] else f'lab."{file}"'
        with pytest.raises((ValueDoesNotFit, gds.errors.SourceFailed), match=said):
            rows(session, f"select len({column}) from {table}")
        assert rows(session, f"select min(cast({column} as varchar))[1] from {table}") == [("[",)]


def test_a_column_that_is_only_selected_is_json(sessions):
    assert rows(sessions[0], 'select l from "n.parquet" where len(l) = 2') == [("[10,20]",)]


def test_an_upload_takes_no_lists_that_its_type_would_round(sessions):
    with pytest.raises(ValueDoesNotFit, match=r"has the type BIGINT\[\]"):
        sessions[1].load("typed", pa.table({"l": [[1.5]]}))
