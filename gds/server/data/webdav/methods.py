"""One WebDAV request to a resource. WsgiDAV judges it, and the engine carries it out."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import quote, unquote, urlsplit

from wsgidav.dav_error import DAVError
from wsgidav.request_server import RequestServer
from wsgidav.util import parse_if_header_dict

from gds import markup
from gds.builder.document import Document
from gds.container.audit.record import AuditRecord
from gds.core.files import FileInfo, FilePath
from gds.errors import (
    BadInput,
    BadMessage,
    GdsError,
    LimitExceeded,
    NotFound,
    NotPermitted,
    PreconditionFailed,
    Subcode,
    TransactionError,
)
from gds.resources.tree.base import format_path, parse_path
from gds.server.data.file_access import FileAccess, absent, failed_condition, path_of
from gds.server.data.problems import problem
from gds.server.data.webdav import propfind
from gds.server.data.webdav.provider import Provider, placeholder, url_of
from gds.server.data.webdav.stores import Locks, Properties
from gds.server.routes import Request, Response

_IF_BYTES = 8192
_HEADERS_FOR_WSGIDAV = ("Depth", "Overwrite", "Timeout", "Lock-Token", "Content-Range")
# Hidden names cannot be stored, but a mounted drive's copy or save fails unless these seem to be.
_MOUNTED_DRIVE = re.compile("WebDAVFS/|Microsoft-WebDAV-MiniRedir/")
_SIDE_FILE = re.compile(r"\._.{0,253}|\.DS_Store|\.~lock\..{1,247}#", re.DOTALL)
_ERRORS: dict[int, type[GdsError]] = {403: NotPermitted, 404: NotFound, 409: BadInput, 412: PreconditionFailed}


class DavRequest:
    """A request about `path`. `prefix` is the address of the files' root, without its host."""

    def __init__(self, request: Request, files: FileAccess, prefix: str, path: FilePath) -> None:
        self._request, self._method, self._headers = request, request.method, request.headers
        self._files, self._prefix, self._path = files, prefix, path
        self._user = files.access.caller.name or ""

    def find_properties(self, locks: Locks | None = None, properties: Properties | None = None) -> Response:
        """Answer a PROPFIND, which is all that a read-only address needs."""
        depth, path = propfind.depth_of(self._request), self._path
        is_locked = locks and locks.is_url_locked(url_of(path))
        if not (entry := self._files.stat(path).get(path) or (is_locked and placeholder(path))):
            raise absent(path)
        provider = Provider(self._prefix, [entry])
        provider.lock_manager, provider.prop_manager = locks, properties
        members = self._files.list(path, depth == "infinity") if entry.is_folder and depth != "0" else ()
        return propfind.multistatus(self._request, provider, entry, members)

    def change(self, locks: Locks, properties: Properties) -> Response:
        """Answer a method that changes files, locks or properties."""
        self._files.access.scope.check_writable()
        try:
            return self._change(locks, properties)
        except DAVError as refusal:
            if refusal.value == 423:
                raise _locked() from None
            message = str(refusal.context_info or f"WebDAV does not allow this {self._method}.")
            return problem(_ERRORS.get(refusal.value, BadMessage)(message), refusal.value)

    def _change(self, locks: Locks, properties: Properties) -> Response:
        method, path = self._method, self._path
        if self._is_side_file():
            if method not in ("LOCK", "UNLOCK", "PROPPATCH"):
                for _ in self._request.chunks():
                    pass
                return Response(b"", 201 if method == "PUT" else 204)
        elif method in ("PUT", "MKCOL", "LOCK"):
            parse_path(format_path(path))
        to = self._destination() if method in ("COPY", "MOVE") else path
        found = self._files.stat(*{path, path[:-1], to, to[:-1]})
        if failed := failed_condition(self._request, found.get(path)):
            raise DAVError(412, f"{failed} does not hold.")
        provider = Provider(self._prefix, found.values())
        provider.lock_manager, provider.prop_manager = locks, properties
        if method in ("LOCK", "UNLOCK", "PROPPATCH") and locks.get_indirect_url_lock_list(url_of(path)):
            # A lock outlasts its file, and may be on any directory above.
            for depth in range(len(path) - 1):
                provider.entries[path[:depth]] = FileInfo(path[:depth], True)
            if locks.is_url_locked(url_of(path)):
                provider.entries.setdefault(path, placeholder(path))
        if path not in provider.entries and method not in ("PUT", "MKCOL", "LOCK"):
            raise absent(path)
        response = self._judged(provider, to)
        if method == "PROPPATCH" and properties.has_changes:
            self._save(properties)
        elif method == "LOCK" and response.status == 201 and not self._is_side_file():
            properties.remove(url_of(path))
            self._make_empty_file(locks, dict(response.headers)["Lock-Token"].strip("<>"))
        if method in ("LOCK", "UNLOCK", "PROPPATCH"):
            return response

        def check_locks() -> None:
            """WsgiDAV overlooks those on a name that has no file, and on what is deleted."""
            tokens = provider.environ["wsgidav.ifLockTokenList"]
            locks.check_write_permission(url=url_of(to), depth="infinity", token_list=tokens, principal=self._user)

        def content() -> Iterator[bytes]:
            yield from self._content()
            # Somebody may have taken a lock during the upload.
            locks.reload()
            try:
                check_locks()
            except DAVError:
                raise _locked() from None

        check_locks()
        self._files.access.call(self._document(found, to), content() if method == "PUT" else None)
        self._follow(locks, properties, to, is_new=to not in found)
        headers = [("X-OC-Mtime", "accepted")] if method == "PUT" and self._modified() else []
        return Response(b"", 204 if to in found else 201, headers=headers)

    def _save(self, properties: Properties) -> None:
        """No activity stores them, so they get an audit record here."""
        access, url, body = self._files.access, url_of(self._path), propfind.xml_body(self._request)
        assert body is not None
        record = AuditRecord(access.caller.name, access.caller.address, access.name, access.door, "PROPPATCH")
        with access.scope.container.audit.recording(record, markup.element("PROPPATCH", body, attributes={"url": url})):
            properties.save(url)

    def _make_empty_file(self, locks: Locks, token: str) -> None:
        """LibreOffice reads a new name once it has locked it. In an XML collection, the lock only reserves the name."""
        (document := Document()).write_file(self._files.in_resource(self._path), "", needs_parent=True)
        try:
            with suppress(BadInput):
                self._files.access.call(document)
        except GdsError:
            locks.release(token)
            raise

    def _judged(self, provider: Provider, to: FilePath) -> Response:
        """WsgiDAV's response. It raises a DAVError if that is a refusal."""
        headers, body = self._headers, b""
        if self._method in ("LOCK", "PROPPATCH") and (root := propfind.xml_body(self._request)) is not None:
            body = markup.serialise(root)
        elif self._method == "MKCOL":
            body = self._request.body
        (environ := provider.environ).update(
            {
                f"HTTP_{name.upper().replace('-', '_')}": headers[name]
                for name in _HEADERS_FOR_WSGIDAV
                if name in headers
            },
            REQUEST_METHOD=self._method,
            PATH_INFO=url_of(self._path),
            CONTENT_LENGTH=str(len(body)),
            HTTP_HOST="",
            HTTP_DESTINATION=quote(url_of(to)),
        )
        environ |= {"wsgi.input": io.BytesIO(body), "wsgi.url_scheme": "http", "wsgidav.auth.user_name": self._user}
        self._read_if_header(provider)
        started: list[tuple[str, list[tuple[str, str]]]] = []
        reply = b"".join(RequestServer(provider)(environ, lambda *head: started.append(head)))
        status, told = started[0]
        return Response(reply, int(status[:3]), propfind.MEDIA_TYPE, [each for each in told if each[0] == "Lock-Token"])

    def _read_if_header(self, provider: Provider) -> None:
        """WsgiDAV skips the conditions under a full address, and holds those under none against a Destination too."""
        environ = provider.environ
        if text := self._headers.get("If"):
            if len(text) > _IF_BYTES:
                raise LimitExceeded(f"The If header has at most {_IF_BYTES} bytes.")
            environ["HTTP_IF"] = text
        parse_if_header_dict(environ)
        conditions: dict[str, list[object]] = {}
        for address, lists in (environ["wsgidav.conditions.if"] or {}).items():
            if (path := self._path if address == "*" else self._path_at(address)) is not None:
                is_folder = path in provider.entries and provider.entries[path].is_folder
                conditions.setdefault(url_of(path, is_folder), []).extend(lists)
        environ["wsgidav.conditions.if"] = conditions

    def _document(self, found: dict[FilePath, FileInfo], to: FilePath) -> Document:
        document, method, headers = Document(), self._method, self._headers
        path, target, entry = self._files.in_resource(self._path), self._files.in_resource(to), found.get(self._path)
        # What the conditions held for must still be there at the commit.
        is_conditional = "If-Match" in headers or "If-Unmodified-Since" in headers or "[" in headers.get("If", "")
        tag = entry.tag if entry and entry.tag and is_conditional else None
        if method == "PUT":
            content, replaces = document.input_stream("body"), headers.get("If-None-Match") != "*"
            document.write_file(
                path, content, replace=replaces, if_match=tag, needs_parent=True, modified=self._modified()
            )
        elif method == "DELETE":
            document.remove_file(path, recursive=True, if_match=tag)
        elif method == "MKCOL" or (entry and entry.is_folder and headers.get("Depth") == "0"):
            if to in found:
                document.remove_file(target, recursive=True)
            document.make_directory(target, needs_parent=True)
        else:
            relocate = document.move_file if method == "MOVE" else document.copy_file
            replaces = headers.get("Overwrite", "T").upper() == "T"
            relocate(path, target, replace=replaces, if_match=tag, needs_parent=True)
        return document

    def _follow(self, locks: Locks, properties: Properties, to: FilePath, *, is_new: bool) -> None:
        """Bring the locks and properties in line with the files. A lock stays on a name whose file is replaced."""
        method, url = self._method, url_of(self._path)
        if method in ("DELETE", "MOVE"):
            locks.remove_all_locks_from_url(url, recursive=True)
        if method in ("COPY", "MOVE"):
            locks.release_below(url_of(to))
            properties.copy(url, url_of(to), deep=self._headers.get("Depth") != "0", moves=method == "MOVE")
        elif method == "DELETE" or (is_new and not locks.is_url_locked(url)):
            # A file that was removed by another door has left its properties.
            properties.remove(url)

    def _content(self) -> Iterator[bytes]:
        size = 0
        for chunk in self._request.chunks():
            size += len(chunk)
            yield chunk
        # Finder sends chunks, and states their total in a header of its own.
        if (expected := self._headers.get("X-Expected-Entity-Length", str(size))) != str(size):
            raise BadInput(f"{size} bytes have arrived, but X-Expected-Entity-Length says {expected}.")

    def _modified(self) -> datetime | None:
        """rclone can send a file's time in ownCloud's header."""
        seconds = self._headers.get("X-OC-Mtime", "")
        is_a_time = re.fullmatch(r"-?[0-9]{1,10}(\.[0-9]+)?", seconds)
        return datetime.fromtimestamp(float(seconds), UTC) if is_a_time else None

    def _destination(self) -> FilePath:
        if not (address := self._headers.get("Destination")):
            raise BadMessage(f"{self._method} needs a Destination header.")
        if (to := self._path_at(address)) is None:
            raise DAVError(502, f"The Destination is outside {self._prefix}/. Download the file, and upload it there.")
        if to[: len(self._path)] == self._path or self._path[: len(to)] == to:
            raise DAVError(403, "The Destination is the source, or one of them holds the other.")
        parse_path(format_path(to))
        return to

    def _path_at(self, address: str) -> FilePath | None:
        """None if the address is that of another site or resource."""
        try:
            url = urlsplit(address.encode("latin-1").decode(errors="surrogateescape"), allow_fragments=False)
        except ValueError:
            return None
        own = ("", self._headers.get("Host", ""), urlsplit(self._request.url).netloc)
        names, prefix = (
            [unquote(name, errors="surrogateescape") for name in url.path.split("/")],
            self._prefix.split("/"),
        )
        is_inside = _authority(url.netloc) in map(_authority, own) and names[: len(prefix)] == prefix
        return path_of(names[len(prefix) :]) if is_inside and not url.query else None

    def _is_side_file(self) -> bool:
        is_drive = _MOUNTED_DRIVE.match(self._headers.get("User-Agent", ""))
        return bool(is_drive and self._path and _SIDE_FILE.fullmatch(self._path[-1]))


def _authority(host: str) -> str:
    return re.sub(r":(80|443)\Z", "", host.lower())


def _locked() -> GdsError:
    return TransactionError(
        "The file is locked, or so is a directory above it or a file below it.",
        hint="Try again when whoever has it open has closed it.",
        subcode=Subcode.CONFLICT,
    )
