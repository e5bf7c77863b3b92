"""A folder's data files as tables."""

import gzip
import os
import random
import zipfile
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gds
from gds.core.cancellation import Cancellation
from gds.errors import BadDocument, BadInput, DatabaseUnavailable, LimitExceeded, SqlError, ValueDoesNotFit
from gds.resources.sql.statement import Purpose
from gds.resources.tree.tables import catalog
from gds.rows.formats.reading.row_groups import group_filter

FROGS = pa.table({"id": [1, 2], "name": ["Rana", None], "seen": [date(2024, 1, 31), date(2024, 2, 1)]})
FROGS_CSV = "id,name,seen\n1,Rana,2024-01-31\n2,,2024-02-01\n"
TEXTS = {
    "frogs.csv": FROGS_CSV,
    "frogs.tsv": FROGS_CSV.replace(",", "\t"),
    "german.CSV": "Frösche\r\n\r\nid;name;seen\r\n1;Rana;31.01.2024\r\n2;;01.02.2024\r\n",
    "frogs.jsonl": '{"id":1,"name":"Rana","seen":"2024-01-31"}\n{"id":2,"seen":"2024-02-01"}\n',
    "frogs.json": '[{"id":1,"name":"Rana","seen":"2024-01-31"}, {"id":2,"name":null,"seen":"2024-02-01"}]',
    'it\'s "odd"?; --.csv': FROGS_CSV,
    "obs/2023.csv": "frog,mass,note\n1,10,\n1,20,\n",
    "obs/2024.csv": "note,mass,frog\n7,1.25,2\n",
    "obs/old/1999.csv": "frog,mass,note\n2,5,\n",
    "obs/photo.png": "not data",
    "mixed/a.csv": "id,code\n1,5\n",
    "mixed/b.csv": "id,code\n2,x\n",
    "ambiguous.csv": "day\n01/02/2024\n",
    "rounded.csv": "x\n1e-3\n9007199254740993\n",
    "huge numbers.csv": f"id,n\n1,{'9' * 45}.5\n",
    "damaged.parquet": "PAR1\x15 and no more",
    "commas.tsv": FROGS_CSV,
    "semicolons.tsv": "Frogs\n\na;b\n1;2\n3;4\n",
    "values.tsv": "a,b\tc;d\n1,x\t2;y\n",
    "names.tsv": "name\nSmith, Ann\nJones, Bo\nLee, Cy\n",
    "pretty.json": '{\n  "id": 1,\n  "tags": [\n    "}"\n  ]\n}\n{\n  "id": 2\n}\n',
    "cut.json": '{\n  "id": 1,\n',
    "odd.csv#1.csv": "n\n1\n",
    "notes.txt": "Dear reader\n",
    ".hidden.csv": "secret\nhush\n",
    ".private/a.csv": "secret\nhush\n",
}
SAME_FROGS = [*list(TEXTS)[:6], "frogs.csv.gz", "frogs.parquet", "frogs.arrow", "frogs.arrows", "frogs.xlsx"]
SAME_FROGS += ["book.xlsx#Sheet", "moved.xlsx"]


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def write(root, texts):
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("around") / "data"
    write(root, TEXTS | {"../outside.csv": "secret\nhush\n"})
    (root / "link.csv").symlink_to(root.parent / "outside.csv")
    (root / "linked").symlink_to(root.parent)
    (root / "frogs.csv.gz").write_bytes(gzip.compress(FROGS_CSV.encode()))
    pq.write_table(FROGS, root / "frogs.parquet")
    for name, new in (("frogs.arrow", pa.ipc.new_file), ("frogs.arrows", pa.ipc.new_stream)):
        with new(root / name, FROGS.schema) as writer:
            writer.write(FROGS)
    book = openpyxl.Workbook()
    for row in [FROGS.column_names, *(list(row.values()) for row in FROGS.to_pylist())]:
        book.active.append(row)
    book.save(root / "frogs.xlsx")
    for row in (["cost"], [2], [3]):
        (book["R&D #1"] if "R&D #1" in book else book.create_sheet("R&D #1")).append(row)
    book.save(root / "book.xlsx")
    with zipfile.ZipFile(root / "frogs.xlsx") as usual, zipfile.ZipFile(root / "moved.xlsx", "w") as moved:
        for name in usual.namelist():
            moved.writestr(name.replace("xl/styles", "styles"), usual.read(name).replace(b"/xl/styles", b"/styles"))
    (root / "old.txt").write_bytes("жаба;1\n".encode("koi8-r"))
    return root


