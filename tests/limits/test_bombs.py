"""A server with capped memory decodes, or refuses, inputs that are small on the wire and huge once decoded.

`benchmarks/decoders.py` sends all of them, at full size, and measures them.
"""

import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from operator import methodcaller

import pyarrow as pa
import pytest

import gds
from gds.core.cancellation import Cancellation
from gds.core.settings import Limits
from gds.errors import BadInput, LimitExceeded, SiteBusy
from gds.rows.formats.arrow import ARROW
from gds.rows.formats.reading import decoder_process
from tests.formats.decoding import decode
from tests.limits import bombs
from tests.limits.bombs import BOMBS, MB

pytestmark = pytest.mark.slow

MOST_GROWTH_MEGABYTES = 300
SIZES = {
    "json numbers": 20,
    "json numbers, published": 20,
    "json nesting": 20,
    "json keys": 2,
    "csv columns": 20,
    "rowset attributes": 10,
    "rowset names": 3,
    "rowset namespace": 0,
    "rowset entities": 0,
    "xlsx shared string in a row": 0,
    "zstd window of 1 GB": 0,
    "zip in gzip in zstd": 20,
    "soap nesting": 0,
    "xslt entities": 0,
    "xupdate elements": 100,
    "sql for many statements": 0,
    "token for many tokenizers": 0,
    "export of & as webrowset": 64,
    "export of controls as jsonl": 64,
}


@pytest.fixture(scope="module")
def capped_site(tmp_path_factory):
    with bombs.site_in(tmp_path_factory.mktemp("bombs"), message_memory_megabytes=256) as site:
        site.cap_growth(1500)
        yield site


@pytest.mark.parametrize("name", SIZES)
def test_it_is_decoded_or_refused_in_bounded_memory(capped_site, name):
    bomb = BOMBS[name]
    data, before = bomb.make(SIZES[name] * MB), capped_site.reset_peak()
    with pytest.raises(bomb.refusal) if bomb.refusal else nullcontext():
        bomb.send(capped_site, data)
    assert capped_site.status("VmHWM") - before < MOST_GROWTH_MEGABYTES
    assert capped_site.export("select 1 as a", "csv") == len("a\n1\n")


def test_a_server_that_runs_out_of_memory_says_so(tmp_path):
    with bombs.site_in(tmp_path) as site:
        site.cap_growth(100)
        with pytest.raises(SiteBusy, match="out of memory"):
            site.export("select printf('%.*c', 120000000, 'x')", "parquet")


def test_a_long_json_value_arrives_whole(capped_site):
    capped_site.load(bombs.packed(b'{"id":7,"v":[', (b'1.10, "a b",', 12 * 100_000), b"{}]}"), "jsonl")
    with gds.connect(capped_site.factory()) as session:
        assert list(session.query("select v from t where id = 7")) == [("[" + '1.10,"a b",' * 100_000 + "{}]",)]


@pytest.fixture(scope="module")
def full_site(start_module_site, make_sqlite):
    """Its one place for a large input is taken."""
    url = f"sqlite:///{make_sqlite(bombs.TABLES)}"
    site = start_module_site(resources={"d": {"url": url, "write_url": url}}, large_inputs=1, queue_seconds=0.05)
    with site.site.container.quotas.semaphore("large_inputs").held("another", Cancellation()):
        yield site


@pytest.mark.parametrize(
    ("row_format", "make"),
    [
        ("csv", lambda: bombs.packed(b"v\n", (b"x", 10 * MB))),
        ("jsonl", lambda: bombs.packed(b'{"v":"', (b"x", 10 * MB), b'"}')),
        ("jsonl", lambda: bombs.packed(b'[{"v":"', (b"x", 10 * MB), b'"}]')),
        ("rowset", lambda: BOMBS["rowset references"].make(10 * MB)),
        ("csv", lambda: bombs.wide_xz(b"v\nx\n")),
        ("csv", lambda: bombs.zstd_window(27, b"v\nx\n")),
        ("arrow", lambda: bombs.as_arrow(["x" * (10 * MB)])),
        ("arrow", lambda: bombs.as_arrow(pa.ListArray.from_arrays([0, 400], bombs.dictionary(400 * MB)))),
    ],
    ids=["csv", "json lines", "json array", "rowset", "xz", "zstd", "arrow row", "arrow process"],
)
def test_an_input_that_needs_much_memory_waits_for_a_place(full_site, row_format, make):
    with gds.connect(full_site.factory) as session:
        with pytest.raises(SiteBusy, match="large_inputs"):
            session.load("t", io.BytesIO(make()), format=row_format)
        assert session.load("t", io.BytesIO(bombs.packed(b"v\nx\n")), format="csv") == 1


def test_published_data_waits_for_those_places_too(full_site):
    publication = gds.Distribution(full_site.factory).publication(name="p")
    with pytest.raises(SiteBusy, match="large_inputs"):
        publication.publish(io.BytesIO(bombs.wide_xz(b"v\nx\n")), format="csv")
    places = full_site.site.container.quotas.semaphore("publish_requests")
    with places.held("another", Cancellation(), 16), pytest.raises(SiteBusy, match="publish_requests"):
        publication.publish(io.BytesIO(b"v\nx\n"), format="csv")


def test_many_large_inputs_take_turns(capped_site):
    data = bombs.wide_xz(b"v\nx\n")
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda _: capped_site.load(data, "csv"), range(8))) == [1] * 8


def test_a_process_that_waited_for_its_place_goes_on(monkeypatch):
    monkeypatch.setattr(decoder_process, "_USUAL_MEGABYTES", 1)
    assert sum(map(len, decode(ARROW, bombs.as_arrow(["x"])).batches)) == 1


@pytest.mark.parametrize(("method", "argument"), [("seek", -1), ("seek", 2**64), ("read", -2), ("read", 2**62)])
def test_an_impossible_offset_or_size_is_refused(tmp_path, method, argument):
    with (tmp_path / "f").open("w+b") as file, pytest.raises((BadInput, LimitExceeded)):
        list(
            decoder_process.decode(
                methodcaller(method, argument), file, decoder_process.DecoderLimits(Cancellation(), 2048)
            )
        )


def test_runs_of_any_length_meet_the_limit_on_unpacking():
    rows = decode(ARROW, bombs.as_arrow(bombs.runs(2**30, "x")), limits=Limits(decompressed_megabytes=2))
    with pytest.raises(LimitExceeded, match="decompressed_megabytes"):
        sum(map(len, rows.batches))
