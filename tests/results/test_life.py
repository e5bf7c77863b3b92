"""A kept result is whole or absent, and has a lifetime of its own."""

from datetime import timedelta
from pathlib import Path

import pytest

import gds
from gds.errors import (
    BadDocument,
    BadInput,
    LimitExceeded,
    NotPermitted,
    ResultNotReady,
    ServerRestarted,
    ServiceHasTerminated,
    SqlError,
)
from gds.soap import lifetime
from tests import calls
from tests.results.keeping import delivery, detached, eventually, files_of, get_rows, kept, numbers
from tests.servers.process import descendants, gds_serve, is_running

SAMPLES = sorted((Path(__file__).parents[2] / "perform_docs/kept").glob("*.xml"))
FAILS_LATE = numbers(300_000, "iif(i < 299999, i, abs(-9223372036854775807 - 1))")


def seconds_left(handle):
    (window,) = calls.service_data(handle, "terminationTime")
    return lifetime.time_in(window, "after") - lifetime.time_in(window, "timestamp")


@pytest.mark.parametrize("sample_document", SAMPLES, ids=lambda path: path.name)
def test_a_sample_keeps_rows_that_outlive_its_session_and_are_not_in_the_registry(site, sample_document):
    with gds.connect(site.factory) as session:
        handle = session.perform(sample_document.read_bytes())["handle"].decode()
        expected = list(session.query("select * from chromFrag where len < 20000 order by id"))
    assert list(gds.KeptResult(handle).read()) == expected != []
    assert 3500 < seconds_left(handle) <= 3600
    assert [it.factory for it in gds.find(site.url)] == [site.factory]


def test_nothing_can_be_read_before_the_request_commits(session, site):
    reply = calls.perform(session.handle, calls.query("select 1 as n"), delivery(), calls.stream())
    assert reply[-1].get("status") == "PROCESSING"
    factory = site.site.container.find(site.site.container.path_of(site.factory))
    (waiting,) = eventually(
        lambda: [it.handle for it in factory.instances.copy().values() if getattr(it, "status", "") == "PROCESSING"]
    )
    eventually(lambda: gds.KeptResult(waiting).progress().rows == 1)
    assert calls.service_data(waiting, "rowCount", "resultColumn") == []
    with pytest.raises(ResultNotReady):
        gds.connect(waiting)
    with pytest.raises(calls.Fault, match="still running"):
        get_rows(waiting, 0, 1)
    calls.call(session.handle, "<g:getFully><g:streamId>s</g:streamId></g:getFully>")
    assert get_rows(waiting, 0, 5) == b"n\n1\n"


def test_a_failed_request_leaves_its_cause_and_no_rows(start_site):
    site = start_site()
    handle = detached(site.factory, calls.query(FAILS_LATE), delivery())
    for use in (gds.KeptResult(handle).wait, lambda: gds.connect(handle)):
        with pytest.raises(SqlError, match="integer overflow"):
            use()
    with pytest.raises(calls.Fault, match="integer overflow"):
        get_rows(handle, 0, 1)
    assert (calls.status(handle), files_of(site)) == ("ERROR", [])


def test_a_sessions_failed_request_keeps_nothing_even_of_its_whole_results(start_site):
    site = start_site(kept_results=1)
    whole = calls.query("select 1"), delivery()
    with gds.connect(site.factory) as session:
        with pytest.raises(SqlError):
            session.perform(calls.document(*whole, calls.query(FAILS_LATE, name="late", to="more")))
        assert files_of(site) == []
        assert session.perform(calls.document(*whole))["keep"].startswith(site.factory.encode())
        with pytest.raises(LimitExceeded, match=r"limits\.kept_results"):
            session.perform(calls.document(*whole))


def test_what_is_not_rows_is_not_kept(session):
    text = calls.transform(calls.stylesheet("hello"))
    with pytest.raises(BadInput, match="is not rows"):
        session.perform(calls.document(calls.query("select 1", output="webRowSetStream"), text, delivery("out")))


@pytest.mark.parametrize(
    ("activities", "said"),
    [
        ([calls.query("select 1")], "one deliverToResource, not 0"),
        ([calls.query("select 1"), delivery(), delivery(name="again")], "one deliverToResource, not 2"),
        ([calls.query("select 1"), delivery(), calls.stream()], "Nobody could read the result 's'"),
        ([calls.query("select 1"), delivery(more="<keepSeconds>99999999</keepSeconds>")], "longest_kept_seconds"),
    ],
)
def test_a_factory_refuses_a_document_that_it_cannot_detach(site, activities, said):
    with pytest.raises(calls.Fault, match=said):
        detached(site.factory, *activities)


def test_sql_that_is_refused_outright_fails_the_call_and_leaves_nothing(start_site):
    site = start_site(kept_results=1)
    for sql, error in [
        ("drop table chromFrag", SqlError),
        ("select * from nowhere", SqlError),
        ("select ?", BadDocument),
    ]:
        with pytest.raises(error):
            gds.detach(site.factory, sql)
    assert gds.detach(site.factory, "select ?", [7]).wait() == 1


