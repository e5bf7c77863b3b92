"""Folders and XML collections: names to click, downloads and uploads."""

import hashlib
import random
from urllib.parse import quote

import pytest

from tests.console.browsing import Shown, Visitor, page_of
from tests.console.conftest import MARKUP

ODD = 'é "50%" #1 & more?.txt'
PAGE = "<html><script>alert(1)</script></html>"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    (root := tmp_path_factory.mktemp("published")).joinpath("obs").mkdir()
    (root / "many").mkdir()
    for number in range(205):
        (root / f"many/{number:03}.txt").touch()
    (root / "many/z").mkdir()
    (root / "obs/2024.csv").write_text("n\n7\n")
    (root / "obs/eggs.xml").write_text("<paper/>")
    (root / "big.bin").write_bytes(random.Random(1).randbytes(9_000_000))
    for name in (ODD, MARKUP.replace("/", ""), "page.html", "drawing.svg"):
        (root / name).write_text(PAGE)
    return root


@pytest.fixture(scope="module")
def shared(start_module_site, root):
    rights = {"readers": ["bob"], "writers": ["alice"]}
    resources = {kind: dict.fromkeys(("url", "write_url"), f"{kind}:{root}") | rights for kind in ("files", "xml")}
    resources["closed"] = {"url": f"files:{root}", "free_sql": False} | rights
    site = start_module_site(resources=resources, message_megabytes=2)
    return {name: Visitor(site.url, site.token_for(name)) for name in ("alice", "bob")}


def names(page):
    return page.texts("//table[@class='files']/tbody/tr/th")


def download(page, name, **options):
    return page.visitor.http.get(page.visitor.at(page.root.xpath("//a[.=$name]/@href", name=name)[0]), **options)


def upload(visitor, files, resource="files", folder="obs", headers=None, **fields):
    """As a browser sends the form."""
    address, headers = visitor.at(f"{page_of(resource)}?in={folder}"), headers or {"Origin": visitor.origin}
    return Shown(visitor, visitor.http.post(address, fields, files=[("file", it) for it in files], headers=headers))


def test_names_lead_to_folders_files_and_queries(shared):
    top = shared["bob"].get(page_of("files"))
    assert names(top)[:2] == ["many/", "obs/"]
    assert len(top.root.xpath("//script | //img")) == 2
    assert top.follow("obs/").follow("Query").press("Run").settled().rows == [["7"]]
    assert names(top.follow("obs/").follow("files")) == names(top)
    assert "Upload" not in top.text
    papers = shared["bob"].get(page_of("xml")).follow("obs/")
    assert (names(papers), download(papers, "eggs.xml").text) == (["eggs.xml"], "<paper/>")


def test_a_long_folder_has_pages_and_a_filter(shared):
    first = shared["bob"].get(page_of("files")).follow("many/")
    assert names(first) + names(first.follow("Next")) == ["z/", *(f"{it:03}.txt" for it in range(205))]
    assert "1 folder and 205 files" in first.text
    assert names(shared["bob"].get(page_of("files"), q="04.TXT", **{"in": "many"})) == ["004.txt", "104.txt", "204.txt"]


def test_a_file_of_any_size_is_saved_under_its_own_name_and_resumes(shared, root):
    top, whole = shared["bob"].get(page_of("files")), (root / "big.bin").read_bytes()
    assert hashlib.sha256(download(top, "big.bin").content).digest() == hashlib.sha256(whole).digest()
    assert download(top, "big.bin", headers={"Range": "bytes=8999990-"}).content == whole[-10:]
    portable = quote(ODD.replace('"', "_").replace("?", "_"), safe="")
    assert download(top, ODD).headers["Content-Disposition"].endswith(f"filename*=UTF-8''{portable}")


@pytest.mark.parametrize("name", ["page.html", "drawing.svg", ODD])
def test_a_published_file_is_never_a_page_of_the_console(shared, name):
    reply = download(shared["bob"].get(page_of("files")), name)
    assert (reply.text, reply.headers["Content-Disposition"].partition(";")[0]) == (PAGE, "attachment")
    assert reply.headers["Content-Security-Policy"] == "sandbox; default-src 'none'"


def test_a_folder_keeps_to_its_rights(shared):
    bob, stranger = shared["bob"], Visitor(shared["bob"].url)
    assert stranger.get(page_of("files"), file="page.html").status == 401
    assert bob.get(page_of("closed"), file="page.html").status == 403
    assert "page.html" not in bob.get(page_of("closed")).text
    assert bob.http.get(bob.get(page_of("files")).root.xpath("//input[@id='address']/@value")[0]).status_code == 401
    assert [bob.get(page_of("files"), file=it).status for it in ("absent", "../x", "obs")] == [404, 400, 200]
    linked = bob.get(page_of("files"), {"Sec-Fetch-Site": "cross-site"}, file="obs/2024.csv")
    assert (linked.status, names(linked), "2024.csv" in names(linked.follow("Show the files"))) == (403, [], True)


def test_a_writer_uploads_files_larger_than_a_message(shared, root):
    content = random.Random(2).randbytes(5_000_000)
    done = upload(shared["alice"], [("néw.bin", content), ("empty", b"")], folder="many/z")
    assert ("2 files uploaded" in done.text, names(done)) == (True, ["empty", "néw.bin"])
    assert (root / "many/z/néw.bin").read_bytes() == content
    again = upload(shared["alice"], [("third", b"3"), ("empty", b"x"), ("fourth", b"4")], folder="many/z")
    assert (again.status, "1 file uploaded" in again.text, "'many/z/empty'" in again.problem) == (400, True, True)
    assert (names(again), (root / "many/z/empty").read_bytes()) == (["empty", "néw.bin", "third"], b"")
    upload(shared["alice"], [("empty", b"x")], folder="many/z", replace="on")
    assert (root / "many/z/empty").read_bytes() == b"x"


def test_an_upload_that_is_refused_or_cut_leaves_nothing(shared, root):
    alice, before, file = shared["alice"], sorted(root.rglob("[!.]*")), [("new.xml", b"<unclosed>")]
    assert upload(shared["bob"], file).status == 403
    assert upload(Visitor(alice.url), file).status == 401
    assert upload(alice, file, headers={"Origin": "https://page.example"}).status == 403
    assert upload(alice, file, headers={"Accept": "*/*"}).status == 403
    assert upload(alice, file, "xml").status == 400
    assert [upload(alice, [(it, b"")]).status for it in ("../out", ".hidden", "")] == [400] * 3
    cut = b'--b\r\nContent-Disposition: form-data; name="file"; filename="cut"\r\n\r\nthe start'
    headers = {"Origin": alice.origin, "Content-Type": "multipart/form-data; boundary=b"}
    for body in (cut, b"no form"):
        assert alice.http.post(alice.at(page_of("files")), body, headers=headers).status_code == 400
    assert sorted(root.rglob("[!.]*")) == before
