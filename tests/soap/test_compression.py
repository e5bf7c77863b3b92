"""gzip and zstd on the wire."""

import gzip
import http.client
import io
import subprocess
import tracemalloc
import zlib
from contextlib import closing
from dataclasses import replace
from urllib.parse import urlsplit

import pytest
import requests
import zeep
from lxml import etree

import gds
from gds.client.download import DownloadSource
from gds.client.http import Credentials, chunks_of, content_of
from gds.client.link import HttpLink
from gds.errors import BadSetting, IncompleteResult, LimitExceeded, SqlError
from gds.rows.formats.compression import zstd
from gds.soap import codings, transposition
from gds.soap.codings import COLUMNS, Compressor, Effort
from gds.soap.downloads import Download
from tests import calls
from tests.calls import Fault, query
from tests.servers.programs import free_port, program
from tests.servers.relays import counting_relay, cutting_relay
from tests.servers.slow_link import slow_link
from tests.soap.test_codings import as_csv, decoded, encoded, orders
from tests.state.sites import INPUT, KEEP, Data, numbers, outcome
from tests.writing.documents import load

pytestmark = pytest.mark.slow

# One is sent whole, and the other as it is made.
SHORT, LONG = numbers(1000), numbers(90_000)
FAILING = LONG[0].replace(" z from", " z, iif(i < 90000, 1, json('{')) from")
LOAD = INPUT + load("t", element="csvStream")
GZIP = '<gzipCompression name="z"><input from="rows"/><compressedOutput name="packed"/></gzipCompression>'
PACK = {"gzip": gzip.compress, "zstd": zstd.compress, COLUMNS: lambda data: encoded(data, Effort.MEDIUM)}
UNPACK = {"gzip": gzip.decompress, "zstd": zstd.decompress, COLUMNS: decoded, None: bytes}
each_coding = pytest.mark.parametrize("coding", codings.CODINGS)


@pytest.fixture
def data(tmp_path):
    return Data(tmp_path)


@pytest.fixture
def eager(start_site, data):
    return start_site(resources=data.settings["resources"], server={"compression": "always"})


@pytest.fixture
def packed(monkeypatch):
    """Every address counts as another machine's. It gives the size of each part that anyone packs."""
    sizes, pack = [], Compressor.compress
    monkeypatch.setattr(codings, "is_loopback", lambda host: False)
    monkeypatch.setattr(
        Compressor, "compress", lambda self, data, **end: sizes.append(len(data)) or pack(self, data, **end)
    )
    return sizes


def fetch(url, accepted, message=None, **headers):
    """The headers, and the body as it travels."""
    address = urlsplit(url)
    with closing(http.client.HTTPConnection(address.netloc, timeout=60)) as connection:
        target = url.partition(address.netloc)[2]
        connection.request("POST" if message else "GET", target, message, {"Accept-Encoding": accepted, **headers})
        response = connection.getresponse()
        return response.headers, response.read()


def offer(site, sql, *more, **options):
    stream = calls.stream(source="packed" if more else "rows")
    return calls.perform(calls.create(site.factory), query(sql, **options), *more, stream)[0].get("url")


@pytest.mark.parametrize(
    ("setting", "accepted", "coding"),
    [
        ("always", "gzip, deflate", "gzip"),
        ("always", "gzip, br, zstd", "zstd"),
        ("always", "ZSTD;q=0.2, x-gzip ; q=0.9", "gzip"),
        ("always", "*, zstd;q=0", "gzip"),
        ("always", "zstd, gds-columns", COLUMNS),
        ("always", "gzip;q=0.5, identity", None),
        ("always", "gzip;q=0, br", None),
        ("always", "gzip;q=nan,,;", None),
        ("always", "", None),
        ("auto", "gzip, zstd", None),
        ("auto", "gzip, identity;q=0", "gzip"),
        ("auto", "zstd, *;q=0", "zstd"),
        ("never", "gzip, identity;q=0", None),
    ],
)
def test_the_coding_is_negotiated(start_site, setting, accepted, coding):
    url = start_site(server={"compression": setting}).factory + "?wsdl"
    headers, body = fetch(url, accepted)
    assert (headers["Content-Encoding"], headers["Vary"]) == (coding, "Accept-Encoding")
    assert UNPACK[coding](body) == fetch(url, "identity")[1]


