"""The OpenAPI document of the addresses under `/data/`."""

import json
from collections.abc import Iterable
from importlib import metadata
from typing import Any

from gds import errors
from gds.server.data import problems
from gds.server.data.rows import FORM, MEDIA_TYPES
from gds.server.data.selections import TYPES
from gds.server.routes import Request, Response, Route
from gds.soap.data_addresses import AS_TEXT, DATA, FORMATS, OPEN_API

Json = dict[str, Any]

_TEXT = {"type": "string"}
_PROBLEM = {"$ref": "#/components/responses/problem"}
_AS_TEXT = "Columns that a typed format is to give as the database's text: names or positions, or `true` for all."
_QUERY_FIELDS: Json = {
    "sql": {**_TEXT, "description": "One query, with a `?` for each parameter. Give this or `request`."},
    "param": {
        "type": "array",
        "items": _TEXT,
        "description": "A value for each `?`, in order. To give one a type, call its field `param:TYPE`, where TYPE is "
        f"one of: {', '.join(TYPES)}. Binary is in hex.",
    },
    "request": {**_TEXT, "description": "The name of a request that the owner has published."},
    AS_TEXT: {**_TEXT, "description": _AS_TEXT},
}
_ABOUT = """\
Read a site's queries, tables and files with no session.

A reply that fails after it has begun is cut off: the connection drops before its end. Check your client's error.
A browser may not use these addresses on behalf of another site's page.

`gds share` makes a link that gives the same replies for one query, table, file or folder, and needs no token."""


class OpenApiRoute(Route):
    """The route of the document. It is the same for everyone, and names no resource."""

    path = OPEN_API
    methods = ("GET", "HEAD")
    identifies_caller = False

    def answer(self, request: Request) -> Response:
        text = json.dumps(describe(self.container.public_url), indent=1)
        return Response(f"{text}\n".encode(), media_type="application/json")


def describe(site: str) -> Json:
    return {
        "openapi": "3.1.0",
        "info": {"title": "Plain addresses", "version": metadata.version("grid-data-service"), "description": _ABOUT},
        "servers": [{"url": site}],
        "security": [{"bearer": []}, {"basic": []}, {}],
        "paths": {
            f"{DATA}/{{resource}}.{{format}}": _queries(),
            f"{DATA}/{{resource}}/{{table}}.{{format}}": _table("readTable"),
            f"{DATA}/{{resource}}/{{schema}}/{{table}}.{{format}}": _table(
                "readTableOfSchema", _in_path("schema", "The table's schema or, in a federation, its source.")
            ),
            f"{DATA}/{{resource}}/{{path}}": _files(),
        },
        "components": {
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer", "description": "A token from the site's owner."},
                "basic": {"type": "http", "scheme": "basic", "description": "Any name, and the token as password."},
            },
            "responses": {"problem": _problem()},
        },
    }


def _queries() -> Json:
    values = {"type": "object", "additionalProperties": _TEXT}
    fields = [_parameter("query", name, schema["description"], schema) for name, schema in _QUERY_FIELDS.items()]
    fields.append(_parameter("query", "values", "The published request's parameters, each by its name.", values))
    form = {"content": {FORM: {"schema": values | {"properties": _QUERY_FIELDS}}}}
    suffix = "The format of the rows. A published request whose result is not rows takes `bin` or `xml`."
    summary, rows = "Run a query or a published request", _rows(MEDIA_TYPES)
    return {
        "parameters": [_resource(), _in_path("format", suffix, MEDIA_TYPES)],
        "get": _operation("query", summary, rows, parameters=fields),
        "head": _operation("checkQuery", "Check the request without running it", _without_body(), parameters=fields),
        "post": _operation("postQuery", f"{summary}, from a form", rows, requestBody=form),
    }


def _table(name: str, *more: Json) -> Json:
    table, suffix = _in_path("table", "Its exact name."), _in_path("format", "The format of the rows.", FORMATS)
    return {
        "parameters": [_resource(), *more, table, suffix, _parameter("query", AS_TEXT, _AS_TEXT)],
        "get": _operation(name, "Read a table of a database or a federation", _rows(FORMATS)),
        "head": _operation(name.replace("read", "check"), "Check that the table may be read", _without_body()),
    }


