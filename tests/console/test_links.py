"""Making, listing and revoking shared links."""

import requests

from tests.console.browsing import Visitor, page_of
from tests.console.conftest import MARKUP
from tests.sharing.conftest import guarded, is_dead, sharing, start_sharing  # noqa: F401


def made(form, **fields):
    (address,) = form.press("Make the link", **fields).root.xpath("//input[@id='shared']/@value")
    return address


def read(address):
    return requests.get(address, timeout=30).text


def test_each_share_button_makes_a_link_to_what_its_page_shows(sharing):  # noqa: F811
    sam = Visitor(sharing.site.url, sharing.site.tokens["sam"])
    result = sam.query("data", "select name, ? as said\nfrom ponds where id = ?", f"{MARKUP}\n3")
    query = made(result.press("Share…"), format="json", name="third", seconds="3600.0")
    assert query.endswith("/third.json")
    assert requests.get(query, timeout=30).json() == [{"name": "west", "said": MARKUP}]
    published = sam.post(page_of("data"), action="execute", request="pond", **{"with-id": "1"}).settled()
    assert read(made(published.press("Share…"))) == "name\nnorth\n"
    assert read(made(sam.get(page_of("data"), table="salaries").follow("Share…"))) == "secret\nhush\n"
    (sharing.folder / "counts.csv").write_text("n\n5\n")
    assert read(made(sam.get(page_of("files"), table="counts.csv").follow("Share…"), format="jsonl")) == '{"n":5}\n'
    folder = sam.get(page_of("files"), **{"in": "survey/deep"})
    assert read(made(folder.follow("Share"))) == "survey/deep/a b.txt"
    assert read(made(folder.follow("Share…")) + "a%20b.txt") == "survey/deep/a b.txt"
    assert "counts.csv" in read(made(sam.get(page_of("files")).follow("Share…")))
    first, *others = sharing.links("sam")
    assert [(link.expires - link.created).total_seconds() for link in (first, others[0])] == [3600, 30 * 86400]

    listed = sam.get("/console/links")
    assert len(listed.texts("//tbody/tr")) == 7 and "<script>alert(1)" in listed.text
    assert not listed.root.xpath("//main//script") and query.split("/")[4] not in listed.response.text
    assert len(listed.press("Revoke", id=first.id).texts("//tbody/tr")) == 6
    assert is_dead(query)


def test_a_visitor_who_may_not_share_gets_no_button_and_no_link(sharing):  # noqa: F811
    bob, theirs = Visitor(sharing.site.url, sharing.site.tokens["bob"]), sharing.share(table="ponds")
    assert "Share…" in bob.get(page_of("open"), table="ponds").text
    assert "Share" not in bob.get(page_of("data"), table="ponds").text + bob.get(page_of("files")).text
    refused = bob.get("/console/links", resource="data", table="ponds").press("Make the link")
    assert refused.status == 403 and "sharers" in refused.problem
    assert bob.post("/console/links", action="drop", id=theirs.id).status == 403
    assert theirs.id not in bob.get("/console/links").text
    assert Visitor(sharing.site.url).get("/console/links").status == 401

    owner = Visitor(sharing.site.url, sharing.site.tokens["olga"])
    elsewhere = {"Origin": "http://127.0.0.1:1"}
    assert owner.post("/console/links?resource=data&table=ponds", elsewhere, action="share").status == 403
    sharing.change("server", sharers=[])
    (row,) = owner.get("/console/links").texts("//tbody/tr")
    assert theirs.id in row and "suspended" in row