@pytest.fixture(scope="module")
def site(start_module_site, root):
    url = f"files:{root}"
    return start_module_site(
        resources={"data": {"url": url, "write_url": url}, "shut": {"url": url, "free_sql": False}}
    )


def rows(session, sql, *parameters):
    return [tuple(row) for row in session.query(sql, parameters)]


class Collected:
    """A RowWriter that keeps the text of the rows, and calls `meanwhile` after each batch."""

    def __init__(self, resource, sql, meanwhile=lambda: None):
        self.rows, self._meanwhile = [], meanwhile
        resource.query(resource.parse(sql, Purpose.QUERY), [], self, Cancellation())

    def begin(self, columns):
        self.columns = columns

    def write(self, batch):
        self.rows += zip(*(column.to_pylist() for column in batch.columns), strict=True)
        self._meanwhile()


@pytest.mark.parametrize("name", SAME_FROGS)
def test_each_format_is_a_table_with_the_types_of_a_load(session, name):
    assert session.query(f"select * from {quoted(name)}").table().to_pydict() == FROGS.to_pydict()
    assert rows(session, f"select {quoted(name)}.id + 1 from {quoted(name)} where seen > ?", "2024-01-31") == [(3,)]
    listed = {table.name: table for table in session.schema()}[name]
    assert [column.sql_type for column in listed.columns] == ["BIGINT", "VARCHAR", "DATE"]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ('select name as n, ID from "frogs.parquet" limit 1', [("Rana", 1)]),
        ('select * from "frogs.csv" limit 0', []),
        ("select count(*) from 'frogs.parquet'", [(2,)]),
        ("select 1", [(1,)]),
        ('select sum(cost), max(id) from "book.xlsx#R&D #1", "book.xlsx#1" where id = 1', [(5, 1)]),
        ('select cost from "book.xlsx#R&D #1&headerRow=1" limit 1', [(2,)]),
        ('select * from "old.txt#charset=koi8-r&header=false&delimiter=;"', [("жаба", 1)]),
        ('select max(day) from "ambig*#dateOrder=dmy"', [(date(2024, 2, 1),)]),
        ('select max(day) from "ambiguous.csv#dateOrder=mdy"', [(date(2024, 1, 2),)]),
        ('select * from "odd.csv#1.csv"', [(1,)]),
        ('select * from "values.tsv"', [("1,x", "2;y")]),
        ('select * from "names.tsv" limit 1', [("Smith, Ann",)]),
        ('select max(id) from "commas.tsv#delimiter=,"', [(2,)]),
        ('select * from "commas.tsv#delimiter=tab" limit 1', [("1,Rana,2024-01-31",)]),
        ('select id, tags[1] from "pretty.json"', [(1, "}"), (2, None)]),
        ('select median(mass), median(frog), median(mass) + 1 from "obs/**/*.csv"', [(7.5, 1.5, 8.5)]),
        ('select sum(mass), max(note) from "obs/*"', [(Decimal("31.25"), 7)]),
        ('select count(*) from "obs/**/*.csv"', [(4,)]),
        ('select frog from "/obs/202?.csv" limit 3', [(1,), (1,), (2,)]),
        ('select id from "frogs.arrow*" limit 3', [(1,), (2,), (1,)]),
        ('select code from "mixed/*.csv"', [("5",), ("x",)]),
        ('select name, sum(mass) from "frogs.parquet" f join "obs/2023.csv" on frog = f.id group by 1', [("Rana", 30)]),
        ('select count(*) from "frogs.csv" natural join "frogs.parquet"', [(1,)]),
        ('select f.name from (select f from "frogs.parquet" f where id = 1)', [("Rana",)]),
        ('select #2 from "frogs.parquet" where id = 1', [("Rana",)]),
        ('select b from "frogs.parquet" t(a, b) where a = 1', [("Rana",)]),
        ('select n from "huge numbers.csv" where id = 1', [(Decimal("9" * 45 + ".5"),)]),
        ("select path, bytes from FILES where path like '%.png' or path like '%link%'", [("obs/photo.png", 8)]),
        ("with files as (select * from files where bytes = 8) select path from files", [("obs/photo.png",)]),
    ],
)
def test_queries(session, sql, expected):
    assert rows(session, sql) == expected


