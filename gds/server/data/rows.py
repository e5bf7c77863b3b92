"""The route of queries, tables and published requests. It only reads."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from gds.builder.suffixes import WRITTEN
from gds.container.access.caller import Caller
from gds.core.threads import Steps
from gds.errors import BadMessage, GdsError, NotFound, NotPermitted, nearest
from gds.perform.activity import Output
from gds.perform.plan import Plan
from gds.rows.formats.arrow import ARROW
from gds.rows.formats.base import Format, WriteOptions
from gds.rows.formats.csv import CSV
from gds.rows.formats.jsonl import JSON_ARRAY, JSON_LINES
from gds.rows.formats.parquet import PARQUET
from gds.rows.formats.webrowset import WEB_ROW_SET
from gds.rows.formats.xlsx import XLSX
from gds.server.data import selections
from gds.server.data.problems import problem
from gds.server.data.route import DataRoute, attachment, is_query_address, resource_in, segments
from gds.server.data.selections import Selection, WholeTable
from gds.server.data.tables import some_tables
from gds.server.routes import Request, Response
from gds.services.session.sessionless import ResourceAccess, only_output
from gds.soap.data_addresses import AS_TEXT, BYTES, DATA

_FORMATS: Mapping[str, Format] = {
    "csv": CSV,
    "json": JSON_ARRAY,
    "jsonl": JSON_LINES,
    "arrow": ARROW,
    "parquet": PARQUET,
    "xlsx": XLSX,
    "xml": WEB_ROW_SET,
}
MEDIA_TYPES = {**{suffix: known.media_type for suffix, known in _FORMATS.items()}, BYTES: "application/octet-stream"}
_SHOWN_IN_A_BROWSER = ("json", "xml")
FORM = "application/x-www-form-urlencoded"
_FROM_THE_START = re.compile(r"bytes=\s*0+-[0-9]*", re.IGNORECASE)


class RowsRoute(DataRoute):
    """The route of every address under `/data/` that is not a file's.

    It takes all methods but PUT, so that a hidden folder and an absent one are refused alike.
    """

    # Shorter than the path of the files' routes, which are therefore asked first.
    path = DATA

    def matches(self, request: Request) -> bool:
        return request.path.startswith(f"{DATA}/") or request.path == DATA

    def respond(self, request: Request, caller: Caller) -> Steps[Response]:
        if request.path in (DATA, f"{DATA}/"):
            raise NotFound(
                "The address names no resource.",
                hint=f"Write {DATA}/RESOURCE.csv?sql=SQL, {DATA}/RESOURCE/TABLE.csv or {DATA}/RESOURCE/PATH.",
            )
        access, is_query = self.access_to(request, resource_in(request)), is_query_address(request)
        if request.method not in _methods_of(request):
            return refuse_method(request)
        refuse_ranges(request)
        fields = selections.decode_fields(request.http.scope["query_string"])
        if request.method == "POST" and request.body:
            if request.headers.get("Content-Type", "").partition(";")[0].strip().lower() != FORM:
                return problem(BadMessage(f"The body must be {FORM}.", hint="curl sends that with -d."), 415)
            fields += selections.decode_fields(request.body)
        *parents, last = segments(request)
        name, dot, suffix = last.rpartition(".")
        if not (dot and name):
            hint = f"Write {DATA}/{access.name}.csv?sql=SQL for a query, or {DATA}/{access.name}/TABLE.csv."
            if not is_query and request.path.rstrip("/") == f"{DATA}/{access.name}":
                raise NotFound("The address names no table.", hint=f"{hint} {some_tables(access.scope)}")
            raise NotFound("The address names no format.", hint=hint)
        if is_query:
            selection: Selection = selections.selection_in(fields)
        else:
            selections.refuse_others((name for name, _ in fields), [AS_TEXT])
            selection = WholeTable([*parents[1:], name])
        as_text = selections.only_value(fields, AS_TEXT)
        yield
        return (yield from rows_response(access, selection, suffix, as_text, is_head=request.method == "HEAD"))


def _methods_of(request: Request) -> tuple[str, ...]:
    return ("GET", "HEAD", "POST") if is_query_address(request) else ("GET", "HEAD")


def refuse_method(request: Request) -> Response:
    """An office program asks for OPTIONS first, and takes this to mean that GET will do."""
    refusal = problem(BadMessage(f"This address only reads, and takes no {request.method}."), 405)
    return replace(refusal, headers=[("Allow", ", ".join(_methods_of(request)))])


def refuse_ranges(request: Request) -> None:
    """HTTP lets a server ignore Range, but wget would then join the end of these rows to the start of earlier ones.

    Status 416 would tell it that it has them all.
    """
    wanted = request.headers.get("Range")
    if wanted and not (_FROM_THE_START.fullmatch(wanted) or "If-Range" in request.headers):
        raise BadMessage(
            "Rows cannot be read in ranges, or resumed, because each request reads them anew.",
            hint="Download them whole. For Polars, use pl.read_parquet(urllib.request.urlopen(address).read()).",
        )


def rows_response(
    access: ResourceAccess, selection: Selection, suffix: str, as_text: str | None = None, *, is_head: bool = False
) -> Steps[Response]:
    """The rows in the format of that suffix. For HEAD, the request is checked but not run."""
    if not (media_type := MEDIA_TYPES.get(suffix)):
        raise NotFound(f"There is no format '{suffix}'.", hint=f"Choose from: {', '.join(_FORMATS)}.")
    # A JSON array is made of the lines of JSON Lines.
    document, choose = selection.document(access, WRITTEN.get(f".{suffix}", "jsonl")), partial(_output, suffix, as_text)
    disposition = "inline" if suffix in _SHOWN_IN_A_BROWSER else "attachment"
    headers = [attachment(f"{selection.title(access)}.{suffix}", disposition), ("Accept-Ranges", "none")]
    if is_head:
        access.check(document, choose)
        # In the place of a length, which would be taken for that of the rows.
        return Response(b"", media_type=media_type, headers=[*headers, ("Transfer-Encoding", "chunked")])
    reply = yield from access.stream_in_steps(document, choose)
    if reply.media_type != media_type:
        reply = replace(reply, media_type=media_type)
    return Response(reply, headers=headers, cut_mark=CUT_MARKS.get(suffix))


def _output(suffix: str, as_text: str | None, plan: Plan) -> Output:
    for activity in plan.activities:
        if activity.writes or activity.destination or activity.in_background or activity.transfers:
            raise NotPermitted(
                f"An address only reads, and this request has the activity {activity.element}.",
                hint="Execute the request in a session, as `gds perform` does.",
            )
    output = only_output(plan)
    if output.format and suffix in _FORMATS:
        options = WriteOptions(as_text or output.options.as_text)
        return Output(output.name, output.line, format=_FORMATS[suffix], options=options)
    if output.format:
        raise NotFound(f"The result is rows, which have no format '{suffix}'.", hint=nearest(suffix, _FORMATS))
    if suffix not in (BYTES, "xml"):
        raise NotFound(
            f"The request's result is not rows, and so has no format '{suffix}'.",
            hint=f"Get it as it is, with the suffix .{BYTES}, or with .xml if it is XML.",
        )
    return output


def _cause(error: GdsError) -> str:
    return json.dumps(f"The result is cut off here. {error.code}: {error.message[:500]}")[1:-1].replace('\\"', "'")


# These formats look whole wherever they stop between rows, as a file or a pipe would have them. So a cut reply ends in
# something that their readers refuse: an open quote with a byte that is not UTF-8, or a message without its end.
CUT_MARKS: Mapping[str, Callable[[GdsError], bytes]] = {
    "csv": lambda error: b'"%b \xff\n' % _cause(error).encode(),
    "jsonl": lambda error: b'{"%b\n' % _cause(error).encode(),
    "arrow": lambda error: b"\xff\xff\xff\xff\x00\x00\x01\x00%b\n" % _cause(error).encode(),
}
