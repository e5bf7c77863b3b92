import io
import os
import re
import subprocess
import sys
from pathlib import Path

import openpyxl
import pyarrow.parquet
import pytest
import requests

import gds
from gds.core import plugins
from tests.console.browsing import ENDLESS, Visitor, page_of
from tests.servers.programs import eventually


@pytest.fixture
def guest(site):
    return Visitor(site.url)


def held(site):
    return [it.noun for it in site.site.container.held_instances() if it.noun in ("session", "kept result")]


def test_a_newcomer_gets_from_the_first_page_to_rows(start_site):
    site = start_site()
    table = Visitor(site.url).get("/").press("Search", q="motif").follow("chromFrag: motif")
    assert len(table.rows) == 20
    assert "→ chromosome.id" in table.text
    eventually(lambda: not held(site))
    assert "1,000 rows" in table.follow("Query this table").press("Run").settled().text
    assert "No resource matches" in Visitor(site.url).get("/", q="newt").text


def test_paging_does_not_run_the_query_again(guest):
    first = guest.query("frogGenome", "select id, random() from chromFrag where id <= ? order by id", "250")
    second = first.follow("Next")
    assert [row[0] for row in second.rows] == [str(it) for it in range(101, 201)]
    assert second.follow("Previous").rows == first.rows
    assert len(guest.get(first.url, page=99).rows) == 50
    assert guest.get(first.url, page="-1").status == 400


def test_results_do_not_pile_up_but_a_renewed_one_stays(start_site):
    guest = Visitor((site := start_site()).url)
    renewed = guest.query("frogGenome", "select 0").press("Renew")
    page = guest.query("frogGenome", "select 1")
    for number in range(3):
        page = page.press("Run", sql=f"select {number}").settled()
    assert len(held(site)) == 2
    for _ in range(7):
        guest.query("frogGenome", "select 1")
    assert len(held(site)) == 6
    assert renewed.again().rows == [["0"]]


def test_results_at_work_are_not_cleared_away(start_site):
    guest = Visitor(start_site().url)
    running = guest.post(page_of("frogGenome"), action="query", sql=ENDLESS.format("count(*)"))
    queried = guest.query("frogGenome", "select 7 as n")
    with gds.connect(queried.url.replace("/console", "")) as session:
        for _ in range(5):
            guest.query("frogGenome", "select 1")
        assert "so far" in running.again().text
        assert list(session.query("select n from result")) == [(7,)]
    running.press("Stop")


def test_a_resource_links_to_its_services(guest):
    page = guest.get(page_of("frogGenome"))
    assert "urn:gds:frogGenome" in page.text
    assert "SQLExecute" in guest.http.get(page.root.xpath("//a[.='WS-DAIR']/@href")[0]).text


def test_an_endless_result_shows_its_first_page_and_can_be_stopped(start_site):
    guest = Visitor((site := start_site()).url)
    slow = "i, case when i > 200000 then (select count(*) from chromFrag where len > i) end"
    page = guest.post(page_of("frogGenome"), action="query", sql=ENDLESS.format(slow))
    page = eventually(lambda: (it := page.again()).rows and it)
    assert [row[0] for row in page.rows] == [str(it) for it in range(1, 101)]
    assert "so far" in page.text
    assert "result-not-ready" in guest.get(page.url, download="csv").problem
    assert "recursive" in page.press("Run").press("Stop").texts("//textarea")[0]
    assert not held(site)


def test_values_that_look_alike_are_told_apart(guest):
    values = "null, 'NULL', '', ' ', ' a  b ', 'a' || char(10, 8238), x'00ff', printf('%.5000c', 'x'), 12"
    page = guest.query("frogGenome", f"select {values}")
    cells = page.root.xpath("//table[@class='data']/tbody/tr/td")[:-1]
    assert [(it.text, [(span.get("class"), span.text) for span in it]) for it in cells] == [
        (None, [("null", "NULL")]),
        ("NULL", []),
        (None, [("null", "empty")]),
        (None, [("blank", " ")]),
        (None, [("blank", " "), ("blank", " ")]),
        ("a", [("escape", "\\n\\u202e")]),
        (None, [("aside", "2 bytes"), ("bytes", "\\x00ff")]),
        ("x" * 80, [("aside", "… 5,000 characters")]),
        ("12", []),
    ]
    assert cells[-1].get("class") == "n"
    assert "x" * 5000 in page.follow("1").texts("//dd")