@pytest.mark.parametrize(
    ("sql", "error", "said"),
    [
        ('select * from "frog.csv"', SqlError, "Did you mean 'frogs.csv'"),
        ('select * from "1999"', SqlError, "Did you mean 'obs/old/1999.csv'"),
        ('select * from "book.xlsx"', SqlError, 'Write "book.xlsx#Sheet" or "book.xlsx#R&D #1"'),
        ('select * from "book.xlsx#Shet"', BadInput, "Did you mean 'Sheet'"),
        ('select * from "frogs.csv#encoding=latin-1"', SqlError, "The names are .*charset"),
        ('select * from "commas.tsv"', BadInput, "separated by ',', and not by tabs"),
        ('select * from "semicolons.tsv"', BadInput, "separated by ';', and not by tabs"),
        ('select * from "cut.json"', BadInput, "JSON is cut short"),
        ("select * from frogs.csv", SqlError, "whole path in double quotes"),
        ('select * from "obs"', SqlError, r'such as "obs/\*.csv"'),
        ('select * from "obs/photo.png"', SqlError, "not a data file"),
        ('select nmae from "frogs.parquet"', SqlError, "nmae"),
        ("select from from", SqlError, "DuckDB says"),
        ('select * from "[fh]*.csv"', SqlError, "'frogs.csv' does not|'huge numbers.csv' does not"),
        ('select * from "ambiguous.csv"', BadInput, "'ambiguous.csv': .*line 2.*column 'day'"),
        ('select * from "rounded.csv"', BadInput, "'rounded.csv': .*line 3.*would be rounded"),
        ('select * from "damaged.parquet"', BadInput, "'damaged.parquet': .* Parquet"),
        ('select n + 1 from "huge numbers.csv"', ValueDoesNotFit, "column 'n' of 'huge numbers.csv'"),
        ('select max(code) from "mixed/*.csv"', ValueDoesNotFit, "'x' beside"),
    ],
)
def test_refusals_name_the_cause(session, sql, error, said):
    with pytest.raises(error, match=said):
        rows(session, sql)


@pytest.mark.parametrize(
    "table",
    [
        *map(quoted, [".hidden.csv", ".private/*", "../outside.csv", "link.csv", "linked/outside.csv", "*/a.csv?"]),
        *map(quoted, ["linked/*.csv", "*hidden.csv", "**/outside.csv", "ROOT/../outside.csv", "ROOT/frogs.csv"]),
        "read_csv('ROOT/link.csv')",
        "glob('ROOT/*')",
        '(with "ROOT/link.csv" as (select 1) select 1), "ROOT/link.csv"',
    ],
)
def test_sql_reaches_no_unpublished_file(session, root, table):
    with pytest.raises((SqlError, BadDocument)) as refusal:
        rows(session, f"select * from {table.replace('ROOT', str(root))}")
    assert "hush" not in str(refusal.value)


def test_an_unreadable_file_does_not_spoil_the_schema_or_the_registry(site, session):
    listed = {table.name: table for table in session.schema()}
    assert "line 2" in listed["ambiguous.csv"].comment
    assert not listed["damaged.parquet"].columns
    assert [column.name for column in listed["files"].columns] == ["path", "bytes", "modified"]
    assert not listed.keys() & {"notes.txt", "link.csv", ".hidden.csv", "obs/photo.png"}
    assert [found.resource for found in gds.find(site.url, table="obs/2024.csv")] == ["data"]


def test_without_free_sql_the_schema_names_no_file(site):
    with gds.connect(site.factory_of("shut")) as session:
        assert [table.name for table in session.schema()] == ["files"]


def test_a_query_sees_its_own_transaction_and_nobody_else_does(site, session):
    write_file = "<writeFile name='w'><path>new.csv</path><content>a\n5\n</content></writeFile>"
    session.perform("<gridDataServicePerform><beginTransaction/></gridDataServicePerform>")
    session.perform(f"<gridDataServicePerform>{write_file}</gridDataServicePerform>")
    assert rows(session, 'select a + 1 from "new.csv"') == [(6,)]
    with gds.connect(site.factory) as other, pytest.raises(SqlError, match="no table"):
        rows(other, 'select * from "new.csv"')


