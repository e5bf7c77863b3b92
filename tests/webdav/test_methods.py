"""WebDAV, by litmus, rclone and curl, and by the requests that file managers send."""

import os
import random
import re
import socket
import subprocess
import sys
from functools import partial
from urllib.parse import quote, unquote, urlsplit

import openpyxl
import pytest
from lxml import etree

from gds.server.data.webdav import stores
from gds.server.data.webdav.route import WebDavRoute
from tests.audit import records
from tests.servers.programs import eventually, free_port, program
from tests.webdav.test_reading import AWKWARD_NAMES, NOON

FINDER = {"User-Agent": "WebDAVFS/3.0.0 (03008000) Darwin/23.0.0 (arm64)"}
LOCK = (
    '<lockinfo xmlns="DAV:"><lockscope><exclusive/></lockscope><locktype><write/></locktype>'
    "<owner>Alice</owner>text</lockinfo>"
)
SET = '<propertyupdate xmlns="DAV:"><set><prop>{}</prop></set></propertyupdate>'
COLOUR = '<colour xmlns="urn:x">green</colour>'


def hrefs(reply):
    assert reply.status_code == 207
    return [unquote(href.text) for href in etree.fromstring(reply.content).iterfind("{DAV:}response/{DAV:}href")]


def lock(share, path, headers=None, user="alice"):
    """The header that submits the lock's token, as neon and Windows write it."""
    reply = share.ask("LOCK", path, headers, data=LOCK, user=user)
    assert reply.status_code in (200, 201)
    return {"If": f"<{share.url}/{quote(path)}> ({reply.headers['Lock-Token']})"}


def to(share, path):
    return {"Destination": f"{share.url}/{quote(path)}"}


def colours(share):
    listing = etree.fromstring(share.ask("PROPFIND").content)
    return [each[0].text.split("/", 4)[4] for each in listing if each.findtext(".//{urn:x}colour") == "green"]


def begin_upload(share, path, head):
    """A connection on which the server is waiting for a PUT's body."""
    url = urlsplit(f"{share.url}/{path}")
    connection = socket.create_connection((url.hostname, url.port), timeout=30)
    start = f"PUT {url.path} HTTP/1.1\r\nHost: {url.netloc}\r\nAuthorization: Bearer {share.tokens['alice']}"
    connection.sendall(f"{start}\r\nExpect: 100-continue\r\n{head}\r\n\r\n".encode())
    assert connection.recv(100).startswith(b"HTTP/1.1 100")
    return connection


@pytest.mark.slow
def test_litmus(share, tmp_path):
    command = [program("litmus", "litmus"), "--keep-going", f"{share.url}/", "alice", share.tokens["alice"]]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout.decode(errors="replace")
    passed = re.findall(r"summary for `(\w+)': of (\d+) tests run: \2 passed", printed)
    assert passed == [("basic", "16"), ("copymove", "13"), ("props", "30"), ("locks", "41"), ("http", "4")], printed
    assert "WARNING" not in printed, printed


@pytest.mark.slow
def test_rclone_synchronises_moves_and_purges(share, tmp_path):
    def rclone(*arguments):
        remote = ["--webdav-url", share.url, "--webdav-bearer-token", share.tokens["alice"], "--config", os.devnull]
        options = ["--webdav-vendor", "owncloud", "--retries", "1"]
        subprocess.run([program("rclone", "rclone"), *remote, *options, *arguments], check=True)

    files = {f"deep/er/{name}": name.encode() for name in AWKWARD_NAMES[:6]}
    files |= {"empty": b"", "big": random.Random(1).randbytes(5_000_000)}
    (tmp_path / "up/deep/er").mkdir(parents=True)
    for name, content in files.items():
        (tmp_path / "up" / name).write_bytes(content)
    os.utime(tmp_path / "up/big", (NOON, NOON))
    os.utime(tmp_path / "up/empty", (-NOON, -NOON))
    rclone("sync", tmp_path / "up", ":webdav:a")
    rclone("moveto", ":webdav:a", ":webdav:b")
    assert share.on_disk() == {f"b/{name}": content for name, content in files.items()}
    assert [(share.folder / "b" / name).stat().st_mtime for name in ("big", "empty")] == [NOON, -NOON]
    rclone("check", "--download", tmp_path / "up", ":webdav:b")
    rclone("purge", ":webdav:b")
    assert not [*share.folder.iterdir()]


