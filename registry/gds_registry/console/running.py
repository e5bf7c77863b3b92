"""Starts what a form asks for: a query, whose rows are kept, or a perform document, in a session."""

import time
from functools import partial

from gds import markup
from gds.builder import templates
from gds.builder.document import Document
from gds.builder.values import Untyped
from gds.errors import BadMessage, GdsError, SessionBusy
from gds.markup import GDS
from gds.server.pages import Page
from gds_registry.console import recent
from gds_registry.console.history import SavedQuery, SavedRun
from gds_registry.console.outputs import OutputReader
from gds_registry.console.request import ConsoleRequest

_KEPT_SECONDS = 1800
# Most requests are over by then, and their page need not be shown twice.
_WAIT_SECONDS = 1


def query_in(request: ConsoleRequest) -> SavedQuery:
    """The parameters are one a line."""
    given = request.form.get("parameters", "")
    return SavedQuery(request.form.get("sql", ""), given.removesuffix("\n").split("\n") if given else [])


def query(request: ConsoleRequest) -> Page:
    """From the page of an earlier query's result, it takes that one's place."""
    asked, replaced = query_in(request), request.path if request.path in recent.paths(request) else None
    rows = (document := Document()).sql_query_statement(asked.sql, list(map(Untyped, asked.parameters)), format="arrow")
    document.deliver_to_resource(rows, keep_seconds=min(_KEPT_SECONDS, request.container.limits.longest_kept_seconds))
    if replaced:
        recent.discard_if_idle(request, replaced)
    try:
        if not asked.sql.strip():
            raise BadMessage("There is no query to run.")
        path = request.create(markup.parse(bytes(document)))
    except GdsError as error:
        return request.page("query", refusal=error, query=asked)
    request.history.put(path, asked)
    recent.add(request, path, replaced)
    deadline = time.monotonic() + _WAIT_SECONDS
    while request.service(path).service_data("requestStatus")[0].text == "PROCESSING" and time.monotonic() < deadline:
        time.sleep(0.02)
    return request.redirect(request.link(path))


def update(request: ConsoleRequest) -> Page:
    asked = query_in(request)
    (document := Document()).sql_update_statement(asked.sql, list(map(Untyped, asked.parameters)))
    return perform(request, str(document))


def perform(request: ConsoleRequest, document: str | None = None, session: str | None = None) -> Page:
    """In a new session, unless one is given."""
    text, path = request.form.get("document", "") if document is None else document, session
    try:
        # On one line with its start, so that a fault's line is the editor's.
        message = templates.as_written(text).join([f'<g:perform xmlns:g="{GDS}">'.encode(), b"</g:perform>"])
        call = markup.parse(message, depth=request.container.limits.xml_depth)
    except GdsError as error:
        return request.page("perform", refusal=error, document=text, target=session or request.factory)
    try:
        path = path or request.create()
        request.renew(request.container.limits.session_seconds, path)
        answer = request.calls.call_streaming(request.handle(path), call)
    except GdsError as error:
        if path and not session:
            recent.discard(request, path)
        elif session and not isinstance(error, SessionBusy):
            # The session's fault is now about this document.
            (nothing := OutputReader()).done.set()
            request.history.put(session, SavedRun(text, nothing))
        return request.page("perform", refusal=error, document=text, target=session or request.factory)
    outputs, download = OutputReader(), partial(request.calls.download, request.handle(path))
    request.container.threads.start(partial(outputs.collect, answer, download), "console")
    if not session:
        recent.add(request, path)
    request.history.put(path, SavedRun(text, outputs))
    outputs.done.wait(_WAIT_SECONDS)
    return request.redirect(request.link(path))