@pytest.mark.parametrize("name", ["counted.csv", "counted.parquet"])
def test_an_estimate_has_the_rows_that_a_query_has_counted(session, root, name):
    (root / "counted.csv").write_text(FROGS_CSV)
    pq.write_table(FROGS, root / "counted.parquet")
    sql = f'select name from "{name}"'
    rows(session, f"{sql} limit 1")
    assert session.estimate(sql).rows is None
    rows(session, f'select max(id) from "{name}"')
    assert [session.estimate(f"{sql} {end}").rows for end in ("", "limit 1", "where id = 1")] == [2, 1, None]
    assert f"{(root / name).stat().st_size} bytes, 2 rows" in session.estimate(f"{sql} where id = 1").plan


def test_sql_cannot_write_to_a_folder(session):
    offered = {name.text for name in session.service_data("activitiesSupported")}
    assert {name for name in offered if name.startswith(("sql", "relational"))} == {
        "sqlEstimate",
        "sqlQueryStatement",
        "sqlResultsToXML",
    }


def test_a_large_file_has_no_types_in_the_schema_until_it_has_been_read(open_url, tmp_path_factory):
    root = tmp_path_factory.mktemp("large")
    write(root, {"big.csv": "n; day\n" + "1;01/02/2024\n" * 100_000 + "2,5;31/01/2024\nNA;\n"})
    folder = open_url(f"files:{root}")

    def types():
        return [column.sql_type for column in folder.tables(Cancellation())[1].columns]

    assert types() == ["UNKNOWN", "UNKNOWN"]
    first, again = (Collected(folder, 'select * from "big.csv"') for _ in range(2))
    assert (first.columns, first.rows) == (again.columns, again.rows)
    assert first.rows[-3:] == [("1", "2024-02-01"), ("2.5", "2024-01-31"), (None, None)]
    assert types() == ["DECIMAL(19,1)", "DATE"]
    write(root, {"big.csv": "n\nx\n"})
    assert types() == ["VARCHAR"]


def test_the_schema_has_all_of_a_files_columns_or_none(open_url, tmp_path_factory):
    root = tmp_path_factory.mktemp("blank")
    write(root, {"late.csv": "id,,name\n" + f"1,,{'x' * 50}\n" * 25_000 + "2,5,y\n"})
    folder = open_url(f"files:{root}")
    assert folder.tables(Cancellation())[1].columns == ()
    Collected(folder, 'select * from "late.csv" limit 0')
    assert [column.name for column in folder.tables(Cancellation())[1].columns] == ["id", "column_2", "name"]


def test_the_type_of_a_pattern_does_not_depend_on_the_row_groups_that_are_read(open_url, tmp_path_factory):
    root = tmp_path_factory.mktemp("mixed")
    pq.write_table(pa.table({"day": [date(2024, 1, 2)], "n": [2]}), root / "a.parquet")
    pq.write_table(pa.table({"day": [datetime(2020, 1, 1, 5)], "n": [0.5]}), root / "b.parquet")
    folder = open_url(f"files:{root}")
    assert Collected(folder, """select n from "*.parquet" where day >= '2024-01-02 10:00'""").rows == []
    assert Collected(folder, 'select typeof(n) from "*.parquet" where n = 2').rows == [("DOUBLE",)]


def test_the_schema_of_many_files_is_bounded_and_the_others_can_be_queried(open_url, tmp_path_factory):
    root = tmp_path_factory.mktemp("many")
    write(root, {f"deep/{number:04}.csv": "a\n1\n" for number in range(catalog.MOST_TABLES)} | {"top.csv": "a\n1\n"})
    folder = open_url(f"files:{root}")
    files, *listed = folder.tables(Cancellation())
    assert (len(listed), listed[-1].name, listed[-1].columns) == (catalog.MOST_TABLES, "top.csv", ())
    assert "only some" in files.comment
    assert Collected(folder, 'select * from "deep/0999.csv"').rows == [("1",)]


@pytest.mark.parametrize("changed", ["a.parquet", "b.parquet"])
def test_a_file_that_changes_fails_the_query(open_url, tmp_path_factory, changed):
    root = tmp_path_factory.mktemp("changing")
    for name in ("a.parquet", "b.parquet"):
        table = pa.table({"n": range(400_000)})
        pq.write_table(table, root / name, row_group_size=50_000, compression="none", use_dictionary=False)

    def overwrite():
        before = (root / changed).stat()
        with (root / changed).open("r+b") as file:
            file.write(b"PAR1")
        os.utime(root / changed, ns=(before.st_atime_ns, before.st_mtime_ns))

    with pytest.raises(DatabaseUnavailable, match=f"'{changed}' changed while"):
        Collected(open_url(f"files:{root}"), 'select * from "*.parquet"', overwrite)