@pytest.mark.slow
def test_libreoffice_edits_a_workbook_and_saves_it_under_a_new_name(start_site, share, tmp_path):
    url = f"files:{share.folder}"
    site = start_site(resources={"open": {"url": url, "write_url": url, "writers": ["anyone"]}})
    share.url = f"{site.url}/data/open"
    openpyxl.Workbook().save(share.folder / "a.xlsx")
    office = [program("soffice", "libreoffice-calc-nogui"), f"-env:UserInstallation={tmp_path.as_uri()}", "--headless"]
    run = partial(subprocess.run, env={"PATH": os.environ["PATH"], "HOME": tmp_path}, check=True, timeout=100)
    run([*office, "--terminate_after_init"])
    (tmp_path / "user/basic/Standard/Module1.xba").write_text(f"""
        <script:module xmlns:script="http://openoffice.org/2000/script" script:name="Module1">
        Sub Main
          On Error Goto ending
          Dim options(1) As New com.sun.star.beans.PropertyValue
          options(0).Name = "Hidden" : options(0).Value = True
          options(1).Name = "FilterName" : options(1).Value = "Calc MS Excel 2007 XML"
          book = StarDesktop.loadComponentFromURL("{share.url}/a.xlsx", "_blank", 0, options())
          book.Sheets(0).getCellByPosition(0, 0).String = "edited"
          book.store()
          book.storeAsURL("{share.url}/b.xlsx", options())
          book.close(True)
        ending:
          StarDesktop.terminate()
        End Sub
        </script:module>""")
    run([*office, "macro:///Standard.Module1.Main"])
    for name in ("a.xlsx", "b.xlsx"):
        assert openpyxl.load_workbook(share.folder / name).active["A1"].value == "edited"
    assert b"activelock" not in share.ask("PROPFIND", user=None).content


def test_curl_uploads_with_a_length_or_in_chunks(share, tmp_path):
    (local := tmp_path / "f").write_bytes(content := random.Random(2).randbytes(3_000_000))
    chunked = ["-H", "Transfer-Encoding: chunked", "-H", f"X-Expected-Entity-Length: {len(content)}"]
    for options, status in (([], b"201"), (chunked, b"204")):
        assert share.curl("-T", local, "-w", "%{http_code}", *options, f"{share.url}/").stdout == status
        assert share.on_disk() == {"f": content}


@pytest.mark.parametrize("name", ["good", "new"])
@pytest.mark.parametrize(
    ("head", "body"),
    [
        ("Content-Length: 10", b"12345"),
        ("Transfer-Encoding: chunked", b"5\r\n12345\r\n"),
        ("Transfer-Encoding: chunked\r\nX-Expected-Entity-Length: 10", b"5\r\n12345\r\n0\r\n\r\n"),
    ],
)
def test_an_interrupted_upload_changes_nothing(share, name, head, body):
    (share.folder / "good").write_bytes(b"old")
    factory = share.site.site.container.find("/ogsa/services/ogsadai/files")
    with begin_upload(share, name, head) as connection:
        connection.sendall(body)
        assert "Expected" not in head or connection.recv(100).startswith(b"HTTP/1.1 400")
    eventually(lambda: not factory.sessionless.is_busy)
    assert share.on_disk() == {"good": b"old"}
    assert share.status("PUT", name, data=b"whole") in (201, 204)


def test_conditions_guard_against_lost_updates(share):
    assert share.status("PUT", "f", {"If-Match": "*"}, data=b"0") == 412
    assert share.status("PUT", "f", {"If-None-Match": "*"}, data=b"1") == 201
    assert share.status("PUT", "f", {"If-None-Match": "*"}, data=b"2") == 412
    etag = etree.fromstring(share.ask("PROPFIND", "f").content).findtext(".//{DAV:}getetag")
    assert etag == share.ask("HEAD", "f").headers["ETag"]
    with begin_upload(share, "f", f"Content-Length: 1\r\nIf-Match: {etag}") as connection:
        assert share.status("PUT", "f", {"If-Match": etag}, data=b"3", user="bob") == 204
        connection.sendall(b"4")
        assert connection.recv(100).startswith(b"HTTP/1.1 412")
    for method in ("DELETE", "MOVE"):
        assert share.status(method, "f", {"If-Match": etag} | to(share, "g")) == 412
    assert share.on_disk() == {"f": b"3"}


