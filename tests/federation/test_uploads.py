"""A caller's own tables in a federation's session."""

import openpyxl
import pyarrow as pa
import pytest

import gds
from gds.errors import BadDocument, BadInput, LimitExceeded, NotFound, NotPermitted, SqlError, ValueDoesNotFit
from tests import calls
from tests.federation.serving import FROGS, lines, remotes, tables

pytestmark = pytest.mark.slow

JOIN = "select name, grams from mine join zoo.frog using (id) order by 1"


@pytest.fixture(scope="module")
def far(start_module_site, make_sqlite):
    url = f"sqlite:///{make_sqlite(FROGS)}"
    return start_module_site(resources={"data": {"url": url, "write_url": url}})


@pytest.fixture(scope="module")
def near(start_module_site, far):
    resources = {"all": {"federates": {"zoo": far.factory}, "readers": ["anyone"]}}
    return start_module_site(resources=resources, remotes=remotes(far), federated_sources=3, kept_megabytes=2)


@pytest.fixture
def session(near):
    with gds.connect(near.factory) as session:
        yield session
    assert not files(near)


@pytest.fixture
def csv(tmp_path):
    def write(text):
        (tmp_path / "file.csv").write_text(text)
        return tmp_path / "file.csv"

    return write


def files(site):
    return list((site.site.settings.server.state_dir / "kept").glob("*.arrow"))


def test_an_uploaded_table_joins_with_remote_ones_in_its_session_alone(session, near, csv):
    assert session.load("mine", csv("id,grams\n1,2.50\n3,0.25\n9,1.00\n"), create=True) == 3
    assert lines(session, JOIN) == ["Ann,2.50", "Cy,0.25"]
    assert tables(session) == ["zoo.frog", "zoo.pond", "mine"]
    with gds.connect(near.factory) as other, pytest.raises(SqlError, match="no table 'mine'"):
        lines(other, JOIN)


@pytest.mark.parametrize("form", ["csv", "webrowset", "rowset", "jsonl", "arrow", "parquet"])
def test_every_format_is_uploaded(session, far, tmp_path, form):
    with gds.connect(far.factory) as source:
        rows = source.export("select id, id * 10 as grams from frog where id < 3", format=form)
        (tmp_path / "file").write_bytes(b"".join(rows))
    assert session.load("mine", tmp_path / "file", format=form, create=True) == 2
    assert lines(session, JOIN) == ["Ann,10", "Bo,20"]


def test_a_workbook_is_uploaded(session, tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "grams"], [2, 20]):
        book.active.append(row)
    book.save(tmp_path / "mine.xlsx")
    session.load("mine", tmp_path / "mine.xlsx", create=True)
    assert lines(session, JOIN) == ["Bo,20"]


def test_rows_are_appended_and_replaced(session, near, csv):
    session.load("mine", csv("id,grams\n1,5\n"), create=True)
    with pytest.raises(SqlError, match="already exists"):
        session.load("MINE", csv("id\n2\n"), create=True)
    session.load("MINE", csv("id\n2\n"))
    assert lines(session, JOIN) == ["Ann,5", "Bo,"]
    session.load("mine", pa.table({"grams": [7], "id": [3]}), mode="replace")
    assert (lines(session, JOIN), len(files(near))) == (["Cy,7"], 1)


@pytest.mark.parametrize("row", ["x,2024-01-01", "9223372036854775808,2024-01-01", "2,2023-02-29", "2,2024-01-01,3"])
@pytest.mark.parametrize("mode", ["append", "replace"])
def test_a_load_with_a_bad_row_changes_nothing(session, near, csv, row, mode):
    session.load("mine", csv("id,day\n9223372036854775807,2024-02-29\n"), create=True)
    with pytest.raises((BadInput, ValueDoesNotFit), match="3"):
        session.load("mine", csv(f"id,day\n1,2024-01-01\n{row}\n"), mode=mode)
    assert len(files(near)) == 1


def test_a_request_sees_its_own_load_and_takes_it_back_if_it_fails(session, near):
    load = calls.query("select id, 4 as grams from zoo.frog where id = 1", name="first", to="found") + (
        '<sqlBulkLoadRowSet name="load"><csvStream from="found"/><loadIntoTable tableName="mine" create="true"/>'
        "</sqlBulkLoadRowSet>"
    )
    with pytest.raises(SqlError, match="nothing"):
        session.perform(calls.document(load, calls.query("select nothing from mine")))
    assert (tables(session), files(near)) == (["zoo.frog", "zoo.pond"], [])
    assert session.perform(calls.document(load, calls.query(JOIN)))["rows"] == b"name,grams\nAnn,4\n"


def test_uploads_are_bounded(session, near):
    with pytest.raises(LimitExceeded, match=r"uploaded tables.*kept_megabytes"):
        session.load("large", pa.table({"text": ["x" * 1000] * 3000}), create=True)
    assert not files(near)
    for name in ("a", "b"):
        session.load(name, pa.table({"n": [1]}), create=True)
    with pytest.raises(LimitExceeded, match="federated_sources"):
        session.load("c", pa.table({"n": [1]}), create=True)


def test_every_other_write_is_refused(session):
    row = pa.table({"id": [7]})
    for write in (
        lambda: session.update("delete from zoo.frog"),
        lambda: session.load("zoo.frog", row),
        lambda: session.load("zoo.toad", row, create=True),
        lambda: session.transaction().__enter__(),
    ):
        with pytest.raises(NotPermitted, match="read-only"):
            write()
    with pytest.raises(NotFound, match="set create"):
        session.load("frog", row)
    for unfit in ({"key": "id"}, {"request_id": "once"}):
        with pytest.raises(BadDocument, match="uploaded table"):
            session.load("mine", row, create=True, **unfit)
    assert lines(session, "select count(*) from zoo.frog") == ["3"]
