"""Finds what XML must escape or cannot carry. It is apart from `vectorized`, so that decoders need not load lxml."""

from collections.abc import Iterable

from gds import markup
from gds.rows.formats.vectorized import SpecialCharacters


class XmlSpecialCharacters:
    """A search like `SpecialCharacters`, for UTF-8 that is to go into XML."""

    def __init__(self, characters: Iterable[str]) -> None:
        self._sought = set(characters)
        # 0xEF starts the two forbidden characters that are not ASCII.
        self._specials = SpecialCharacters(
            [*self._sought, "\xef", *filter(markup.FORBIDDEN.match, map(chr, range(32)))]
        )

    def within(self, data: bytes) -> set[str] | None:
        """None if there is a character that XML forbids."""
        present = self._specials.within(data)
        if "\xef" in present and b"\xef\xbf\xbe" not in data and b"\xef\xbf\xbf" not in data:
            present.remove("\xef")
        return present if present <= self._sought else None
