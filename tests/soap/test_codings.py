"""The content codings by themselves: what goes in comes out, at every effort."""

import csv
import gzip
import io
import json
import random
import struct
import tracemalloc
import zlib

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gds.container.calls.decompression import Decompressor
from gds.errors import BadMessage
from gds.rows.formats.compression import zstd
from gds.soap import offsets, transposition
from gds.soap.codings import CODINGS, COLUMNS, PORT_HEADER, Compressor, Effort, Negotiation

AWKWARD = ["", "a,b", 'say "so"', "two\nlines", "100%", "%b %s", "\0", "東京", "\r\n", "x" * 300, "</columnValue>"]


def orders(count=4000, notes=AWKWARD):
    chance = random.Random(1)
    return [
        (n, chance.randrange(10**5), f"{chance.random() * 999:.2f}", chance.choice(notes), f"2024-03-{n % 28 + 1:02}")
        for n in range(count)
    ]


def as_csv(rows, delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def as_rowset(rows):
    lines = ("".join(f"<columnValue>{value}</columnValue>" for value in row) for row in rows)
    return "".join(f"<currentRow>{line}</currentRow>\n" for line in lines).encode()


def as_json_lines(rows):
    return "".join(json.dumps(dict(zip("abcde", row, strict=True))) + "\n" for row in rows).encode()


def as_arrow(rows):
    """Lossless, in which every value is text."""
    columns = [pa.array([str(value) or None for value in column]) for column in zip(*rows, strict=True)]
    return pa.record_batch(columns, list("abcde")).serialize().to_pybytes()


WRITERS = [as_csv, lambda rows: as_csv(rows, "\t"), as_rowset, as_json_lines]


def at(effort, compressor):
    """The compressor, once it has sent much over a link that calls for this effort."""
    for _ in range(100):
        compressor.note_sent(10**6, effort * 1.2 / 1000)
    assert compressor.effort == effort
    return compressor


def encoded(data, effort):
    return at(effort, Compressor(COLUMNS, seems_near=True)).compress(data, is_last=True)


def decoded(body, coding=COLUMNS, step=1 << 16):
    chunks = (body[start : start + step] for start in range(0, len(body), step))
    return b"".join(Decompressor({"Content-Encoding": coding}).whole(chunks))


@pytest.mark.parametrize("write", WRITERS)
def test_a_table_that_is_cut_anywhere_is_rearranged_and_restored(write):
    text, chance = write(orders(400)), random.Random(2)
    for _ in range(50):
        block = text[chance.randrange(2000) : -chance.randrange(1, 2000)]
        assert transposition.by_row(b"".join(transposition.by_column(block))) == block


PIECES = [b",", b"\n", b'"', b"1", b"23", b"%", b"word", b";", b"</columnValue><columnValue>", b"\xfe", b"9" * 50]


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(WRITERS), st.lists(st.tuples(st.integers(0, 9000), st.sampled_from(PIECES)), max_size=40))
def test_ragged_or_broken_lines_are_restored_too(write, insertions):
    block = write(orders(60, ["a note"]))
    for place, piece in insertions:
        block = block[:place] + piece + block[place:]
    if parts := transposition.by_column(block):
        assert transposition.by_row(b"".join(parts)) == block


def test_a_sparse_table_that_would_grow_too_much_is_given_up_before_it_is_rearranged():
    block = b"\n" + b",".join([b"9" * 39] * 200) + b"\n" + (b"," * 199 + b"\n") * 5000
    tracemalloc.start()
    try:
        assert transposition.by_column(block) is None
        assert tracemalloc.get_traced_memory()[1] < 30 * len(block)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("start", range(5))
def test_offsets_are_restored_however_they_lie(start):
    wrapping = b"".join((n * 65535 % (1 << 32)).to_bytes(4, "little") for n in range(65_000, 66_000))
    for block in (as_arrow(orders(500)) + bytes(999), wrapping + bytes(400) + wrapping):
        assert offsets.from_steps(b"".join(offsets.to_steps(block[start:]))) == block[start:]


