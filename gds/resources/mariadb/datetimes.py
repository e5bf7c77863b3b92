"""The text of MariaDB's packed dates and times, which need not be in any calendar: 0000-00-00, 2024-02-31.

Fields that are zero are left off the end of a packed value.
"""

import struct
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

_NOTHING, _POINT = pa.scalar(""), pa.scalar(".")


def date(value: bytes) -> str:
    return "%04d-%02d-%02d" % struct.unpack_from("<HBB", value or bytes(4))  # noqa: UP031


def timestamp(value: bytes) -> str:
    text = "%04d-%02d-%02d %02d:%02d:%02d.%06d" % struct.unpack("<H5BI", value.ljust(11, b"\0"))  # noqa: UP031
    return text.rstrip("0").rstrip(".")


def time(value: bytes) -> str:
    negative, days, hours, minutes, seconds, microseconds = struct.unpack("<BI3BI", value.ljust(12, b"\0"))
    text = f"{'-' * negative}{days * 24 + hours:02}:{minutes:02}:{seconds:02}.{microseconds:06}"
    return text.rstrip("0").rstrip(".")


def dates(values: pa.Array) -> pa.Array:
    """`date` of a whole column."""
    return _joined(*_date_pieces(_padded(values, 4)))


def timestamps(values: pa.Array) -> pa.Array:
    """`timestamp` of a whole column."""
    whole = _padded(values, 11)
    clock = [_pairs(" ", ":").take(_field(whole, 4, pa.uint16())), _seconds().take(_field(whole, 6, pa.uint8()))]
    microseconds = _field(whole, 7, pa.uint32())
    if pc.max(microseconds).as_py():
        digits = pc.ascii_rtrim(pc.ascii_lpad(microseconds.cast(pa.string()), 6, "0"), "0")
        clock += [pc.if_else(microseconds.cast(pa.bool_()), _POINT, _NOTHING), digits]
    return _joined(*_date_pieces(whole), *clock)


def _date_pieces(whole: pa.Array) -> list[pa.Array]:
    return [
        _numbers(1 << 16, 4).take(_field(whole, 0, pa.uint16())),
        _pairs("-", "-").take(_field(whole, 2, pa.uint16())),
    ]


def _joined(*pieces: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, _NOTHING)


def _padded(values: pa.Array, width: int) -> pa.Array:
    return pc.ascii_rpad(values.view(pa.string()), width, "\0").view(pa.binary())


def _field(whole: pa.Array, start: int, stored: pa.DataType) -> pa.Array:
    return pc.binary_slice(whole, start, start + stored.byte_width).cast(pa.binary(stored.byte_width)).view(stored)


@cache
def _numbers(count: int, digits: int) -> pa.Array:
    return pc.ascii_lpad(pa.arange(0, count).cast(pa.string()), digits, "0")


@cache
def _seconds() -> pa.Array:
    return _joined(":", _numbers(256, 2))


@cache
def _pairs(before: str, between: str) -> pa.Array:
    """The text of any two fields of one byte, at the index that their bytes make."""
    both, each = pa.arange(0, 1 << 16), _numbers(256, 2)
    return _joined(before, each.take(pc.bit_wise_and(both, 255)), between, each.take(pc.shift_right(both, 8)))
