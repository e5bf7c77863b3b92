"""Reads the parts of a `multipart/form-data` body while it arrives, so that a file may have any size."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import cast

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from gds.errors import BadMessage

MEDIA_TYPE = "multipart/form-data"

# A part begins with its headers, goes on in chunks, and ends with None.
_Event = dict[bytes, bytes] | bytes | None


@dataclass(frozen=True)
class Part:
    """One field of a form. Its chunks must be read before the next part, and end only if the field is whole."""

    name: str
    # Empty if it is no file, or if none was chosen.
    file_name: str
    chunks: Iterator[bytes]


def parts(content_type: str, body: Iterable[bytes]) -> Iterator[Part]:
    events = _events(parse_options_header(content_type)[1].get(b"boundary", b""), body)
    for headers in events:
        named = parse_options_header(cast(dict[bytes, bytes], headers).get(b"content-disposition"))[1]
        chunks = cast(Iterator[bytes], iter(events.__next__, None))
        yield Part(_decoded(named.get(b"name", b"")), _decoded(named.get(b"filename", b"")), chunks)
        for _ in chunks:
            pass


def _decoded(name: bytes) -> str:
    """A browser escapes only these three, and not the percent sign."""
    try:
        return name.decode().replace("%22", '"').replace("%0A", "\n").replace("%0D", "\r")
    except UnicodeDecodeError:
        raise BadMessage("The name of a file is not UTF-8.") from None


def _events(boundary: bytes, body: Iterable[bytes]) -> Iterator[_Event]:
    ready: list[_Event] = []
    headers: dict[bytes, bytes] = {}
    name, value, has_ended = bytearray(), bytearray(), False

    def end_header() -> None:
        headers[bytes(name).lower()] = bytes(value)
        name.clear()
        value.clear()

    def end() -> None:
        nonlocal has_ended
        has_ended = True

    try:
        parser = MultipartParser(
            boundary,
            {
                "on_part_begin": headers.clear,
                "on_header_field": lambda data, start, stop: name.extend(data[start:stop]),
                "on_header_value": lambda data, start, stop: value.extend(data[start:stop]),
                "on_header_end": end_header,
                "on_headers_finished": lambda: ready.append(headers.copy()),
                "on_part_data": lambda data, start, stop: ready.append(data[start:stop]),
                "on_part_end": lambda: ready.append(None),
                "on_end": end,
            },
        )
        for chunk in body:
            parser.write(chunk)
            yield from ready
            ready.clear()
    except FormParserError as error:
        raise BadMessage(f"The form is not valid {MEDIA_TYPE}: {error}") from None
    if not has_ended:
        raise BadMessage("The form stops before its end.")
