"""A resource's files as WsgiDAV sees them, for the length of one request.

WsgiDAV's paths here stay percent-encoded, because it would cut a decoded Destination at a `?` or a `;`.
"""

import io
from collections.abc import Iterable
from typing import Any, Self
from urllib.parse import quote, unquote

from wsgidav.dav_provider import DAVNonCollection, DAVProvider

from gds import markup
from gds.core.files import FileInfo, FilePath
from gds.server.data.file_access import etag_of, media_type_of

Environ = dict[str, Any]

# Windows sets these on each file that it uploads, and reports a failure unless they are accepted.
_CONFIGURATION = {"hotfixes": {"emulate_win32_lastmod": True}}


def url_of(path: FilePath, is_folder: bool = False) -> str:
    return "".join(f"/{quote(name, safe='')}" for name in path) + "/" * (is_folder or not path)


class Provider(DAVProvider):  # type: ignore[misc]
    """What a request has learnt of the files that it names. `prefix` is the address of their root, without its host."""

    def __init__(self, prefix: str, entries: Iterable[FileInfo]) -> None:
        super().__init__()
        self.prefix, self.share_path, self.verbose = prefix, "", 0
        self.entries = {entry.path: entry for entry in entries}
        self.environ: Environ = {
            "wsgidav.app": self,
            "wsgidav.provider": self,
            "wsgidav.config": _CONFIGURATION,
            "wsgidav.verbose": 0,
        }

    def resolve_provider(self, url: str) -> tuple[str, Self]:
        return "/", self

    def ref_url_to_path(self, url: str) -> str:
        return url

    def get_resource_inst(self, url: str | None, environ: Environ) -> "Resource | None":
        entry = url and self.entries.get(tuple(unquote(name) for name in url.split("/") if name))
        return Resource(entry, environ) if entry else None


class Resource(DAVNonCollection):  # type: ignore[misc]
    """A file or a directory.

    WsgiDAV judges a request by its headers, parents and locks, and then calls the methods that would change something.
    Those do nothing: the change is made afterwards, whole, by one request to the engine.
    """

    def __init__(self, entry: FileInfo, environ: Environ) -> None:
        super().__init__(url_of(entry.path, entry.is_folder), environ)
        self.entry, self.is_collection = entry, entry.is_folder

    def get_ref_url(self) -> str:
        return str(self.path)

    def get_href(self) -> str:
        return f"{self.provider.prefix}{self.path}"

    def get_display_name(self) -> str:
        return markup.visible(unquote(self.name or self.provider.prefix.rpartition("/")[2]))

    def get_content_length(self) -> int | None:
        return self.entry.size

    def get_content_type(self) -> str | None:
        return None if self.is_collection else media_type_of(self.name)

    def get_last_modified(self) -> float | None:
        return self.entry.modified

    def get_etag(self) -> str | None:
        return self.entry.tag or None

    def support_etag(self) -> bool:
        return True

    def get_property_value(self, name: str) -> Any:
        """WsgiDAV leaves the quotes off an entity tag, and says that a quota which it does not know is empty."""
        if name == "{DAV:}getetag" and self.entry.tag:
            return etag_of(self.entry)
        if name == "{DAV:}lockdiscovery" and self.is_locked():
            # It will look up the lock's root.
            self.provider.entries[self.entry.path] = self.entry
        return super().get_property_value("{DAV:}unknown" if name.startswith("{DAV:}quota-") else name)

    def get_content(self) -> None:
        raise NotImplementedError("GET has a route of its own.")

    def create_empty_resource(self, name: str) -> "Resource":
        return Resource(placeholder((*self.entry.path, unquote(name))), self.environ)

    def create_collection(self, name: str) -> None:
        return

    def begin_write(self, *, content_type: str | None = None) -> io.BytesIO:
        return io.BytesIO()

    def set_last_modified(self, url: str, time: str, *, dry_run: bool) -> None:
        return

    def handle_delete(self) -> bool:
        return True

    def handle_copy(self, to: str, *, depth_infinity: bool = True) -> bool:
        return True

    handle_move = handle_copy


def placeholder(path: FilePath) -> FileInfo:
    """What stands for a name that is locked, but has no file."""
    return FileInfo(path, size=0)