def test_an_unchanged_file_is_decoded_once(open_url, tmp_path_factory):
    root = tmp_path_factory.mktemp("kept")
    resource, reads = open_url(f"files:{root}"), []
    read = resource.read
    resource.read = lambda *arguments: reads.append(arguments) or read(*arguments)
    for count in (200_000, 10_000):
        (root / "n.jsonl").write_text("".join(f'{{"n":{n}}}\n' for n in range(count)))
        assert Collected(resource, 'select n from "n.jsonl" limit 1').rows == [("0",)]
        for _ in range(2):
            reads.clear()
            assert Collected(resource, 'select count(n), max(n) from "n.jsonl"').rows == [(str(count), str(count - 1))]
        assert not reads
        assert Collected(resource, 'select max(n) from "n.jsonl#nullText=x"').rows == [(str(count - 1),)]
        assert reads


def test_staged_rows_count_against_the_disk_limit(start_site, tmp_path):
    pq.write_table(pa.table({"n": range(300_000)}), tmp_path / "a.parquet", row_group_size=10_000)
    with gds.connect(start_site(f"files:{tmp_path}", spool_megabytes=1).factory) as session:
        with pytest.raises(LimitExceeded, match="spool_megabytes"):
            rows(session, 'select sum(n) from "a.parquet"')
        # These read few row groups, or stage nothing.
        assert rows(session, 'select n from "a.parquet" where n in (7, ?)', 250_000) == [(7,), (250_000,)]
        assert len(rows(session, 'select * from "a.parquet"')) == 300_000


def test_a_query_takes_a_slot_of_its_own_user(start_site, tmp_path):
    resources = {"data": {"url": f"files:{tmp_path}", "readers": ["ann", "bo"]}}
    site = start_site(resources=resources, file_queries=2, queue_seconds=0.01)
    ann, bo = (gds.connect(site.factory, token=site.token_for(user)) for user in ("ann", "bo"))
    with ann, bo, site.site.container.quotas.semaphore("file_queries").held("ann", Cancellation()):
        with pytest.raises(LimitExceeded, match="queries of files for one user"):
            rows(ann, "select 1")
        assert rows(bo, "select 1") == [(1,)]


def awkward_table():
    start, count = datetime(2024, 1, 1), 24
    columns = {
        "i": pa.array([None if n % 7 == 3 else n - 8 for n in range(count)], pa.int32()),
        "u": pa.array([2**63 - 12 + n for n in range(count)], pa.uint64()),
        "d": pa.array([Decimal(n - 8) / 4 for n in range(count)], pa.decimal128(9, 2)),
        "f": pa.array([float("nan") if n % 5 == 1 else n / 10 for n in range(count)], pa.float32()),
        "t": sorted(f"{letter}{end}" for letter in "AaZzé😀" for end in ("", " ", "b", "B")),
        "day": [start.date() + timedelta(n) for n in range(count)],
        "at.s": pa.array([start + timedelta(hours=6 * n) for n in range(count)], pa.timestamp("s")),
        "z": [(start + timedelta(hours=6 * n)).replace(tzinfo=UTC) for n in range(count)],
    }
    return pa.table({"nested": [{"i": 100, "t": "?"}] * count, **columns, "id": range(count)})


MOMENTS = ["'2024-01-03'", "date '2024-01-04'", "timestamp '2024-01-02 18:00'", "'2024-01-05 06:00:00'"]
CONSTANTS = {
    "i": ["-5", "0", "3.5", "'4'", "1e1", "null"],
    "u": [str(2**63 - 1), str(2**63), str(2**63 + 4)],
    "d": ["-1.25", "0", "1.75", "cast('2' as double)"],
    "f": ["0.3", "0.7", "1.2", "5", "cast('nan' as double)"],
    "t": ["'a'", "'Z '", "'é'", "'a' collate nocase"],
    **dict.fromkeys(("day", '"at.s"', "z"), MOMENTS),
}