def test_the_points_of_numbers_align(guest):
    page = guest.query("frogGenome", "values (1.125), (20.5), (null)")
    assert [it.get("data-pad") for it in page.root.xpath("//tbody//td[@class='n']")] == [None, "00", "0000"]


def test_the_next_query_does_not_cut_a_download_off(guest):
    page = guest.query("frogGenome", "select printf('%.20000c', 'x') as v from chromFrag")
    with guest.http.get(page.url, params={"download": "csv"}, stream=True) as download:
        page.press("Run", sql="select 1")
        assert sum(map(len, download.iter_content(1 << 20))) == 2 + 2000 * 20001


def test_an_error_keeps_the_query(guest):
    page = guest.query("frogGenome", "\nselect nothing_here from chromFrag where id = ?", "1\r\n")
    assert "no such column: nothing_here" in page.problem
    assert page.press("Run").settled().problem == page.problem
    assert "parameter" in guest.query("frogGenome", "select ?").problem


def test_every_format_is_downloaded_as_the_client_gets_it(site, guest, session):
    sql = "select id, motif from chromFrag order by id"
    page = guest.query("frogGenome", sql)
    offered = page.root.xpath("//button[@name='download']/@value")
    assert sorted(offered) == [it for it in plugins.names("formats") if plugins.load("formats", it).encode]
    for name in offered:
        reply = guest.http.get(page.url, params={"download": name})
        assert reply.headers["Content-Disposition"].startswith('attachment; filename="frogGenome.')
        assert reply.headers["Content-Security-Policy"] == "sandbox; default-src 'none'"
        if name == "parquet":
            assert pyarrow.parquet.read_table(io.BytesIO(reply.content)).num_rows == 2000
        elif name == "xlsx":
            assert len(list(openpyxl.load_workbook(io.BytesIO(reply.content)).active.rows)) == 2001
        else:
            assert reply.content == b"".join(session.export(sql, format=name))


def test_a_download_that_fails_is_no_file(start_site, make_sqlite):
    rows = f"{ENDLESS.format('i, hex(randomblob(100))')} limit 40000"
    path = make_sqlite(f"create table t (n integer, pad); insert into t {rows}; insert into t values ('x', '')")
    guest = Visitor(start_site(f"sqlite:///{path}").url)
    early = guest.get(guest.query("data", "select n from t where rowid > 39990").url, download="arrow")
    assert early.status == 400
    assert "Content-Disposition" not in early.response.headers
    assert "Download every column as text" in early.text
    late = guest.query("data", "select * from t").url
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        guest.http.get(late, params={"download": "arrow"})
    whole = guest.http.get(late, params={"download": "arrow", "as_text": "on"}).content
    assert pyarrow.ipc.open_stream(whole).read_all().num_rows == 40001


def test_the_three_equivalents_give_the_same_row(site, guest, session):
    sql = "-- it's $HOME `id`\nselect count(*) || ? as v from chromFrag where len < ? and '\"' <> '\\'"
    page = guest.query("frogGenome", sql, "-'$x<\n20000")
    ((expected,),) = page.rows
    command, python, document = (page.texts(f"//pre[@id='as-{it}']")[0] for it in ("command", "python", "document"))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert expected in subprocess.run(["sh", "-c", command], capture_output=True, text=True, env=environment).stdout
    printed = []
    exec(python, {"print": printed.append})
    assert printed == [(expected,)]
    assert session.perform(document) == {"rows": f"v\n{expected}\n".encode()}


def test_a_get_runs_no_sql_of_the_callers(start_site):
    guest = Visitor((site := start_site()).url)
    guest.get(page_of("frogGenome"), view="sql", sql="select 1", action="query")
    linked = guest.get(page_of("frogGenome"), {"Sec-Fetch-Site": "cross-site"}, table="about")
    assert "No record matches" in guest.get("/console/audit").text
    assert not held(site)
    assert linked.follow("Show sample rows").rows


