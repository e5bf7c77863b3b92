"""A folder's files as the tables of a federation."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gds
from gds.errors import SourceFailed
from tests.federation.explaining import fetches, rows
from tests.federation.serving import FROGS, remotes, tables


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    (root / "calls.csv").write_text("frog,pitch,note\n1,1.5,a\n1,2,A\n2,10,a \n9,NA,\n")
    (root / "Calls.txt").write_text("frog\n5\n")
    (root / "calls.txt").write_text("frog\n6\n")
    # Only their ends tell their types and columns.
    (root / "codes.csv").write_text("code,filler\n" + f"10,{'x' * 50}\n" * 25_000 + "007,x\n")
    (root / "late.jsonl").write_text(f'{{"a":"{"x" * 50}"}}\n' * 25_000 + '{"a":"y","b":1}\n')
    (root / "blank.csv").write_text("id,,name\n" + f"1,,{'x' * 50}\n" * 25_000 + "2,5,y\n")
    for year in (2023, 2024):
        pq.write_table(pa.table({"frog": range(100), "year": [year] * 100}), root / f"{year}.parquet")
    return root


@pytest.fixture(scope="module", params=[True, False], ids=["pushed", "not pushed"])
def site(request, start_module_site, folder, make_sqlite):
    far = start_module_site(
        resources={"zoo": {"url": f"sqlite:///{make_sqlite(FROGS)}"}, "lab": {"url": f"files:{folder}"}}
    )
    sources = {name: far.factory_of(name) for name in ("zoo", "lab")}
    return start_module_site(
        resources={"all": {"federates": sources, "push_down": request.param}}, remotes=remotes(far)
    )


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (
            'select name, sum(pitch) from zoo.frog join lab."calls.csv" on frog = frog.id group by 1 order by 1',
            [("Ann", 3.5), ("Bo", 10)],
        ),
        ("select frog from \"calls.csv\" where note = 'a' and pitch < 1.75", [(1,)]),
        ('select count(*), max(year) from lab."*.parquet" p join zoo.pond on p.frog = pond.id', [(2, 2024)]),
        ("select code from lab.\"codes.csv\" where code < '1'", [("007",)]),
        ("select * from lab.\"late.jsonl\" where a = 'y'", [("y", 1)]),
        ('select * from lab."blank.csv" where id = 2', [(2, 5, "y")]),
        ('select * from lab."Calls.txt" union all select * from lab."calls.txt"', [(5,), (6,)]),
        ("select count(*) from lab.files where path like '%.parquet'", [(2,)]),
    ],
)
def test_files_are_joined_and_filtered_like_any_table(site, sql, expected):
    assert rows(site, sql) == expected


def test_conditions_go_to_the_folder(site):
    is_pushed = site.site.settings.resources["all"].push_down
    sql = 'select year from lab."*.parquet" where frog = 7'
    assert fetches(site, sql, "rows") == [(2 if is_pushed else 200,)]


def test_the_schema_has_the_files_and_a_missing_one_is_named(site):
    with gds.connect(site.factory) as session:
        assert {"lab.calls.csv", "lab.files", "zoo.frog"} <= set(tables(session))
    with pytest.raises(SourceFailed, match=r"Did you mean 'calls\.csv'"):
        rows(site, 'select * from lab."cals.csv"')