def test_destroying_it_stops_its_request(start_site):
    site = start_site(running_requests=1, queue_seconds=0.1)
    running = gds.KeptResult(detached(site.factory, calls.query(calls.SILENT), delivery()))
    with pytest.raises(LimitExceeded, match="running_requests"):
        gds.detach(site.factory, "select 1").wait()
    running.destroy()
    assert files_of(site) == []
    assert kept(site.factory, "select 1").wait() == 1


def test_it_expires_with_its_file_and_sessions_unless_it_is_renewed(start_site, clock):
    site = start_site(clock=clock)
    renewed, left = (kept(site.factory, "select 1", keep=100) for _ in range(2))
    session = calls.create(left.handle)
    renewed.keep(timedelta(days=3))
    clock.ahead = 101
    eventually(lambda: len(files_of(site)) == 1)
    with pytest.raises(calls.Fault, match="ended because its kept result expired"):
        calls.status(session)
    with pytest.raises(ServiceHasTerminated, match="kept result expired"):
        left.wait()
    clock.ahead = 2 * 86400
    assert list(renewed.read()) == [(1,)]


def test_its_lifetime_starts_when_its_request_ends_unless_the_caller_names_a_time(start_site, clock):
    site = start_site(clock=clock)
    asked = f'<o:terminationTime o:after="{lifetime.format_time(clock() + 500)}"/>'
    assert gds.KeptResult(
        named := detached(site.factory, calls.query("select 1"), delivery(), termination=asked)
    ).wait()
    slow = detached(site.factory, calls.query(calls.SILENT), delivery(more="<keepSeconds>5</keepSeconds>"))
    clock.ahead = 60
    assert calls.status(slow) == "PROCESSING"
    assert 300 < seconds_left(named) <= 440


def test_the_site_limits_the_disk_of_all_its_results(start_site):
    site = start_site(kept_megabytes=3)
    two_megabytes = numbers(2000, "hex(zeroblob(500))")
    first = kept(site.factory, two_megabytes)
    with pytest.raises(LimitExceeded, match=r"3 MB \(limits.kept_megabytes\)"):
        kept(site.factory, two_megabytes)
    assert len(files_of(site)) == 1
    first.destroy()
    assert kept(site.factory, two_megabytes).wait() == 2000


def test_a_result_kept_from_a_kept_result_outlives_it(site):
    first = kept(site.factory, numbers(5))
    second = kept(first.handle, "select * from result")
    first.destroy()
    assert list(second.page(3, 9)) == [(3,), (4,)]


def test_where_free_sql_is_off_a_published_requests_result_can_be_read_but_not_queried(start_site, sample, tmp_path):
    (published := tmp_path / "published.xml").write_text(
        calls.document(f'<request name="one">{calls.query("select 1 as n")}{delivery()}</request>')
    )
    site = start_site(resources={"frogs": sample | {"free_sql": False, "requests": [str(published)]}})
    with pytest.raises(NotPermitted):
        gds.detach(site.factory, "select 1")
    result = gds.KeptResult(detached(site.factory, '<execute requestName="one"/>'))
    assert list(result.read()) == [(1,)]
    with gds.connect(result.handle) as session, pytest.raises(NotPermitted):
        session.query("select * from result")


def test_a_withdrawn_resources_results_wait_for_it(start_site, sample, tmp_path):
    site = start_site(folder=tmp_path)
    path = kept(site.factory, "select 1").handle.removeprefix(site.url)
    site.stop()
    start_site(resources={"other": sample}, folder=tmp_path).stop()
    with gds.connect(start_site(folder=tmp_path).url + path) as session:
        assert list(session.query("select * from result")) == [(1,)]


def test_a_crash_keeps_whole_results_and_sweeps_the_rest(tmp_path, sample):
    (config := tmp_path / "site.toml").write_text(f'[resources.frogs]\nurl = "{sample["url"]}"')
    with gds_serve(config, "--port", 0) as server:
        whole = kept(server.factory, numbers(3))
        session = calls.create(whole.handle)
        cut_off = gds.detach(server.factory, calls.SILENT)
        calls.perform(session, calls.query(calls.SILENT), calls.stream())
        scratch = eventually(lambda: [it for it in (tmp_path / "state/kept").iterdir() if it.is_dir()])
        eventually(lambda: len(descendants(server.process.pid)) == 2)
        template, worker = descendants(server.process.pid)
        server.process.kill()
    eventually(lambda: not is_running(worker) and not is_running(template))
    with gds_serve(config, "--port", server.site.rstrip("/").rpartition(":")[2]):
        assert list(whole.read()) == [(0,), (1,), (2,)]
        assert calls.payload(calls.perform(session, calls.query("select * from result")), "rows") == b"i\n0\n1\n2\n"
        with pytest.raises(ServerRestarted):
            cut_off.wait()
        assert len(list((tmp_path / "state/kept").iterdir())) == 1
        assert not scratch[0].exists()
