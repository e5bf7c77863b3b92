"""Turns a template and its values into HTML, in which every value is escaped."""

import math
import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import quote, urlencode, urlsplit

from gds import markup
from gds.container.state.credentials import hide_in_text
from gds.soap import addresses, data_addresses, lifetime

if TYPE_CHECKING:
    import jinja2

_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
HEADERS = (
    ("Content-Security-Policy", _POLICY),
    ("X-Frame-Options", "DENY"),
    # With no-referrer, a browser would not name our own pages in the Origin of their forms.
    ("Referrer-Policy", "same-origin"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
)


class Renderer:
    """The console's templates and links."""

    def __init__(self, public_url: str) -> None:
        self._public_url = public_url
        self._prefix = urlsplit(public_url).path

    def link(self, to: str = "/", /, **query: object) -> str:
        """To a page, or to the one about a service's path or handle. It has no host, so a tunnel's name will do."""
        path = to.removeprefix(self._public_url)
        given = urlencode({name: value for name, value in query.items() if value not in (None, "")}, errors="replace")
        return self._prefix + (path if path == "/" else addresses.CONSOLE + quote(path)) + (given and f"?{given}")

    def render(self, template: str, values: Mapping[str, object]) -> bytes:
        html = self._templates.get_template(f"{template}.html").render(values)
        return markup.visible(html).encode()

    @cached_property
    def _templates(self) -> "jinja2.Environment":
        import jinja2
        from rich.filesize import decimal

        templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        templates.globals |= {"link": self.link, "site": self._public_url, "random_name": secrets.token_hex}
        templates.globals["suffixes"] = data_addresses.FORMATS
        templates.filters |= {"grouped": "{:,}".format, "counted": _counted, "size": decimal, "utc": _utc}
        templates.filters["without_secrets"] = hide_in_text
        return templates


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _utc(time: float | str | datetime | None) -> str:
    time = (
        lifetime.parse_time(time) if isinstance(time, str) else time.timestamp() if isinstance(time, datetime) else time
    )
    return "" if time in (None, math.inf) else f"{datetime.fromtimestamp(time or 0, UTC):%Y-%m-%d %H:%M:%S}"