@pytest.mark.parametrize(
    ("server", "caller", "coding"),
    [
        ({"trusted_proxies": ["127.0.0.1"]}, "192.0.2.1", "gzip"),
        ({"trusted_proxies": ["127.0.0.1"]}, "127.0.0.1", None),
        ({"public_url": "https://data.example.org"}, "127.0.0.1", "gzip"),
    ],
)
def test_a_proxy_on_loopback_does_not_make_its_callers_near(start_site, data, server, caller, coding):
    start_site(resources=data.settings["resources"], server={"port": (port := free_port()), **server})
    headers, _ = fetch(
        f"http://127.0.0.1:{port}/ogsa/services/ogsadai/data?wsdl", "gzip", **{"X-Forwarded-For": caller}
    )
    assert headers["Content-Encoding"] == coding


@each_coding
def test_replies_and_streams_unpack_to_the_plain_bytes(eager, coding):
    for sql, expected in (SHORT, LONG):
        headers, body = fetch(offer(eager, sql), coding)
        assert UNPACK[coding](body) == expected and len(body) < len(expected) / 5
        assert headers["GDS-Length"] == (str(len(expected)) if sql == SHORT[0] else None)
        _, body = fetch(calls.create(eager.factory), coding, calls.perform_message(query(sql)))
        assert etree.fromstring(UNPACK[coding](body)).findtext(".//{*}result").encode() == expected


def test_what_is_tiny_or_packed_or_a_fault_or_holds_a_handle_travels_as_it_is(eager):
    handle, long_name = calls.create(eager.factory), "n" * 3000
    replies = [
        fetch(offer(eager, LONG[0], GZIP), "zstd"),
        fetch(offer(eager, LONG[0], output="parquetStream"), "zstd"),
        fetch(offer(eager, "select randomblob(200000)", output="arrowStream"), "zstd"),
        fetch(handle, "zstd", calls.perform_message(query(LONG[0]), GZIP)),
        fetch(handle, "zstd", calls.perform_message(query(f"select {long_name}"))),
        fetch(handle, "zstd", calls.perform_message(query("select 1"), *(calls.stream(f"s{n}") for n in range(12)))),
    ]
    assert [(headers["Content-Encoding"], len(body) > 1400) for headers, body in replies] == [(None, True)] * 6
    assert fetch(offer(eager, "select 1"), "zstd")[1] == b"1\n1\n"


@pytest.mark.parametrize("coding", ["gzip", "zstd"])
def test_a_failed_stream_has_no_end_and_is_an_error_in_every_client(eager, coding):
    with pytest.raises(http.client.IncompleteRead) as cut:
        fetch(offer(eager, FAILING), coding)
    unpacker = zlib.decompressobj(31) if coding == "gzip" else zstd.ZstdDecompressor()
    assert unpacker.decompress(cut.value.partial).startswith(b"i,z") and not unpacker.eof

    curl = [program("curl", "curl"), "-s", "--noproxy", "*", "--compressed", "-H", f"Accept-Encoding: {coding}"]
    assert subprocess.run([*curl, offer(eager, LONG[0])], capture_output=True, check=True).stdout == LONG[1]
    assert subprocess.run([*curl, offer(eager, FAILING)], capture_output=True).returncode == 18

    with requests.Session() as caller:
        caller.headers["Accept-Encoding"] = coding
        stub = zeep.Client(f"{calls.create(eager.factory)}?wsdl", transport=zeep.Transport(session=caller))
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            stub.service.perform(etree.fromstring(calls.document(query(FAILING))))


@pytest.mark.parametrize(("choice", "packs"), [("", False), ("always", True), ("never", False)])
def test_our_client_asks_for_nothing_on_loopback_unless_told_to(site, monkeypatch, choice, packs):
    monkeypatch.setenv("GDS_COMPRESSION", choice)
    with Credentials().http() as caller, HttpLink(caller).open("GET", f"{site.factory}?wsdl") as reply:
        assert reply.headers.get("Content-Encoding") == (COLUMNS if packs else None)
    monkeypatch.setenv("GDS_COMPRESSION", "yes")
    with pytest.raises(BadSetting, match="auto, always or never"):
        gds.connect(site.factory)


