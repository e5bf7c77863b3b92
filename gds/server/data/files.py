"""GET and HEAD of `/data/RESOURCE/PATH`: a file or a range of it, or the listing of a directory."""

import html
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import formatdate
from typing import cast
from urllib.parse import quote

from gds import markup
from gds.builder.document import Document
from gds.builder.links import RowFormat
from gds.container.access.caller import Caller
from gds.container.ogsi.service import StreamedReply
from gds.core.files import FileInfo, FilePath
from gds.core.settings import MEGABYTE
from gds.errors import BadMessage, GdsError, PreconditionFailed, Subcode
from gds.resources.tree.base import format_path
from gds.server.data.file_access import FileAccess, absent, etag_of, failed_condition, media_type_of, path_of
from gds.server.data.problems import problem
from gds.server.data.route import DataRoute, attachment, is_file_address, segments
from gds.server.data.rows import CUT_MARKS, refuse_ranges
from gds.server.data.selections import refuse_others
from gds.server.routes import Request, Response

# A file that is replaced between our look at it and its reading is looked at again.
_ATTEMPTS = 3
# What a browser shows without running anything. It saves the rest, and the edge's sandbox holds for both.
_SHOWN = re.compile(r"text/plain|application/json|image/(png|jpeg|gif|webp|avif)")
_RANGE = re.compile(r"bytes=\s*([0-9]{0,30})-([0-9]{0,30})", re.IGNORECASE)
_LISTING_FORMATS = ("csv", "jsonl", "arrow", "parquet", "xlsx")
# In the edge's sandbox, the page's links would count as another site's, and could save no file.
_LISTING_HEADERS = [
    ("Content-Security-Policy", "default-src 'none'; base-uri 'none'; frame-ancestors 'none'"),
    ("Referrer-Policy", "same-origin"),
]


class FileRoute(DataRoute):
    """The route that reads a resource of files or XML documents."""

    methods = ("GET", "HEAD")

    def matches(self, request: Request) -> bool:
        return request.method in self.methods and is_file_address(self.container, request)

    def respond(self, request: Request, caller: Caller) -> Response:
        resource, *names = segments(request)
        return answer_file(request, FileAccess(self.access_to(request, resource)), path_of(names))


