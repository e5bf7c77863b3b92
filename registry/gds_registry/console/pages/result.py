"""A kept result: its progress, a page of its rows, one row in full, and its files."""

from typing import cast

from gds.builder import suffixes
from gds.core import plugins
from gds.errors import BadMessage, NotFound, nearest
from gds.rows.formats.arrow import ARROW
from gds.rows.formats.base import Format
from gds.rows.lossless import decode_lossless
from gds.server.pages import Attachment, Page
from gds.services.results.service import KeptResult
from gds.services.results.settings import ResultLimits
from gds.services.session import blocks
from gds.soap import faults, lifetime
from gds.soap.downloads import Download
from gds_registry.console import cells, recent, running
from gds_registry.console.cells import Grid
from gds_registry.console.drafts import SqlDraft
from gds_registry.console.history import SavedQuery
from gds_registry.console.pages import sessions
from gds_registry.console.request import ConsoleRequest
from gds_registry.console.snippets import Snippets

_ROWS = 100


def show(request: ConsoleRequest) -> Page | Attachment:
    if "download" in request.query:
        return _download(request)
    data = request.service().values("requestStatus", "rowsSoFar", "lastFault", "terminationTime")
    status, count = data["requestStatus"].text, int(data["rowsSoFar"].text or 0)
    if "row" in request.query:
        return _row(request, request.number("row"), count)
    query = _saved(request)
    last = max(-(-count // _ROWS), 1)
    number, grid = min(request.number("page"), last), None
    if status == "PROCESSING":
        grid = query.first = query.first or _first_rows(request)
    else:
        query.first = None
        grid = _rows(request, (number - 1) * _ROWS, _ROWS, cells.SHORT) if status == "COMPLETED" else None
    factory, draft = request.handle(request.factory), query.draft
    return request.page(
        "result",
        draft=draft,
        target=request.path,
        status=status,
        count=count,
        grid=grid,
        number=number,
        last=last,
        offset=(number - 1) * _ROWS if status == "COMPLETED" else 0,
        error=faults.from_xml(data["lastFault"][0]) if "lastFault" in data else None,
        ends=lifetime.time_in(data["terminationTime"], "after"),
        formats=list(_formats()),
        equivalents=Snippets.of(factory, draft.sql, draft.parameters)
        if isinstance(draft, SqlDraft) and draft.sql
        else None,
    )


def act(request: ConsoleRequest) -> Page:
    return request.dispatch(
        **running.actions(),
        stop=_stop,
        renew=lambda _: sessions.renew(request, ResultLimits.of(request.container.limits).kept_seconds),
        destroy=sessions.destroy,
    )


def _saved(request: ConsoleRequest) -> SavedQuery:
    return request.history.of(request.path, SavedQuery) or SavedQuery(request.caller.name, SqlDraft())


def _stop(request: ConsoleRequest) -> Page:
    draft = _saved(request).draft
    recent.discard(request, request.path)
    return request.editor(draft, notice="The query was stopped, and nothing of it is kept.")


def _row(request: ConsoleRequest, number: int, count: int) -> Page:
    if not (grid := _rows(request, number - 1, 1, cells.LONG)).rows:
        raise NotFound(f"The result has no row {number}, but only {count}.")
    return request.page("row", grid=grid, number=number, count=count, page=(number - 1) // _ROWS + 1)


def _rows(request: ConsoleRequest, offset: int, count: int, width: int) -> Grid:
    operation = blocks.get_rows(offset, count, ARROW.element, lossless=True)
    stream = request.calls.call_streaming(request.handle(), operation)
    try:
        return Grid.of(decode_lossless(blocks.content_of(stream.chunks)), count, width)
    except BaseException:
        stream.abandon()
        raise


def _first_rows(request: ConsoleRequest) -> Grid | None:
    stream = cast(KeptResult, request.calls.admitted(request.handle(), "getRows")).first_rows(_ROWS, request.caller)
    return Grid.of(decode_lossless(stream.chunks), _ROWS) if stream else None


def _formats() -> dict[str, Format]:
    found = {name: plugins.load("formats", name) for name in plugins.names("formats")}
    usual = {"csv": 0, "xlsx": 1}
    return {name: found[name] for name in sorted(found, key=lambda name: usual.get(name, 2)) if found[name].encode}


def _download(request: ConsoleRequest) -> Attachment:
    if (name := request.query["download"]) not in (formats := _formats()):
        raise BadMessage(f"There is no format '{name}'.", hint=nearest(name, formats))
    download = Download(formats[name].element, "true" if "as_text" in request.query else "false")
    stream = request.calls.download(request.handle(), download.name)
    return Attachment(stream, request.resource + suffixes.for_format(name), request.failure)
