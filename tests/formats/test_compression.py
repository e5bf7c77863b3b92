"""Unpacking is whole or fails, whatever the codec and however the bytes are cut into chunks."""

import bz2
import contextlib
import gzip
import io
import lzma
import random
import tracemalloc
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gds.core.cancellation import Cancellation
from gds.core.disk import Spool
from gds.core.settings import Limits
from gds.errors import BadInput, LimitExceeded
from gds.rows.formats import compression
from gds.rows.formats.base import ReadContext

TEXT = random.Random(1).randbytes(300).hex().encode()


def zstd(data):
    flag = compression.zstd.CompressionParameter.checksum_flag
    return compression.zstd.compress(data, options={flag: True})


def zipped(*entries, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, data in entries:
            archive.writestr(name, data)
    return file.getvalue()


def zip_of(data):
    return zipped(("a", data))


CODECS = [gzip.compress, bz2.compress, lzma.compress, zstd]
NAMES = ["gzip", "bzip2", "xz", "zstd"]
each_codec = pytest.mark.parametrize("pack", CODECS, ids=NAMES)
each_codec_and_zip = pytest.mark.parametrize("pack", [*CODECS, zip_of], ids=[*NAMES, "zip"])


@pytest.fixture(scope="module")
def reading(tmp_path_factory):
    return ReadContext(Spool(tmp_path_factory.mktemp("spool"), 100), Limits(decompressed_megabytes=40), Cancellation())


def unpack(data, reading, size=1 << 20, function=compression.decompress):
    return b"".join(function((data[at : at + size] for at in range(0, len(data), size)), reading))


@each_codec
@given(st.lists(st.binary(), min_size=1, max_size=4), st.integers(1, 99), st.sampled_from([b"", bytes(8)]))
def test_every_member_arrives(reading, pack, members, size, padding):
    assert unpack(b"".join(pack(it) + padding for it in members), reading, size) == b"".join(members)


@each_codec_and_zip
def test_content_of_many_chunks_arrives(reading, pack):
    data = bytes(3 << 20) + random.Random(2).randbytes(200_000) + bytes(2 << 20)
    assert unpack(pack(data), reading) == data


@each_codec_and_zip
def test_no_cut_or_changed_byte_gives_other_content(reading, pack):
    packed = pack(TEXT)
    for at in range(len(packed)):
        with pytest.raises(BadInput):
            unpack(packed[:at], reading)
        with contextlib.suppress(BadInput):
            assert unpack(packed[:at] + bytes([packed[at] ^ 0x55]) + packed[at + 1 :], reading) == TEXT


@each_codec
def test_a_damaged_later_member_is_not_dropped(reading, pack):
    for rest in (b"?" + pack(TEXT)[1:], pack(TEXT)[:-1], b"\n"):
        with pytest.raises(BadInput):
            unpack(pack(TEXT) + rest, reading)


@each_codec_and_zip
def test_a_bomb_meets_the_limit_in_flat_memory(reading, pack):
    chunks = compression.decompress(iter([pack(bytes(41 << 20))]), reading)
    tracemalloc.start()
    try:
        with pytest.raises(LimitExceeded, match="decompressed_megabytes"):
            sum(map(len, chunks))
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_zstd_may_begin_with_a_frame_to_skip(reading):
    assert unpack(b"P*M\x18\x02\0\0\0ab" + zstd(TEXT), reading) == TEXT


@pytest.mark.parametrize("data", [b"", b"a", b"BZh9,b\n1,2\n", zipped(("[Content_Types].xml", ""))], ids=range(4))
def test_plain_bytes_and_workbooks_are_left_alone_for_a_row_input(reading, data):
    assert unpack(data, reading, 3, compression.decompress_if_needed) == data


def test_the_folders_around_a_zips_one_file_are_passed_over(reading):
    assert unpack(zipped(("d/", ""), ("d/a.csv", TEXT), ("__MACOSX/d/._a.csv", "x")), reading) == TEXT


def test_other_zips_are_refused(reading):
    for data, message in [
        (zipped(), "holds 0 files"),
        (zipped(("a", ""), ("b", "")), "holds 2 files"),
        (zipped(*((f"{n:01000}", "") for n in range(1100))), "far more than one"),
        (zipped(("a", TEXT), method=zipfile.ZIP_BZIP2), "other than deflate"),
    ]:
        with pytest.raises(BadInput, match=message):
            unpack(data, reading)
