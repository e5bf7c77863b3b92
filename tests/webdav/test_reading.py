"""A file's plain address: GET and HEAD, which need no extra."""

import csv
import io
import os
import random
from email.utils import formatdate
from urllib.parse import urljoin

import pytest
import requests
from lxml import html

from gds.server.data.file_access import FileAccess
from tests.audit import records

DIGITS = b"0123456789"
NOON = 1_700_000_000
AWKWARD_NAMES = ["a b", " a ", "100%25", "q?x=1;y#z", "<i>&\"'", "grenouille é 蛙", "a\\b", "line\n", "\x01", "c:d"]


@pytest.fixture
def etag(share):
    (share.folder / "n.txt").write_bytes(DIGITS)
    os.utime(share.folder / "n.txt", (NOON + 0.5, NOON + 0.5))
    return share.ask("HEAD", "n.txt").headers["ETag"]


def date(seconds):
    return formatdate(seconds, usegmt=True)


@pytest.mark.parametrize("size", [10, 6_000_000])
def test_a_download_is_audited_with_its_checksum(share, size):
    (share.folder / "f").write_bytes(content := random.Random(size).randbytes(size))
    assert share.curl(f"{share.url}/f").stdout == content
    records.has(record := records.last(share.site), user="alice", resource="files", outcome="completed")
    records.has(record["parts"][0], **records.measures(content))


def test_curl_downloads_a_file_and_resumes_one(share, tmp_path):
    (share.folder / "big.bin").write_bytes(content := random.Random(1).randbytes(9_000_001))
    assert share.curl("--compressed", f"{share.url}/big.bin").stdout == content
    (part := tmp_path / "part").write_bytes(content[:1_234_567])
    assert share.curl("-C", "-", "-o", part, f"{share.url}/big.bin").returncode == 0
    assert part.read_bytes() == content


@pytest.mark.parametrize("content", [b"", DIGITS * 1000])
def test_head_says_what_get_does(share, content):
    (share.folder / "a.csv").write_bytes(content)
    got, head = share.ask("GET", "a.csv"), share.ask("HEAD", "a.csv")
    assert (got.content, head.content, head.headers["Content-Length"]) == (content, b"", str(len(content)))
    for name in ("Content-Length", "Content-Type", "Content-Disposition", "ETag", "Last-Modified", "Accept-Ranges"):
        assert head.headers[name] == got.headers[name]


@pytest.mark.parametrize(
    ("asked", "status", "content", "told"),
    [
        ("bytes=2-4", 206, b"234", "bytes 2-4/10"),
        ("bytes=0-0", 206, b"0", "bytes 0-0/10"),
        ("bytes=7-", 206, b"789", "bytes 7-9/10"),
        ("bytes=7-99", 206, b"789", "bytes 7-9/10"),
        ("bytes=-2", 206, b"89", "bytes 8-9/10"),
        ("bytes=-99", 206, DIGITS, "bytes 0-9/10"),
        ("bytes=10-", 416, None, "bytes */10"),
        ("bytes=-0", 416, None, "bytes */10"),
        *((ignored, 200, DIGITS, None) for ignored in ("bytes=4-2", "bytes=0-1,4-5", "bytes=-", "rows=1-2")),
    ],
)
def test_ranges(share, etag, asked, status, content, told):
    reply = share.ask("GET", "n.txt", {"Range": asked})
    assert (reply.status_code, reply.headers.get("Content-Range")) == (status, told)
    assert reply.content == content if content else reply.json()["status"] == 416


def test_conditions(share, etag):
    cases = [
        ({"If-None-Match": f'"x", W/{etag}'}, 304),
        ({"If-None-Match": '"x"', "If-Modified-Since": date(NOON)}, 200),
        ({"If-Modified-Since": date(NOON)}, 304),
        ({"If-Modified-Since": date(NOON - 1)}, 200),
        ({"If-Modified-Since": "Mon, 01 Jan 99999999999 00:00:00 GMT"}, 200),
        ({"If-Match": etag}, 200),
        ({"If-Match": f"W/{etag}"}, 412),
        ({"If-Unmodified-Since": date(NOON)}, 200),
        ({"If-Unmodified-Since": date(NOON - 1)}, 412),
        ({"Range": "bytes=1-", "If-Range": etag}, 206),
        *(({"Range": "bytes=1-", "If-Range": other}, 200) for other in ('"x"', f"W/{etag}", date(NOON))),
    ]
    assert [(headers, share.status("GET", "n.txt", headers)) for headers, _ in cases] == cases


def test_a_file_of_the_same_size_and_time_has_another_tag(share, etag):
    (new := share.folder / "new").write_bytes(DIGITS[::-1])
    os.utime(new, (NOON + 0.5, NOON + 0.5))
    new.replace(share.folder / "n.txt")
    assert share.ask("GET", "n.txt", {"Range": "bytes=5-", "If-Range": etag}).content == DIGITS[::-1]