def test_every_name_is_kept_exactly(share):
    (share.folder / "line").write_bytes(b"bystander")
    for name in AWKWARD_NAMES:
        assert share.status("PUT", "start", data=name.encode()) == 201
        assert share.status("MOVE", "start", to(share, name)) == 201
    assert share.on_disk() == {"line": b"bystander"} | {name: name.encode() for name in AWKWARD_NAMES}
    assert sorted(href.split("/")[-1] for href in hrefs(share.ask("PROPFIND"))[1:]) == sorted(share.on_disk())
    assert {share.status("DELETE", name) for name in AWKWARD_NAMES} == {204}
    assert share.on_disk() == {"line": b"bystander"}


@pytest.mark.parametrize("method", ["COPY", "MOVE"])
def test_a_destination_stays_in_its_resource_and_destroys_no_source(share, method):
    (share.folder / "a").mkdir()
    (share.folder / "a/f").write_bytes(b"x")
    site = share.site.url
    for address, status in {
        f"{site}/data/other/f": 502,
        f"{site}/data/files2/f": 502,
        f"http://127.0.0.1:1/data/files/{share.folder.name}/f": 502,
        "/data/files/../other/f": 400,
        "/data/files/%2e%2e/other/f": 400,
        "/data/files/..%2fother%2ff": 400,
        "http://[": 502,
        f"{share.url}/.hidden": 400,
        f"{share.url}/absent/f": 409,
        f"{share.url}/a/f/": 403,
        f"{share.url}/a": 403,
        "/data/files/": 403,
    }.items():
        assert share.ask(method, "a/f", {"Destination": address}).json()["status"] == status, address
    assert share.on_disk() == {"a/f": b"x"}
    assert hrefs(share.ask("PROPFIND", f"{site}/data/other/")) == ["/data/other/"]


def test_a_reader_changes_nothing(share):
    (share.folder / "f").write_bytes(b"x")
    for method in {*WebDavRoute.methods, "PUT"} - {"OPTIONS", "PROPFIND"}:
        reply = share.ask(method, "new" if method == "MKCOL" else "f", to(share, "g"), user="carol")
        assert reply.json()["code"] == "not-permitted"
    assert [path.name for path in share.folder.iterdir()] == ["f"]
    assert share.ask("GET", "f", user="carol").content == b"x"


def test_a_resources_root_cannot_be_deleted(share):
    assert share.status("DELETE", f"{share.site.url}/data/files/") in (400, 403)
    assert share.folder.is_dir()


def test_a_big_directory_takes_one_listing(share):
    for number in range(2500):
        (share.folder / f"{number:04}").touch()
    share.ask("HEAD", "0000")
    before = records.last(share.site)["id"]
    assert [href[-4:] for href in hrefs(share.ask("PROPFIND", "", {"Depth": "1"}))[1:]] == sorted(share.on_disk())
    records.has(records.last(share.site), id=before + 2, user="alice", service="/data/files", rows=2500)


def test_a_lock_binds_everyone_but_its_user(share):
    (share.folder / "a").mkdir()
    (share.folder / "a/f").write_bytes(b"old")
    (share.folder / "g").write_bytes(b"other")
    held = lock(share, "a/f")
    for headers, user in (({}, "alice"), ({}, "bob"), (held, "bob")):
        for method, path, more in (
            ("PUT", "a/f", {}),
            ("DELETE", "a/f", {}),
            ("DELETE", "a", {}),
            ("MOVE", "a", to(share, "b")),
            ("COPY", "g", to(share, "a/f")),
            ("MOVE", "g", to(share, "a")),
        ):
            assert share.status(method, path, headers | more, user=user) in (412, 423), (method, path, user)
    token = held["If"].partition("(")[2][:-1]
    assert share.status("UNLOCK", "a/f", {"Lock-Token": token}, user="bob") == 403
    assert share.status("LOCK", "a/f", {"If": f"(Not {token})"}, user="bob") == 403
    assert share.on_disk() == {"a/f": b"old", "g": b"other"}
    assert share.status("MOVE", "g", held | to(share, "a/f")) == 204
    assert share.status("MOVE", "a", held | to(share, "b")) == 201
    assert [share.status("MKCOL", "a", user="bob"), share.status("PUT", "a/f", user="bob")] == [201, 201]


def test_a_lock_reserves_a_new_name_where_no_empty_file_can_be(share):
    share.url = f"{share.site.url}/data/papers"
    held = lock(share, "new.xml")
    assert not (share.papers / "new.xml").exists()
    assert [share.status(method, "new.xml", user="bob") for method in ("PUT", "MKCOL")] == [423, 423]
    assert share.status("PUT", "new.xml", held, data=b"<a/>") == 201


