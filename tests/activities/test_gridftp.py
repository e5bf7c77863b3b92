"""A delivery is whole or absent, on real Globus servers."""

import pytest

import gds
from gds.errors import AddressRefused, BadDocument, LimitExceeded, SqlError, TransferFailed, ValueDoesNotFit
from tests import calls
from tests.calls import document, perform, query, to_gridftp
from tests.servers.process import gds_serve
from tests.servers.programs import eventually

pytestmark = pytest.mark.slow

SLOW = "select repeat('x', 1000), pg_sleep(case when i > 5000 then 60 else 0 end) from generate_series(1, 5001) i"


@pytest.fixture(params=["anonymous_gridftp", "gsi_gridftp"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def folder(store, tmp_path):
    return store.folder / tmp_path.name


@pytest.fixture
def site(start_site, empty_postgres_url, store):
    return start_site(empty_postgres_url, remotes={"store": store.remote}, query_rows=100_000)


def names(folder):
    return sorted(path.name for path in folder.glob("*"))


def test_the_main_job_queries_transforms_and_delivers(start_site, empty_postgres_url, store, folder, web):
    total = web.publish("/sum.xsl", calls.stylesheet("<xsl:value-of select='sum(//w:columnValue)'/>").encode())
    site = start_site(empty_postgres_url, remotes={"store": store.remote, "web": {"url": web.url}})
    handle = calls.create(gds.find(site.url)[0].factory)
    response = perform(
        handle,
        query("select generate_series(1, ?::int)", "100", output="webRowSetStream"),
        calls.from_url(total),
        calls.transform(stylesheet_from="fetched"),
        to_gridftp(store, folder / "the sum.txt", source="out"),
    )
    assert [it.get("status") for it in response] == ["PROCESSING"]
    eventually(lambda: calls.status(handle) != "PROCESSING")
    assert (calls.status(handle), names(folder)) == ("COMPLETED", ["the sum.txt"])
    assert (folder / "the sum.txt").read_text() == "5050"


def test_a_delivery_and_the_reply_get_the_same_bytes(session, store, folder):
    rows = query("select md5(i::text) from generate_series(1, 100000) i", output="webRowSetStream")
    results = session.perform(document(rows, to_gridftp(store, f"{folder.name}/a.xml"), calls.respond()))
    assert results == {"rows": (folder / "a.xml").read_bytes()}


@pytest.mark.parametrize(
    ("activities", "error"),
    [
        (query("select repeat('x', 200), 1 / (50000 - i) from generate_series(1, 60000) i"), SqlError),
        (query("select generate_series(1, 100001)"), LimitExceeded),
        (query("select 1") + query("select 1 / 0", name="p", to="other"), SqlError),
        (query("select chr(27)") + calls.respond(), ValueDoesNotFit),
    ],
    ids=["late error", "row limit", "another query", "the reply"],
)
def test_a_failure_anywhere_leaves_the_old_file_and_nothing_else(session, store, folder, activities, error):
    delivery = to_gridftp(store, folder / "a.csv")
    session.perform(document(query("select 'old' as v"), delivery))
    with pytest.raises(error):
        session.perform(document(activities, delivery))
    assert (names(folder), (folder / "a.csv").read_text()) == (["a.csv"], "v\nold\n")


def test_a_file_is_fetched_from_a_remote_that_is_only_read(start_site, store, folder):
    folder.mkdir()
    (folder / "50% #1?").write_bytes(content := bytes(range(256)) * 10_000)
    fetch = (
        f'<deliverFromGFTP name="f"><fromGFTP host="{store.host}" file="{folder.name}/50% #1?"/>'
        '<toLocal name="file" encoding="base64"/></deliverFromGFTP>'
    )
    with gds.connect(start_site(remotes={"store": store.remote | {"write": False}}).factory) as session:
        assert session.perform(document(fetch)) == {"file": content}
        with pytest.raises(TransferFailed, match=r"activity 'f'.*No such file"):
            session.perform(document(fetch.replace("50%", "absent")))


def test_two_deliveries_to_one_file_are_refused(session, store, folder):
    both = to_gridftp(store, folder / "a", name="first") + to_gridftp(store, f"{folder.name}/a", name="second")
    with pytest.raises(BadDocument, match=r"activity 'second'.*'first' also delivers"):
        session.perform(document(query("select 1"), both))


def test_a_file_name_is_not_a_url(session, store, folder):
    session.perform(document(query("select 1"), to_gridftp(store, folder / "50%25 #1?")))
    assert names(folder) == ["50%25 #1?"]


def test_destroy_removes_the_part_that_was_sent(site, store, folder):
    handle = calls.create(site.factory)
    perform(handle, query(SLOW), to_gridftp(store, folder / "a.csv"))
    assert eventually(lambda: names(folder))[0].endswith(".part")
    calls.call(handle, "<o:destroy/>")
    assert names(folder) == []


def test_when_a_second_file_cannot_be_put_in_place_the_first_is_named(session, store, folder):
    session.perform(document(query("select 1"), to_gridftp(store, folder / "taken" / "file")))
    both = to_gridftp(store, folder / "a", name="first") + to_gridftp(store, folder / "taken", name="second")
    with pytest.raises(TransferFailed, match=r"(?s)activity 'second'.*already taken effect, whole: first"):
        session.perform(document(query("select 1"), both))
    assert names(folder) == ["a", "taken"]


@pytest.mark.parametrize("store", ["anonymous_gridftp"], indirect=True)
@pytest.mark.parametrize("file", ["/elsewhere/a", "../a", "é"])
def test_a_wrong_target_is_refused_before_the_request_starts(session, store, file):
    with pytest.raises(calls.Fault) as raised:
        perform(session.handle, query("select 1"), to_gridftp(store, file))
    assert raised.value.code == AddressRefused.code


@pytest.mark.parametrize("store", ["anonymous_gridftp"], indirect=True)
def test_after_a_crash_the_part_is_swept_and_the_session_says_what_happened(
    postgres, empty_postgres_url, store, folder, tmp_path
):
    config = tmp_path / "site.toml"
    config.write_text(
        f'resources.data.url = "{empty_postgres_url}"\n[remotes.s]\nurl = "{store.remote["url"]}"\nwrite = true'
    )
    with gds_serve(config, "--port", 0) as first:
        handle = calls.create(first.factory)
        perform(handle, query(SLOW), to_gridftp(store, folder / "a.csv"))
        eventually(lambda: names(folder))
        first.process.kill()
    postgres.execute("select pg_terminate_backend(pid) from pg_stat_activity where usename = 'reader'")
    with gds_serve(config, "--port", 0) as second:
        eventually(lambda: not names(folder))
        handle = handle.replace(first.site, second.site)
        assert (calls.status(handle), calls.last_fault_code(handle)) == ("ERROR", "server-restarted")