def test_our_client_reads_and_loads_compressed_from_another_machine(start_site, data, packed, tmp_path):
    with gds.connect(start_site(resources=data.settings["resources"]).factory) as session:
        for sql, expected in (SHORT, LONG):
            packed.clear()
            assert b"".join(session.export(sql)) == expected
            assert sum(packed) >= len(expected)
        with pytest.raises(SqlError, match="JSON"):
            list(session.export(FAILING))
        for name, content, sent in (("a.csv", SHORT[1], len(SHORT[1])), ("b.csv.gz", gzip.compress(SHORT[1]), 0)):
            packed.clear()
            (tmp_path / name).write_bytes(content)
            assert session.load(name[0], tmp_path / name, create=True) == 1000
            assert packed[:1] == [sent] if sent else len(content) not in packed


@pytest.mark.parametrize("is_relayed", [False, True])
def test_a_tunnel_is_told_from_loopback_by_our_client_and_by_a_service(start_site, data, monkeypatch, is_relayed):
    rearranged, by_row = [], transposition.by_row
    monkeypatch.setattr(transposition, "by_row", lambda parts: rearranged.append(1) or by_row(parts))
    with counting_relay(port := free_port()) as relay:
        url = f"http://127.0.0.1:{relay.port if is_relayed else port}"
        other = start_site(resources=data.settings["resources"], server={"port": port, "public_url": url})
        with gds.connect(other.factory) as session:
            assert session.load("orders", io.BytesIO(table := b"a,b,c,d,e\n" + as_csv(orders(notes="x"))), create=True)
            assert len(rearranged) == is_relayed
            assert b"".join(session.export("select a, b, printf('%.2f', c) c, d, e from orders")) == table
            assert len(rearranged) == 2 * is_relayed
        ours = calls.create(start_site(remotes={"other": {"url": other.url}}).factory)
        # The first teaches the service what lies between them.
        for _ in range(2):
            rearranged.clear()
            theirs = offer(other, "select * from orders").removesuffix("/streams/s")
            pull = f'<deliverFromGDT name="p"><fromGDT streamId="s">{theirs}</fromGDT><toLocal name="rows"/>'
            calls.perform(ours, pull + "</deliverFromGDT>")
        assert len(rearranged) == is_relayed


def test_gzip_begins_once_a_caller_on_loopback_turns_out_to_be_slow(site):
    sql, expected = numbers(300_000)
    with slow_link(port := urlsplit(site.factory).port, 100, 0) as link:
        headers, body = fetch(offer(site, sql).replace(f":{port}/", f":{link.port}/"), "gzip, zstd")
    assert headers["Content-Encoding"] == "gzip" and gzip.decompress(body) == expected
    assert expected[:1000] in body and len(body) < len(expected) * 0.75


def test_a_download_resumes_at_a_count_of_unpacked_bytes(eager, packed, tmp_path):
    handle = calls.payload(calls.perform(calls.create(eager.factory), query(LONG[0]), KEEP), "handle").decode()

    def interrupt(size):
        if size > 1 << 20:
            raise KeyboardInterrupt

    with Credentials().http() as caller:
        source = DownloadSource(caller, handle, Download("csvStream"), False, 1, interrupt)
        with pytest.raises(KeyboardInterrupt):
            source.save(tmp_path / "rows.csv")
        sizes = []
        replace(source, on_bytes=sizes.append).save(tmp_path / "rows.csv")
    assert (tmp_path / "rows.csv").read_bytes() == LONG[1]
    assert min(sizes) > 1 << 20 and sum(packed) > len(LONG[1])


@pytest.mark.parametrize("mode", ["full", "block"])
def test_services_pull_and_push_compressed(start_site, data, packed, mode):
    other = start_site(resources=data.settings["resources"])
    ours = calls.create(start_site(remotes={"other": {"url": other.url, "write": True}}).factory)
    theirs = offer(other, LONG[0]).removesuffix("/streams/s")
    pull = f'<deliverFromGDT name="p"><fromGDT streamId="s" mode="{mode}">{theirs}</fromGDT><toLocal name="rows"/>'
    message = calls.perform_message(pull + "</deliverFromGDT>")
    assert etree.fromstring(fetch(ours, "identity", message)[1]).findtext(".//{*}result").encode() == LONG[1]
    assert sum(packed) >= len(LONG[1])

    packed.clear()
    calls.perform(theirs, LOAD)
    push = f'<deliverToGDT name="p"><fromLocal from="rows"/><toGDT streamId="in" mode="{mode}">{theirs}</toGDT>'
    calls.perform(ours, query(f"select i as n from ({LONG[0]})"), push + "</deliverToGDT>")
    assert outcome(ours) == "COMPLETED"
    assert data.select("select count(*) from t") == [90_000] and sum(packed) > 400_000