def test_a_lock_that_is_taken_during_an_upload_stops_it(share):
    with begin_upload(share, "f", "Content-Length: 1") as connection:
        lock(share, "f", user="bob")
        connection.sendall(b"x")
        assert connection.recv(100).startswith(b"HTTP/1.1 423")
    assert share.on_disk() == {"f": b""}


def test_a_lock_ends_within_an_hour_unless_it_is_renewed(share):
    held = lock(share, "f", {"Timeout": "Infinite"})
    share.clock.ahead += 3500
    assert share.status("LOCK", "f", held) == 200
    share.clock.ahead += 3500
    assert share.status("PUT", "f", user="bob") == 423
    share.clock.ahead += 101
    assert share.status("PUT", "f", data=b"bob's", user="bob") == 204
    assert share.status("PUT", "f", held, data=b"stale") == 412


def test_locks_and_properties_are_bounded(share, monkeypatch):
    share.clock.ahead += 3601
    monkeypatch.setattr(stores, "LOCKS_OF_A_USER", 2)
    monkeypatch.setattr(stores, "PROPERTIES_OF_A_RESOURCE", 50)
    assert [share.status("LOCK", name, data=LOCK) for name in "abc"] == [201, 201, 422]
    assert share.status("LOCK", "c", data=LOCK.replace("Alice", "A" * 5000), user="bob") == 422
    assert share.status("LOCK", "c", data=LOCK, user="bob") == 201
    for too_much in (COLOUR.replace("green", "g" * 5000), "".join(f'<p{n} xmlns="urn:x"/>' for n in range(51))):
        assert share.status("PROPPATCH", data=SET.format(too_much + COLOUR.replace("colour", "hue"))) == 422
    assert b"urn:x" not in share.ask("PROPFIND").content


def test_properties_follow_their_files(share):
    assert [share.status("MKCOL", "a"), share.status("PUT", "a/f"), share.status("PUT", "A")] == [201] * 3
    for path in ("a/f", "A"):
        assert share.status("PROPPATCH", path, data=SET.format(f"{COLOUR}text")) == 207
        records.has(record := records.last(share.site), user="alice", operation="PROPPATCH", outcome="completed")
        assert all(part in records.document_of(share.site, record) for part in (f'/{path}"', "green"))
    assert [share.status("COPY", "a", to(share, "b")), share.status("MOVE", "a", to(share, "c"))] == [201, 201]
    assert colours(share) == ["A", "b/f", "c/f"]
    (share.folder / "c/f").unlink()
    assert [share.status("PUT", "c/f"), share.status("COPY", "c/f", to(share, "b/f"))] == [201, 204]
    assert colours(share) == ["A"]


def test_the_servers_of_a_site_share_their_locks_and_properties(start_site, postgres, share):
    url, state = f"files:{share.folder}", postgres.url(postgres.create_database(), "postgres")
    resources = {"f": {"url": url, "write_url": url, "writers": ["alice"]}}
    first = start_site(resources=resources, server={"state_url": state})
    port = free_port()
    start_site(resources=resources, server={"state_url": state, "public_url": first.url, "port": port})
    share.tokens, share.url, other = (
        {"alice": first.token_for("alice")},
        f"{first.url}/data/f",
        f"http://127.0.0.1:{port}",
    )
    held = lock(share, "a")
    assert [share.status("PUT", f"{other}/data/f/a", headers) for headers in ({}, held)] == [423, 204]
    assert share.status("PROPPATCH", f"{other}/data/f/a", held, data=SET.format(COLOUR)) == 207
    assert share.status("COPY", "a", to(share, "b")) == 201
    assert share.ask("PROPFIND").text.count("green") == 2


@pytest.mark.parametrize("method", ["PROPFIND", "PROPPATCH", "LOCK"])
def test_xml_bodies_are_bounded_and_have_no_entities(share, method, tmp_path):
    (secret := tmp_path / "secret").write_text("secret text")
    body = {"PROPFIND": '<propfind xmlns="DAV:"><prop>Alice</prop></propfind>', "LOCK": LOCK}.get(
        method, SET.format(COLOUR.replace("green", "Alice"))
    )
    for start, filling, code in (
        (f'<!DOCTYPE a [<!ENTITY e SYSTEM "{secret.as_uri()}">]>', "&e;", "bad-message"),
        ('<!DOCTYPE a [<!ENTITY e "text">]>', "&e;", "bad-message"),
        ("", " " * 70_000, "limit-exceeded"),
        ("", "<a/>" * 600, "limit-exceeded"),
    ):
        assert share.ask(method, data=start + body.replace("Alice", filling)).json()["code"] == code