@pytest.mark.parametrize("coding", CODINGS)
def test_the_effort_may_change_within_a_body(coding):
    table = as_csv(orders())
    pieces = [table, b"", b"x", random.Random(3).randbytes(50_000), b",\n" * 20_000, as_arrow(orders(900))]
    compressor, body, sent = Compressor(coding, seems_near=True), b"", b""
    for effort in (*Effort, Effort.NONE):
        for piece in pieces:
            body, sent = body + at(effort, compressor).compress(piece, is_last=False), sent + piece
    with pytest.raises(BadMessage, match="cut short"):
        decoded(body, coding)
    body += compressor.compress(b"", is_last=True)
    assert decoded(body, coding, 999) == sent
    assert coding == COLUMNS or {"gzip": gzip, "zstd": zstd}[coding].decompress(body) == sent


@pytest.mark.parametrize("write", [*WRITERS, as_arrow])
def test_columns_take_fewer_bytes_than_rows_also_in_a_body_of_many_blocks(write):
    text = write(orders(70_000, ["open", "shipped", "returned, damaged"]))
    assert len(body := encoded(text, Effort.MEDIUM)) < 0.75 * len(encoded(text, Effort.FAST))
    assert decoded(body) == text


def test_rows_that_repeat_whole_stay_rows():
    text = as_csv(random.Random(4).choices(orders(50), k=5000))
    assert encoded(text, Effort.MEDIUM) == encoded(text, Effort.FAST)


@pytest.mark.parametrize(("seems_near", "least"), [(True, Effort.NONE), (False, Effort.FAST)])
def test_the_effort_rises_and_falls_with_the_waiting(seems_near, least):
    compressor = Compressor(COLUMNS, seems_near=seems_near)
    for seconds, effort in ((0, least), (0.8, Effort.HIGHEST), (0.03, Effort.MEDIUM), (0.0003, least)):
        for _ in range(30):
            compressor.note_sent(10**6, seconds)
        assert compressor.effort == effort


def block_of(kind, content):
    return struct.pack("<cI", kind, len(content)) + content + b"E\0\0\0\0"


@pytest.mark.parametrize(
    ("kind", "write", "rearrange"), [(b"T", as_csv, transposition.by_column), (b"O", as_arrow, offsets.to_steps)]
)
def test_a_damaged_body_is_refused(kind, write, rearrange):
    text, chance = write(orders(1000)), random.Random(5)
    parts = b"".join(rearrange(text))

    def body_of(rearranged):
        return block_of(kind, struct.pack("<I", zlib.crc32(text)) + zstd.compress(rearranged))

    body = body_of(parts)
    assert decoded(body) == text
    damaged = [b"", body[:-1], body + b"x", body + body, b"S\xff\xff\xff\xff", block_of(b"?", b"")]
    damaged += [block_of(b"Z", zstd.compress(bytes(50 << 20))), block_of(b"Z", zstd.compress(text) * 2)]
    damaged += [body_of(parts[:size]) for size in (0, 10, 20, 2000, len(parts) - 1)]
    for place in (*range(15), *chance.sample(range(len(parts)), 50)):
        for byte in {0, 0xFC, 0xFE, 0xFF} - {parts[place]}:
            damaged.append(body_of(parts[:place] + bytes([byte]) + parts[place + 1 :]))
    for each in damaged:
        with pytest.raises(BadMessage, match="does not match its Content-Encoding"):
            decoded(each)


@pytest.mark.parametrize(
    ("host", "choice", "seen_port", "coding"),
    [
        ("127.0.0.1", "auto", "5000", None),
        ("127.0.0.1", "auto", "6000", COLUMNS),
        ("127.0.0.1", "auto", None, None),
        ("127.0.0.1", "always", "5000", COLUMNS),
        ("data.example.org", "auto", "5000", COLUMNS),
        ("data.example.org", "auto", None, "zstd"),
        ("data.example.org", "never", "6000", None),
    ],
)
def test_an_upload_is_compressed_across_a_network_in_a_coding_that_the_site_has(host, choice, seen_port, coding):
    negotiation = Negotiation(host, choice)
    negotiation.learn({PORT_HEADER: seen_port} if seen_port else {}, lambda: 5000)
    body, headers = negotiation.upload(iter([text := as_csv(orders(100))]))
    assert headers.get("Content-Encoding") == coding
    assert decoded(b"".join(body), coding or "identity") == text