def test_a_file_that_is_replaced_before_it_is_opened_comes_with_its_own_headers(share, etag, monkeypatch):
    def stat_and_replace(*arguments):
        monkeypatch.undo()
        found = FileAccess.stat(*arguments)
        (share.folder / "n.txt").write_bytes(DIGITS * 2)
        return found

    monkeypatch.setattr(FileAccess, "stat", stat_and_replace)
    reply = share.ask("GET", "n.txt")
    assert (reply.content, reply.headers["ETag"]) == (DIGITS * 2, share.ask("HEAD", "n.txt").headers["ETag"])


@pytest.mark.parametrize("change", [lambda file: file.write(b"new"), lambda file: file.truncate(50_000_000)])
def test_a_file_that_changes_in_mid_reply_does_not_look_whole(share, change):
    with (share.folder / "big").open("wb") as file:
        file.truncate(100_000_000)
        with requests.Session() as http:
            http.trust_env = False
            with http.get(f"{share.url}/big", auth=("", share.tokens["alice"]), stream=True) as reply:
                change(file)
                file.flush()
                with pytest.raises(requests.exceptions.ChunkedEncodingError):
                    reply.content  # noqa: B018


@pytest.mark.parametrize(
    ("name", "media_type", "disposition"),
    [
        ("a.html", "text/html", "attachment"),
        ("a.SVG", "image/svg+xml", "attachment"),
        ("a.js", "text/plain", "inline"),
        ("a.css", "text/plain", "inline"),
        ("a.png", "image/png", "inline"),
        ("a.csv.gz", "application/gzip", "attachment"),
        ("a.svgz", "application/octet-stream", "attachment"),
        ("a", "application/octet-stream", "attachment"),
    ],
)
def test_no_file_is_a_page_or_a_script_of_the_site(share, name, media_type, disposition):
    (share.folder / name).write_bytes(b"<script>alert(1)</script>")
    headers = share.ask("GET", name).headers
    assert headers["Content-Type"].partition(";")[0] == media_type
    assert headers["Content-Disposition"] == f'{disposition}; filename="{name}"'
    assert headers["Content-Security-Policy"].startswith("sandbox;")
    assert (headers["X-Content-Type-Options"], headers.get("Content-Encoding")) == ("nosniff", None)


def test_a_listing_links_to_every_file_whatever_its_name(share):
    for name in ["line", *AWKWARD_NAMES]:
        (share.folder / name).write_text(name)
    assert urljoin(share.url, share.ask("GET", share.url).headers["Location"]) == f"{share.url}/"
    page = html.fromstring(share.ask("GET").content)
    links = [urljoin(f"{share.url}/", link) for link in page.xpath("//a/@href")[1:]]
    assert sorted(share.ask("GET", link).content.decode() for link in links) == sorted(["line", *AWKWARD_NAMES])
    assert not page.xpath("//i")


def test_a_listing_as_rows(share):
    (share.folder / "a").mkdir()
    (share.folder / "a/b").write_bytes(DIGITS)
    rows = csv.DictReader(io.StringIO(share.ask("GET", params={"format": "csv", "recursive": "true"}).text))
    top = share.folder.name
    assert [(row["path"], row["bytes"]) for row in rows] == [(f"{top}/a", ""), (f"{top}/a/b", "10")]
    assert share.status("GET", params={"format": "doc"}) == 400


def test_what_is_not_published_is_not_found(share, tmp_path):
    (tmp_path / "secret").write_text("secret")
    (share.folder / "link").symlink_to(tmp_path)
    (share.folder / ".hidden").write_text("secret")
    for path in ("absent", ".hidden", "link/secret", "x" * 300):
        assert share.ask("GET", path).json()["code"] == "not-found"
    for path in ("../../other/", "%2E%2E/", "a%2Fb", "%FF"):
        assert share.curl("--path-as-is", "-w", "%{http_code}", f"{share.url}/{path}").stdout == b"400"


def test_a_document_of_an_xml_collection(share):
    (share.papers / "p.xml").write_bytes(document := "<?xml version='1.0' encoding='latin1'?><é/>".encode("latin-1"))
    reply = share.ask("GET", f"{share.site.url}/data/papers/p.xml")
    assert (reply.content, reply.headers["Content-Disposition"]) == (document, 'attachment; filename="p.xml"')
    assert "charset" not in reply.headers["Content-Type"]


def test_another_sites_page_reads_nothing(share, etag):
    assert share.status("GET", "n.txt", {"Sec-Fetch-Site": "cross-site"}) == 403
