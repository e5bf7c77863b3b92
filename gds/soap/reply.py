"""Reads a reply as it arrives: SOAP, or plain bytes with an end mark."""

import base64
from collections.abc import Iterator
from xml.parsers import expat

from gds.errors import IncompleteResult
from gds.soap import raw_results


def only_result(media_type: str | None, body: Iterator[bytes]) -> Iterator[bytes]:
    """The result in the reply to a `perform` that asked for it raw. It ends without an error only if it is whole."""
    if media_type != raw_results.MEDIA_TYPE:
        yield from (chunk for _, chunk in Reply().read(body) if chunk)
        return
    received = 0
    for chunk in (marked := EndMarked(body, raw_results.END_BYTES)):
        received += len(chunk)
        yield chunk
    if marked.end != raw_results.end(received):
        raise IncompleteResult(f"The result broke off after {received} bytes.")


class EndMarked:
    """The chunks of a body without its last `size` bytes, which are in `end` afterwards. No chunk is empty."""

    def __init__(self, chunks: Iterator[bytes], size: int) -> None:
        self._chunks, self._size = chunks, size
        self.end = b""

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._chunks:
            if len(chunk) <= self._size:
                chunk = self.end + chunk
                data = chunk[: -self._size]
            else:
                data = self.end + memoryview(chunk)[: -self._size]
            self.end = chunk[-self._size :]
            if data:
                yield data


class Reply:
    """An incremental parser of the reply to `perform`. expat, unlike libxml2, hands over long CDATA in parts."""

    def __init__(self) -> None:
        self.status: str | None = None
        self.streams: list[str] = []
        self.inputs: list[str] = []
        self._parts: list[tuple[str, bytes]] = []
        self._result: str | None = None
        self._undecoded: str | None = None

    def read(self, chunks: Iterator[bytes]) -> Iterator[tuple[str, bytes]]:
        """Each part of each result, with the result's name. It ends without an error only if the reply is whole."""
        parser = expat.ParserCreate(namespace_separator=" ")
        parser.buffer_text, parser.buffer_size = True, 1 << 20
        parser.StartElementHandler = self._start
        parser.EndElementHandler = self._end
        parser.CharacterDataHandler = self._text
        try:
            for chunk in chunks:
                parser.Parse(chunk)
                yield from self._take()
            parser.Parse(b"", True)
        except expat.ExpatError as error:
            raise IncompleteResult(f"The reply broke off: {error}.") from None
        yield from self._take()
        if not self.status:
            raise IncompleteResult("The reply does not end with the status of the request.")

    def _take(self) -> list[tuple[str, bytes]]:
        parts, self._parts = self._parts, []
        return parts

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        match tag.rpartition(" ")[2]:
            # The other results only report an activity's counts.
            case "result" if not attributes.keys() & {"rows", "bytes"}:
                self._result = attributes["name"]
                self._undecoded = "" if "encoding" in attributes else None
                self._parts.append((self._result, b""))
            case "stream":
                self.streams.append(attributes["name"])
            case "inputStream":
                self.inputs.append(attributes["name"])
            case "request":
                self.status = attributes.get("status")

    def _end(self, _: str) -> None:
        self._result = None

    def _text(self, text: str) -> None:
        if self._result is None:
            return
        if self._undecoded is None:
            self._parts.append((self._result, text.encode()))
            return
        text = self._undecoded + text
        whole = len(text) - len(text) % 4
        self._parts.append((self._result, base64.b64decode(text[:whole])))
        self._undecoded = text[whole:]