def test_windows_finds_its_way_down_from_the_top(share):
    site = share.site.url
    for path in ("/", "/data", "/data/files"):
        assert (
            share.ask("OPTIONS", site + path, user=None if path != "/data/files" else "alice").headers["DAV"] == "1, 2"
        )
        assert hrefs(share.ask("PROPFIND", site + path, {"Depth": "0"})) == [f"{path.rstrip('/')}/"]
    listed = hrefs(share.ask("PROPFIND", f"{site}/data/", {"Depth": "1"}, user="carol"))
    assert listed == ["/data/", "/data/files/", "/data/papers/"]
    assert share.ask("PROPFIND", f"{site}/data/", {"Depth": "1"}, user=None).headers["WWW-Authenticate"][:5] == "Basic"
    assert share.ask("OPTIONS", user="carol").headers["DAV"] == "1"


def test_windows_uploads_a_file(share):
    times = "".join(
        f'<Win32{name}Time xmlns="urn:schemas-microsoft-com:">Tue, 14 Nov 2023 22:13:20 GMT</Win32{name}Time>'
        for name in ("Creation", "LastAccess", "LastModified")
    )
    assert [share.status("PROPFIND", "f", {"Depth": "0"}), share.status("PUT", "f")] == [404, 201]
    token = share.ask("LOCK", "f", {"Timeout": "Second-3600"}, data=LOCK).headers["Lock-Token"]
    assert share.status("PUT", "f", {"If": f"({token})"}, data=b"x") == 204
    reply = share.ask("PROPPATCH", "f", {"If": f"({token})"}, data=SET.format(times))
    assert re.findall(r"HTTP/1.1 (\d+)", reply.text) == ["200"]
    assert [share.status("UNLOCK", "f", {"Lock-Token": token}), share.status("DELETE", "f", user="bob")] == [204, 204]


def test_only_a_mounted_drives_side_files_are_dropped(share):
    assert share.status("PUT", "._f", FINDER, data=b"attributes") == 201
    token = share.ask("LOCK", "._f", FINDER, data=LOCK).headers["Lock-Token"]
    assert share.status("UNLOCK", "._f", FINDER | {"Lock-Token": token}) == 204
    assert [share.status("PUT", "._f"), share.status("PUT", ".profile", FINDER)] == [400, 400]
    assert share.status("PUT", "._f", FINDER, user="carol") == 403
    assert share.on_disk() == {}


@pytest.mark.parametrize("kind", ["folder", "basex"])
def test_an_xml_collection_takes_only_xml(share, kind, request, start_site):
    share.url = f"{share.site.url}/data/papers"
    if kind == "basex":
        site = start_site(
            resources={"p": request.getfixturevalue("basex").create_database()[1] | {"writers": ["alice"]}}
        )
        share.tokens, share.url = {"alice": site.token_for("alice")}, f"{site.url}/data/p"
    assert [share.status("MKCOL", "c"), share.status("PUT", "c/a.xml", data=b"<a  b='c'/>")] == [201, 201]
    assert share.status("PUT", "c/a.xml", data=b"<a>") == 400
    assert share.status("MOVE", "c", to(share, "d")) == 201
    assert share.ask("GET", "d/a.xml", {"Range": "bytes=2-"}).content == b"  b='c'/>"
    assert [href.split("/", 3)[3] for href in hrefs(share.ask("PROPFIND", "d"))] == ["d/", "d/a.xml"]
    assert [share.status("DELETE", "d"), share.status("GET", "d/a.xml")] == [204, 404]


def test_without_the_extra_files_are_read_and_webdav_says_what_to_install(start_site, share, monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "wsgidav"]:
        monkeypatch.setitem(sys.modules, name, None)
    (share.folder / "f").write_bytes(b"x")
    url = f"{start_site(f'files:{share.folder}').url}/data/data/f"
    assert share.ask("GET", url).content == b"x"
    for method in ("PROPFIND", "PUT"):
        problem = share.ask(method, url).json()
        assert (problem["status"], problem["hint"].partition(": ")[2]) == (501, "pip install '.[webdav]'.")