def test_skipping_row_groups_keeps_duckdbs_answer(open_url, tmp_path_factory):
    root, table, chance = tmp_path_factory.mktemp("groups"), awkward_table(), random.Random(15)
    pq.write_table(table, root / "a.parquet", row_group_size=4, store_decimal_as_integer=True)
    folder, plain = open_url(f"files:{root}"), duckdb.connect()
    plain.execute("set TimeZone = 'UTC'")
    plain.from_arrow(table).create('"a.parquet"')

    def test():
        name = chance.choice(list(CONSTANTS))
        one, other = chance.choices(CONSTANTS[name], k=2)
        operator = chance.choice(["=", "<", "<=", ">", ">=", "<>"])
        forms = [f"{name} {operator} {one}", f"{one} {operator} {name}", f"{name} between {one} and {other}"]
        return chance.choice([*forms, f"{name} in ({one}, {other})", f"not {name} {operator} {one}"])

    conditions = [f"{test()} {chance.choice(['and', 'or'])} {test()}" if n % 3 else test() for n in range(15)]
    queries = [f'select id from "a.parquet" where {condition}' for condition in conditions]
    queries += [
        'select id from "a.parquet" where f > 5',
        'select id from "a.parquet" where i < 0 union all select id from "a.parquet" where i > 12',
        'select a.id + b.id from "a.parquet" a, "a.parquet" b where a.i = 1 and b.i = 12',
        'select id from "a.parquet" a where i = 2 and id > (select min(id) from "a.parquet" b where a.i = 2)',
        'select id from range(20, 21) asof join "a.parquet" on range >= id where id < 3',
        'select id from (select * from "a.parquet" limit 2) where id > 10',
    ]
    for sql in queries:
        expected = sorted(str(value) for (value,) in plain.sql(sql).fetchall())
        assert sorted(value for (value,) in Collected(folder, sql).rows) == expected, sql


@pytest.mark.parametrize(
    ("test", "read"),
    [
        (("in", "i", [("number", "-8"), ("text", "15")]), [0, 5]),
        ((">=", "u", [("number", "1e20")]), []),
        (("<=", "d", [("number", "-1.25")]), [0]),
        (("in", "f", [("float", "0.7")]), [1]),
        ((">=", "f", [("number", "9")]), [0, 1, 2, 3, 4, 5]),
        (("in", "t", [("text", "é")]), [4]),
        ((">=", "day", [("date", "2024-01-21")]), [5]),
        (("in", "at.s", [("text", "2024-01-02 06:00")]), [1]),
        (("<=", "z", [("date", "2024-01-02")]), [0, 1]),
    ],
)
def test_statistics_rule_row_groups_out(tmp_path, test, read):
    table = awkward_table().drop_columns("nested")
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=4, store_decimal_as_integer=True)
    with pq.ParquetFile(tmp_path / "a.parquet") as file:
        may_match = group_filter(test, {field.name: (index, field) for index, field in enumerate(file.schema_arrow)})
        assert [index for index in range(6) if may_match(file.metadata.row_group(index))] == read


def test_the_statistics_of_decimals_stored_as_bytes_are_not_trusted(open_url, tmp_path_factory):
    root = tmp_path_factory.mktemp("decimals")
    table = pa.table({"d": pa.array([Decimal("1.00"), Decimal("2.00")], pa.decimal128(25, 2))})
    pq.write_table(table, file := root / "a.parquet", compression="none", use_dictionary=False)
    # Older writers ordered signed bytes, so that 2.00 came before 1.00.
    written = file.read_bytes()
    footer = len(written) - 8 - int.from_bytes(written[-8:-4], "little")
    file.write_bytes(written[:footer] + written[footer:].replace((100).to_bytes(11), (200).to_bytes(11)))
    assert pq.read_metadata(file).row_group(0).column(0).statistics.min == 2
    assert Collected(open_url(f"files:{root}"), 'select d from "a.parquet" where d = 1').rows == [("1.00",)]


def test_long_headings_do_not_swell_the_schema(open_url, tmp_path_factory):
    root = tmp_path_factory.mktemp("headings")
    write(root, {f"{number}.json": f'{{"{"k" * 900_000}":1}}' for number in range(8)} | {"short.json": '{"k":1}'})
    listed = open_url(f"files:{root}").tables(Cancellation())
    assert sum(len(column.name) for table in listed for column in table.columns) < 5_000_000
    assert [column.name for column in listed[-1].columns] == ["k"]
