import re

import gds
from tests.console.browsing import ENDLESS, Visitor, document, page_of, statement
from tests.servers.programs import eventually

GZIP = '<gzipCompression name="pack"><input from="rows"/><compressedOutput name="packed"/></gzipCompression>'


def boxes(page):
    return [[it.text for it in box.iter("text")] for box in page.root.xpath("//svg/g")]


def test_a_pipeline_is_drawn_with_its_counts_and_results(visitor):
    reply = '<deliverToResponse name="reply"><fromLocal from="rows"/></deliverToResponse>'
    page = visitor().perform("frogGenome", document(statement("select name from chromosome"), GZIP, reply))
    assert boxes(page)[0] == ["sqlQueryStatement", "q", "10 rows", "completed"]
    assert [it[1] for it in boxes(page)] == ["q", "pack", "reply", "packed", "rows"]
    assert len(page.root.xpath("//path[@class='arrow']")) == 4
    assert "It is binary" in page.text
    assert page.visitor.http.get(page.url, params={"download": "rows"}).text.startswith("name\nchr1\n")


def test_counts_rise_while_it_runs_and_it_can_be_cancelled(visitor):
    endless = document(statement(ENDLESS.format("i")))
    page = visitor().post(page_of("frogGenome"), action="perform", document=endless)
    eventually(lambda: boxes(page.again())[0][2] != boxes(page)[0][2])
    assert page.root.xpath("//noscript/meta[@http-equiv='refresh']")
    assert "session-busy" in page.press("Run in this session").problem
    stopped = page.press("Cancel").settled()
    assert "terminated" in stopped.problem
    assert not stopped.root.xpath("//pre[@class='output']")
    assert page.visitor.get(page.url, download="rows").status == 404


def test_an_error_shows_its_line(visitor):
    for wrong in ("<sqlQuery/>", "<a></b>", GZIP.replace('"rows"', '"nothing"')):
        page = visitor().perform("frogGenome", '<?xml version="1.0"?>\r\n' + document(statement("select 1"), wrong))
        assert page.status == 400
        assert page.texts("//span[@class='here']") == [f"  4  {wrong}"]
    failed = visitor().perform("frogGenome", document(statement("select nothing_here")))
    assert re.search("line 2 .*no such column", failed.problem)


def test_a_large_result_is_not_offered_in_part(visitor):
    page = visitor().perform("frogGenome", document(statement("select printf('%.5000c', 'x') from chromFrag")))
    assert "10.0 MB" in page.text
    assert "Only its start is shown" in page.text
    assert page.visitor.get(page.url, download="rows").status == 404


def test_streams_and_kept_results_are_shown(visitor):
    stream = '<outputStream name="out"><fromLocal from="rows"/></outputStream>'
    assert visitor().perform("frogGenome", document(statement("select 4 n"), stream)).texts("//pre") == ["\nn\n4\n"]
    keep = '<deliverToResource name="k"><fromLocal from="rows"/><output name="h"/></deliverToResource>'
    page = visitor().perform("frogGenome", document(statement("select 4"), keep))
    assert page.follow("Page and download the kept result").rows == [["4"]]


def test_a_writer_changes_rows_and_a_transaction_lasts_over_documents(visitor):
    alice, insert = visitor("alice"), "insert into frogs values (?, 'Bo')"
    page = alice.post(page_of("private"), action="update", sql=insert, parameters="2").settled()
    assert "1 row changed" in page.text
    page = alice.perform("private", document("<beginTransaction/>"))
    assert "in a transaction" in page.text
    for _ in range(6):
        alice.query("frogGenome", "select 1")
    assert page.again().press("Destroy").status == 200
    assert alice.query("private", "select count(*) from frogs").rows == [["2"]]
    assert "read-only" in alice.post(page_of("frogGenome"), action="update", sql="delete from about").problem


def test_other_kinds_of_resource_offer_what_they_can_do(visitor):
    bob = visitor("bob")
    assert "Eggs" in bob.get(page_of("papers")).follow("Search with XPath").press("Run").settled().text
    assert "frogs,directory" in bob.get(page_of("files")).follow("Perform").press("Run").settled().text
    fixed = bob.get(page_of("fixed"))
    assert fixed.texts("//nav[@class='tabs']/a") == ["Browse", "Perform"]
    assert not fixed.follow("chromFrag").rows
    assert not fixed.press("Run", **{"with-length": "1000"}).settled().problem
    assert 'requestName="shorterThan"' in fixed.follow("Perform").text
    for page in (bob.get(page_of("frogGenome"), view="perform"), bob.query("frogGenome", "select ?", "7")):
        editor = page.press("Edit as a document") if page.rows else page
        assert boxes(editor.press("Run").settled())[0][2:] == ["1 row", "completed"]
    assert bob.query("fixed", "select 1").status == 403


def test_sessions_are_seen_renewed_and_destroyed(start_site, clock):
    site = start_site(clock=clock)
    guest = Visitor(site.url)
    guest.perform("frogGenome", document(statement("select 1")))
    clock.ahead = 3000
    guest.get("/console/sessions").press("Renew")
    clock.ahead = 6000
    assert "You have no session" in guest.get("/console/sessions").press("Destroy").text
    clock.ahead = 0
    with gds.connect(site.factory) as session:
        assert "has run no request" in guest.get("/console/sessions").follow(session.handle[-32:-24]).text


def test_a_folder_has_tables_and_the_sql_editor(visitor):
    table = visitor("bob").get(page_of("files")).follow("Tables").follow("files")
    assert table.follow("Query this table").press("Run").settled().rows[0][0] == "frogs/eggs.xml"
