"""How a client asks for a kept result from some byte on, and how it knows that it has the whole file."""

from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode

from gds.errors import NoSuchStream

# A resumable download ends in these bytes and the SHA-256 of the whole file, which are no part of it.
END_MARK = b"\0gds-end"
END_BYTES = len(END_MARK) + 32


@dataclass(frozen=True)
class Download:
    """The name of a kept result's stream: a row output's element and, after a slash, any options."""

    element: str
    as_text: str = "false"
    # Without it the stream is the file alone, with no end mark.
    from_byte: int | None = None

    @property
    def name(self) -> str:
        options = {"asText": self.as_text, "fromByte": self.from_byte}
        return f"{self.element}/{urlencode({key: value for key, value in options.items() if value is not None})}"

    @classmethod
    def named(cls, name: str) -> "Download":
        element, _, rest = name.partition("/")
        options = dict(parse_qsl(rest, keep_blank_values=True))
        as_text, start = options.pop("asText", "false"), options.pop("fromByte", None)
        if options or not (start is None or (start.isdecimal() and len(start) < 20)):
            raise NoSuchStream(
                f"A kept result has no stream '{name}'.", hint="Write FORMAT, or FORMAT/asText=COLUMNS&fromByte=NUMBER."
            )
        return cls(element, as_text, None if start is None else int(start))