@pytest.mark.parametrize("ending", [b"", b"0\r\n\r\n"], ids=["cut", "hidden cut"])
def test_a_packed_stream_that_a_proxy_cuts_fails_our_client_and_a_pull(start_site, data, packed, ending):
    outer, inner = free_port(), free_port()
    server = {"port": inner, "public_url": f"http://127.0.0.1:{outer}"}
    other = start_site(resources=data.settings["resources"], server=server)
    ours = calls.create(start_site(remotes={"other": {"url": other.url}}).factory)
    sql = f"select z, hex(randomblob(30)) from ({LONG[0]})"
    with cutting_relay(outer, inner, ending, hides_codings=False):
        with gds.connect(other.factory) as session, pytest.raises(IncompleteResult):
            list(session.export(sql))
        theirs = offer(other, sql).removesuffix("/streams/s")
        pull = f'<deliverFromGDT name="p"><fromGDT streamId="s">{theirs}</fromGDT><toLocal name="rows"/>'
        with pytest.raises(Fault) as raised:
            calls.perform(ours, pull + "</deliverFromGDT>", GZIP)
        assert raised.value.code == "transfer-failed"
    assert packed


@each_coding
def test_a_packed_upload_loads_only_if_it_is_whole(eager, data, coding):
    handle, body = calls.create(eager.factory), PACK[coding](b"n\n" + b"1\n" * 50_000)
    for sent in (body[:-1], body[:-6] + b"damage", b"n\n1\n", b"", body):
        calls.perform(handle, LOAD)
        reply = requests.put(f"{handle}/streams/in", sent, headers={"Content-Encoding": coding})
        assert reply.ok if sent is body else "does not match its Content-Encoding" in reply.text
        assert (outcome(handle) == "COMPLETED") == (sent is body)
    assert data.select("select count(*) from t") == [50_000]


@each_coding
def test_a_packed_message_is_limited_by_its_unpacked_size(start_site, coding):
    factory, message = start_site(message_megabytes=1).factory, calls.envelope("<o:createService/>").encode()
    assert calls.post(factory, PACK[coding](message), {"Content-Encoding": coding}).find(".//{*}handle") is not None
    with pytest.raises(Fault, match="message_megabytes"):
        calls.post(factory, PACK[coding](message + b" " * (2 << 20)), {"Content-Encoding": coding})
    with pytest.raises(Fault, match="cut short"):
        calls.post(factory, PACK[coding](message)[:-1], {"Content-Encoding": coding})


@each_coding
def test_our_client_unpacks_a_bomb_in_bounded_memory(web, coding):
    packer, zeros = Compressor(coding), bytes(1 << 20)
    bomb = b"".join(packer.compress(zeros, is_last=n == 499) for n in range(500))
    url = web.publish("/bomb", bomb, headers={"Content-Encoding": coding})
    tracemalloc.start()
    try:
        with Credentials().http() as caller:
            assert sum(map(len, chunks_of(HttpLink(caller).open("GET", url)))) == 500 << 20
            assert tracemalloc.get_traced_memory()[1] < 20 << 20
            with pytest.raises(LimitExceeded, match="unpacks to more than 128 MB"):
                content_of(HttpLink(caller).open("GET", url), url)
            assert tracemalloc.get_traced_memory()[1] < 200 << 20
    finally:
        tracemalloc.stop()


def test_a_reply_that_is_left_unfinished_on_purpose_is_not_logged_as_an_error(eager, caplog):
    with pytest.raises(http.client.IncompleteRead):
        fetch(offer(eager, FAILING), "gzip")
    assert [record.message for record in caplog.records if record.name == "uvicorn.error"] == []
