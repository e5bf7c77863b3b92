"""DuckDB's process, given files of real databases' rows and plans that are written by hand."""

from contextlib import ExitStack, closing
from itertools import count

import pyarrow as pa
import pytest

import gds
from gds.core.cancellation import Cancellation
from gds.errors import LimitExceeded, SqlError, ValueDoesNotFit
from gds.resources.duckdb import process
from gds.resources.duckdb.query import DuckDbQuery
from gds.resources.duckdb.tables import StagedFiles
from gds.resources.sql.statement import Statement
from gds.rows import Kind, each_value, schema_of
from gds.services.federation.engines.duckdb_job import FederatedQueryJob


@pytest.fixture(scope="module")
def sessions(start_module_site, empty_postgres_url, make_sqlite):
    urls = {"pg": empty_postgres_url, "lite": f"sqlite:///{make_sqlite('create table t (n)')}"}
    site = start_module_site(resources={name: {"url": url} for name, url in urls.items()})
    with ExitStack() as stack:
        yield {name: stack.enter_context(gds.connect(site.factory_of(name))) for name in urls}


@pytest.fixture
def file(sessions, tmp_path):
    numbers = count()

    def write(database, sql):
        rows, path = sessions[database].query(sql).as_text(), tmp_path / f"{next(numbers)}.arrow"
        with pa.ipc.new_file(path, schema_of(rows.columns)) as writer:
            for batch in rows.batches:
                writer.write_batch(batch)
        return path

    return write


@pytest.fixture(scope="module")
def template():
    with closing(process.new_template()) as made:
        yield made


@pytest.fixture
def run(template, tmp_path):
    def answer(sql, *scans, shown=None, disk_bytes=1 << 30):
        """The columns, and each value's text and kind."""
        job = FederatedQueryJob(scans, DuckDbQuery(Statement((sql,)), [], {}), shown or {}, disk_bytes)
        limits = process.DuckDbLimits(512, "memory", 1024)
        with (
            process.started(template, tmp_path / "spill", limits, Cancellation()) as child,
            child.answer(job) as rows,
        ):
            columns = rows.columns
            return columns, [
                row for it in rows.batches for row in zip(*map(each_value, columns, it.columns), strict=True)
            ]

    return answer


def scan(name, *files, columns=("v",), computed=("v",), twins=()):
    fetched = [it for it in columns if it in (*computed, *twins)]
    names, twins = {it: it for it in columns}, {it: f"twin_{it}" for it in twins}
    return StagedFiles(name, f"src.{name}", names, fetched, frozenset(computed), twins, [None] * len(fetched), files)


def texts(answer):
    return [[text for text, _ in row] for row in answer[1]]


def test_a_scan_has_all_its_columns_and_then_its_twins(run, file):
    t = scan("t", file("pg", "select 1, 2.50"), columns="abc", computed="a", twins="c")
    columns, rows = run("select #1, #3 as label, #4 from t", t, shown={1: ("t", "c", 2)})
    assert [(it.name, it.type_name) for it in columns] == [("a", "INTEGER"), ("label", "numeric")]
    assert rows == [(("1", Kind.INTEGER), ("2.50", Kind.DECIMAL))]


@pytest.mark.parametrize("use", ["upper(b)", "b is null"])
def test_a_column_that_is_not_computed_fails_if_it_is_used(run, file, use):
    with pytest.raises(SqlError, match=r"'b' of src\.t is used in a way"):
        run(f"select {use} from t", scan("t", file("pg", "select 1"), columns="ab", computed="a"))


def test_scans_may_have_no_columns_or_no_rows_and_share_a_file(run, file):
    three, none = file("lite", "values (1), (1), (1)"), file("pg", "select 1.5::numeric(4, 2) where false")
    scans = scan("a", three, computed=()), scan("b", three, computed=()), scan("c", none)
    assert texts(run("select count(*), (select coalesce(sum(v), 0) from c) from a, b", *scans)) == [["9", "0.00"]]


def test_files_of_different_kinds_get_one_type_also_where_they_are_shown(run, file):
    files = [file("lite", "select null"), file("pg", "select 10"), file("lite", "select 9007199254740993")]
    t = scan("t", *files, file("pg", "select 9.50"), twins="v")
    _, rows = run("select v, v + 1, twin_v from t where v > 0 order by v", t, shown={0: ("t", "v", 2)})
    assert [(own, more) for own, (more, _) in rows] == [
        (("9.50", Kind.DECIMAL), "10.50"),
        (("10.00", Kind.DECIMAL), "11.00"),
        (("9007199254740993.00", Kind.DECIMAL), "9007199254740994.00"),
    ]


@pytest.mark.parametrize(
    ("other", "said"),
    [("0.5::float8", "'9007199254740993' among floating"), ("'n/a'", "text value 'n/a' beside the bigint value")],
)
def test_files_that_no_one_type_holds_are_refused(run, file, other, said):
    t = scan("t", file("lite", "select 9007199254740993"), file("pg", f"select {other}"))
    with pytest.raises(ValueDoesNotFit, match=said):
        run("select max(v) from t", t)


def test_queries_forked_from_one_database_share_neither_tables_nor_random_numbers(run, file):
    sql = "select random(), uuid(), (select list(i) from (from range(9999) r(i) using sample 5)), v from t"
    (first,), (second,) = (texts(run(sql, scan("t", file("lite", f"select {n}")))) for n in (1, 2))
    assert all(one != other for one, other in zip(first, second, strict=True))


def test_staged_files_and_what_is_spilled_share_the_disk(run, file):
    wide = "select md5(n::text) || repeat('x', 1000) from generate_series(1, 20000) n"
    sql = "select count(distinct v || j) from t, range(12) r(j)"
    assert texts(run(sql, scan("t", file("pg", wide)))) == [["240000"]]
    with pytest.raises(LimitExceeded, match="spool_megabytes"):
        run(sql, scan("t", file("pg", wide)), disk_bytes=30 << 20)