def answer_file(request: Request, files: FileAccess, path: FilePath) -> Response:
    """The response to a GET or HEAD. Its links are relative, so the request's address may have any prefix."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return _answer(request, files, path)
        except GdsError as error:
            if error.subcode != Subcode.CHANGED:
                raise
    return _answer(request, files, path)


def _answer(request: Request, files: FileAccess, path: FilePath) -> Response:
    if not (entry := files.stat(path).get(path)):
        raise absent(path)
    if entry.is_folder and "format" in request.query:
        return _listed_rows(request, files, path)
    # Others do no harm, such as those that a mail program adds to a link.
    if ignored := sorted({"sql", "request", "format", "recursive"} & request.query.keys()):
        raise BadMessage(
            f"This address takes no field '{ignored[0]}'.",
            hint='For a file\'s rows, use /data/RESOURCE.FORMAT?sql=select * from "PATH". '
            "For a directory's, use ?format=csv&recursive=true.",
        )
    if entry.is_folder:
        return _listing(request, files, path)
    headers = [("ETag", etag)] if (etag := etag_of(entry)) else []
    if entry.modified is not None:
        headers.append(("Last-Modified", formatdate(entry.modified, usegmt=True)))
    media_type = media_type_of(name := (*files.root, *path)[-1])
    disposition = attachment(name, "inline" if _SHOWN.fullmatch(media_type) else "attachment")
    media_type += "; charset=utf-8" * media_type.startswith("text/")
    if (failed := failed_condition(request, entry)) in ("If-None-Match", "If-Modified-Since"):
        return Response(b"", 304, media_type, headers)
    if failed:
        return problem(PreconditionFailed(f"The file has changed, so {failed} does not hold."), 412)

    size, part = entry.size or 0, _range_of(request, entry)
    if part is not None and not part:
        refusal = problem(BadMessage(f"The range starts past the end of the file, which has {size} bytes."), 416)
        return replace(refusal, headers=[("Content-Range", f"bytes */{size}")])
    if part:
        headers.append(("Content-Range", f"bytes {part[0]}-{part[-1]}/{size}"))
    status, part = (206, part) if part else (200, range(size))
    headers += [("Accept-Ranges", "bytes"), ("Content-Length", str(len(part))), disposition]
    if request.method == "HEAD":
        return Response(b"", status, media_type, headers)
    document = Document()
    document.read_file(files.in_resource(path), offset=part.start, length=len(part), if_match=entry.tag)
    if len(part) <= MEGABYTE:
        return Response(files.access.fetch(document), status, media_type, headers)
    return Response(_begun(files.access.stream(document), media_type), status, headers=headers)


def _range_of(request: Request, entry: FileInfo) -> range | None:
    """None for the whole file, which HTTP allows in place of several ranges. It is empty if it is past the end."""
    found, size = _RANGE.fullmatch(request.headers.get("Range", "")), entry.size or 0
    if not (found and any(found.groups()) and request.method == "GET"):
        return None
    # A date proves nothing: two versions can be of the same second, and a writer can choose a file's time.
    if request.headers.get("If-Range") not in (None, etag_of(entry)):
        return None
    first, last = found.groups()
    if not first:
        return range(max(0, size - int(last)), size) if size else None
    if last and int(last) < int(first):
        return None
    return range(int(first), min(size, int(last or size) + 1))


def _begun(reply: StreamedReply, media_type: str) -> StreamedReply:
    """The reply, once its file has been opened. Its last chunk waits until the request has succeeded.

    A client that has as many bytes as Content-Length promised would not notice a failure after them.
    """

    def chunks(held: bytes) -> Iterator[bytes]:
        for chunk in reply.chunks:
            yield held
            held = chunk
        yield held

    return replace(reply, chunks=chunks(next(reply.chunks, b"")), media_type=media_type, pending=None)


def _listed_rows(request: Request, files: FileAccess, folder: FilePath) -> Response:
    refuse_others(request.query, ("format", "recursive"))
    refuse_ranges(request)
    if (format := request.query["format"]) not in _LISTING_FORMATS:
        raise BadMessage(f"A listing has no format '{format}'.", hint=f"Choose from: {', '.join(_LISTING_FORMATS)}.")
    if (recursive := request.query.get("recursive", "false").lower()) not in ("true", "false"):
        raise BadMessage("The field 'recursive' is true or false.")
    document = Document()
    document.list_directory(files.in_resource(folder), recursive=recursive == "true", format=cast(RowFormat, format))
    if request.method == "HEAD":
        return Response(iter(()), media_type=files.access.check(document).media_type)
    return Response(files.access.stream(document), cut_mark=CUT_MARKS.get(format))


def _listing(request: Request, files: FileAccess, folder: FilePath) -> Response:
    if name := segments(request)[-1]:
        return Response(b"", 302, headers=[("Location", f"./{quote(name, safe='')}/")])
    page = _page(files, folder) if request.method == "GET" else iter(())
    return Response(page, media_type="text/html; charset=utf-8", headers=_LISTING_HEADERS)


def _page(files: FileAccess, folder: FilePath) -> Iterator[bytes]:
    """Plain links, which `wget -r` and fsspec can follow too."""
    title = _shown(format_path((*(files.root[-1:] or [files.access.name]), *folder, "")))
    yield (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">\n'
        f'<title>{title}</title><h1>{title}</h1>\n<table cellpadding="4">\n'
        '<tr><th align="left">Name<th align="right">Bytes<th align="left">Modified (UTC)\n'
        + '<tr><td><a href="../">../</a>\n'
        * bool(folder)
    ).encode()
    for entry in files.list(folder):
        name, size = entry.path[-1] + "/" * entry.is_folder, "" if entry.size is None else f"{entry.size:,}"
        modified = "" if entry.modified is None else f"{datetime.fromtimestamp(entry.modified, UTC):%Y-%m-%d %H:%M}"
        yield f'<tr><td><a href="{quote(name)}">{_shown(name)}</a><td align="right">{size}<td>{modified}\n'.encode()
    yield b"</table></html>\n"


def _shown(name: str) -> str:
    return html.escape(markup.visible(name))