def test_a_quota_holds_in_the_console(start_site):
    assert "quota_rows" in Visitor(start_site(quota_rows=50).url).query("frogGenome", "select * from chromFrag").problem


def test_a_clients_kept_result_can_be_paged(site, guest):
    (kept := gds.detach(site.factory, "select 5")).wait()
    listed = guest.get("/console/sessions")
    assert listed.texts(f"//tr[contains(., '{kept.handle[-32:-24]}')]/td/code") == ["select 5"]
    page = listed.follow(kept.handle[-32:-24])
    assert (page.rows, page.texts("//pre")) == ([["5"]], ["select 5"])


@pytest.mark.parametrize("server", ["sqlite", "postgres", "mariadb"])
def test_the_count_of_a_slow_query_moves_before_a_batch_is_full(request, start_site, server):
    """Each gives 1,000 rows at once, which fill a server's own buffer but no batch, and then takes very long."""
    if server == "sqlite":
        url, sql = None, f"{ENDLESS.format('i')} where i <= 1000"
    else:
        url = (running := request.getfixturevalue(server)).url(running.create_database())
        sql = {
            "postgres": "select repeat('x', 99), pg_sleep(i / 1001 * 60) from generate_series(1, 1001) i",
            "mariadb": "select repeat('x', 99), sleep(seq div 1001 * 60) from seq_1_to_1001",
        }[server]
    page = Visitor(start_site(url).url).post(page_of("data" if url else "frogGenome"), action="query", sql=sql)
    eventually(lambda: re.search(r"\b([5-9]\d\d|1,000) rows so far", page.again().text))
    page.press("Stop")


def test_a_plain_address_gives_the_rows_but_not_for_the_cookie(visitor, tokens):
    alice, bearer = visitor("alice"), {"Authorization": f"Bearer {tokens['alice']}"}
    for page, expected in (
        (alice.query("private", "select ? || '&#+%' as v\n-- é", "a=b c"), "v\na=b c&#+%\n"),
        (alice.get(page_of("private"), table="what?"), "n\n7\n"),
    ):
        (address,) = page.root.xpath("//input[@id='address']/@value")
        assert requests.get(address, headers=bearer).text == expected
        assert alice.http.get(address).status_code == 401


@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_tables_of_servers_and_federations_have_samples(request, start_site, server):
    running = request.getfixturevalue(server)
    script = "create table {0} (n int); insert into {0} values (7)"
    if server == "postgres":
        grants = "; grant usage on schema s to reader; grant select on all tables in schema s to reader"
        name = running.create_database("create schema s; " + script.format('s."Order"') + grants)
    else:
        name = running.create_database(script.format("`Order`"))
    source = start_site(running.url(name))
    joined = start_site(resources={"all": {"federates": {"bio": source.factory}}}, remotes={"r": {"url": source.url}})
    for site, resource in ((source, "data"), (joined, "all")):
        page = Visitor(site.url).get(page_of(resource))
        table = page.follow(page.texts("//tbody//a")[0])
        assert table.rows == [["7"]]
        assert requests.get(table.root.xpath("//input[@id='address']/@value")[0]).text == "n\n7\n"
        assert table.follow("Query this table").press("Run").settled().rows == [["7"]]


@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_a_table_that_is_granted_by_columns_shows_those(request, start_site, server):
    running = request.getfixturevalue(server)
    script = "create table staff (id int, pay int, name text); insert into staff values (1, 99, 'Ada')"
    options = {"grants": False} if server == "mariadb" else {}
    name = running.create_database(f"{script}; grant select (id, name) on staff to reader", **options)
    table = Visitor(start_site(running.url(name)).url).get(page_of("data"), table="staff")
    assert table.rows == table.follow("Query this table").press("Run").settled().rows == [["1", "Ada"]]


def test_a_search_shows_the_column_that_matched(guest):
    assert guest.get("/", q="MOTIF").texts("//a[mark]") == ["chromFrag: motif"]
    assert guest.get("/", q="chromfrag").texts("//mark") == ["chromFrag"]
