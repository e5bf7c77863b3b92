"""A form that is clicked twice, or that the browser sends again after a lost reply, is applied once."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import gds
from tests.console.browsing import ENDLESS, Shown, Visitor, document, page_of, statement
from tests.servers.programs import free_port

REPEATED = "had been sent already"


@pytest.fixture
def data(postgres):
    """Its write login can have no ledger table."""
    name = postgres.create_database("create table t (n int); grant select on t to reader; grant all on t to writer")
    resource = {"url": postgres.url(name), "write_url": postgres.url(name, "writer"), "writers": ["anyone"]}
    return {"data": resource}, lambda: [row[0] for row in postgres.execute("select n from t order by n", name)]


def test_a_change_is_applied_once_however_often_its_form_arrives(start_site, data):
    resources, rows = data
    editor = Visitor(start_site(resources=resources).url).get(page_of("data"), view="sql")

    def click(n):
        return editor.press("Run as a change", sql=f"insert into t select {n} from pg_sleep(0.2)").settled()

    with ThreadPoolExecutor(3) as clicks:
        pages = list(clicks.map(click, [1] * 3))
    pages.append(click(1))
    assert rows() == [1]
    assert all("1 row changed" in it.text for it in pages)
    assert sum(REPEATED in it.text for it in pages) == 3

    # Other text in the same form is another request, and so is the same text in a new form.
    assert REPEATED not in click(2).text
    pages[0].press("Run as a change").settled()
    assert rows() == [1, 1, 2]


def test_a_form_that_was_refused_can_be_sent_again(start_site):
    guest = Visitor(start_site(instances=1).url)
    session = guest.perform("frogGenome", document(statement("select 1")))
    editor = guest.get(page_of("frogGenome"), view="perform")
    assert "limits.instances" in editor.press("Run").problem
    assert [session.press("Destroy").status for _ in range(2)] == [200, 200]
    assert not editor.press("Run").settled().problem


def test_a_form_sent_to_two_servers_is_applied_once(start_site, data, postgres):
    (resources, rows), ports = data, (free_port(), free_port())
    urls = [f"http://127.0.0.1:{it}" for it in ports]
    shared = {"state_url": postgres.url(postgres.create_database(), "postgres"), "public_url": urls[0]}
    for port in ports:
        start_site(resources=resources, server=shared | {"port": port})
    editor = Visitor(urls[0]).get(page_of("data"), view="sql")

    def send_to(url):
        editor.response.url = url + page_of("data")
        return Shown(editor.visitor, editor.response)

    with ThreadPoolExecutor(2) as clicks:
        forms = list(map(send_to, urls))
        pages = list(clicks.map(lambda it: it.press("Run as a change", sql="insert into t values (1)"), forms))
    assert all("1 row changed" in it.settled().text for it in pages)
    assert rows() == [1]


def test_a_job_is_run_once(visitor, grid, tokens):
    job = gds.Jobs(grid.url, token=tokens["alice"]).replicate("private", "copy", "frogs")
    job.wait(seconds=60)
    page = visitor("alice").get(job.id.replace("/ogsa/", "/console/ogsa/", 1))
    for _ in range(2):
        assert page.press("Run now").status == 200
        assert job.wait(seconds=60).runs == 2
    assert page.root.xpath("//*[@popover]//button/@value") == ["drop"]
    assert [page.press("Drop").status for _ in range(2)] == [200, 200]


def test_a_tab_with_an_earlier_run_does_not_download_a_later_one(visitor):
    earlier = visitor().perform("frogGenome", document(statement("select 1 n")))
    assert earlier.follow("Download").response.text == "n\n1\n"
    later = earlier.press("Run in this session", document=document(statement("select 2 n"))).settled()
    assert "has run another request" in earlier.follow("Download").problem
    assert later.follow("Download").response.text == "n\n2\n"


def test_a_tab_that_follows_an_earlier_run_does_not_show_a_later_one(visitor):
    earlier = visitor().post(
        page_of("frogGenome"), action="perform", document=document(statement(ENDLESS.format("count(*)")))
    )
    (followed,) = earlier.root.xpath("//@data-source")
    earlier.press("Cancel").settled().press("Run in this session", document=document(statement("select 2 n")))
    assert "has run another request" in earlier.visitor.get(followed).problem