def _files() -> Json:
    content: Json = {"content": {"*/*": {}}}
    versions = {name: {"schema": _TEXT} for name in ("ETag", "Last-Modified")}
    if_match = _parameter("header", "If-Match", "Fail with 412 unless the file still has this ETag.")
    reading = [
        _parameter("header", "Range", "One range of bytes, such as `bytes=1000-`."),
        _parameter("header", "If-Range", "Give the whole file, and not the range, unless it still has this ETag."),
        _parameter("header", "If-None-Match", "Answer 304 if the file still has this ETag."),
        if_match,
        _parameter("query", "format", "For a directory: list it as rows in this format, and not as a web page."),
        _parameter("query", "recursive", "With `format`: also list what is below.", {"type": "boolean"}),
    ]
    read = {
        "200": {"description": "The file as it is stored, or a directory's listing.", "headers": versions, **content},
        "206": {"description": "The range.", "headers": {**versions, "Content-Range": {"schema": _TEXT}}, **content},
        "304": {"description": "The file has not changed."},
    }
    upload = {"content": {"application/octet-stream": {"schema": {**_TEXT, "format": "binary"}}}}
    writing = [if_match, _parameter("header", "If-None-Match", "`*` fails with 412 if the file exists.")]
    written = {"201": {"description": "The file is new."}, "204": {"description": "The file was replaced."}}
    return {
        "description": "A file of a folder, or a document of an XML collection. If the site has the extra `webdav`, "
        "these addresses also take PUT, DELETE and the other methods of WebDAV (RFC 4918).",
        "parameters": [
            _resource(),
            _in_path("path", "The file's path. The slashes between its names are not encoded."),
        ],
        "get": _operation("readFile", "Read a file, or list a directory", read, parameters=reading),
        "head": _operation("checkFile", "Get a file's size and ETag", _without_body(), parameters=[if_match]),
        "put": _operation(
            "writeFile", "Store a file, whole or not at all", written, parameters=writing, requestBody=upload
        ),
        "delete": _operation(
            "removeFile", "Remove a file, or a directory with all in it", {"204": {"description": "It is gone."}}
        ),
    }


def _problem() -> Json:
    codes = sorted(error.code for error in errors.family() if error not in (errors.GdsError, errors.CallerError))
    members = {
        "title": {**_TEXT, "description": "The name of the status."},
        "status": {"type": "integer"},
        "detail": {**_TEXT, "description": "What was wrong, for people."},
        "code": {**_TEXT, "description": "The fault's stable code, for programs.", "examples": codes},
        "subcode": {**_TEXT, "description": "A case of the code that a program may handle specially."},
        "hint": {**_TEXT, "description": "What to do about it."},
    }
    schema = {"type": "object", "properties": members, "required": ["title", "status", "detail", "code"]}
    return {
        "description": "The request has failed, and the problem document (RFC 9457) says why.",
        "headers": {
            "Retry-After": {"description": "With 429 and 503: the seconds to wait.", "schema": {"type": "integer"}},
            "WWW-Authenticate": {"description": "With 401.", "schema": _TEXT},
        },
        "content": {problems.MEDIA_TYPE: {"schema": schema}},
    }


def _operation(name: str, summary: str, responses: Json, **more: object) -> Json:
    return {"operationId": name, "summary": summary, **more, "responses": {**responses, "default": _PROBLEM}}


def _rows(suffixes: Iterable[str]) -> Json:
    content: Json = {MEDIA_TYPES[suffix].partition(";")[0]: {} for suffix in suffixes}
    content["application/json"] = {"schema": {"type": "array", "items": {"type": "object"}}}
    return {"200": {"description": "All the rows.", "content": content}}


def _without_body() -> Json:
    return {"200": {"description": "The headers that GET would give."}}


def _resource() -> Json:
    return _in_path("resource", "The name under which the site publishes the database, federation or folder.")


def _in_path(name: str, description: str, choices: Iterable[str] | None = None) -> Json:
    schema = {**_TEXT, "enum": list(choices)} if choices else _TEXT
    return _parameter("path", name, description, schema) | {"required": True}


def _parameter(place: str, name: str, description: str, schema: Json = _TEXT) -> Json:
    return {"name": name, "in": place, "description": description, "schema": schema}
