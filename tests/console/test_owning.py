import gds
from tests.console.browsing import Visitor, cells, document, page_of, statement


def test_a_job_is_followed_and_steered(grid, visitor, tokens):
    job = gds.Jobs(grid.url, token=tokens["alice"]).replicate("private", "copy", "frogs", name="nightly")
    job.wait()
    page = visitor("alice").get("/console/jobs").follow("nightly")
    assert "1 row" in page.text
    assert "bad-schedule" in page.press("Set the schedule", cron="often").problem
    page = page.press("Set the schedule", cron="0 4 1 * *", zone="Asia/Tokyo")
    assert job.state().next_run.hour == 19
    page = page.press("Stop")
    assert job.state().status == "STOPPED"
    assert visitor("bob").post(page.url, action="start").status == 403
    assert visitor("olive").post(page.url, action="start").status == 403
    assert "nightly" not in visitor("bob").get("/console/jobs").text
    page.press("Start").press("Renew").press("Run now")
    assert job.wait().runs == 2
    visitor("olive").get(page.url).press("Cancel for good")
    assert job.state().status == "CANCELLED"
    assert "nightly" not in page.again().press("Drop").text


def test_what_is_done_and_refused_in_the_console_is_recorded_and_summed(start_site, sample):
    site = start_site(resources={"data": sample | {"readers": ["ann"]}}, server={"owners": ["olive"]})
    ann, ben, olive = (Visitor(site.url, site.token_for(it)) for it in ("ann", "ben", "olive"))
    ann.perform("data", document(statement("select * from chromosome")))
    ann.perform("data", document("<fly/>"))
    ben.get(page_of("data"))
    page = olive.get("/console/audit")
    assert [row[2:7] for row in cells(page, "Records")] == [
        ["ben", "data", "GET", "denied", "0"],
        ["ann", "data", "perform", "refused", "0"],
        ["ann", "data", "perform", "completed", "10"],
    ]
    (row,) = cells(page.press("Filter", user="ann", outcome="refused", since="2020-01-01 12:00"), "Records")
    assert "fly/>" in page.follow(row[0]).text
    assert "is not a time" in page.press("Filter", since="yesterday").problem
    usage = olive.get("/console/usage")
    assert [row[:4] for row in cells(usage, "By user")] == [["ann", "2", "1", "10"], ["ben", "1", "1", "0"]]
    assert [row[:4] for row in cells(usage, "By resource")] == [["data", "3", "2", "10"]]
    assert len(cells(usage.follow("ann"), "Records")) == 2


def test_the_audit_record_is_paged(site, session):
    for _ in range(60):
        session.perform(document(statement("select 1")))
    first = Visitor(site.url).get("/console/audit", outcome="completed")
    ids = [int(row[0]) for page in (first, first.follow("Older")) for row in cells(page, "Records")]
    assert ids == list(range(60, 0, -1))
