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
from gds_registry.console.history import PerformNote, QueryNote
from gds_registry.console.outputs import OutputReader
from gds_registry.console.request import ConsoleRequest

_KEPT_SECONDS = 1800
# Most requests are over by then, and their page need not be shown twice.
_BRIEF_SECONDS = 1


def query_in(visit: ConsoleRequest) -> QueryNote:
    """The parameters are one a line."""
    given = visit.form.get("parameters", "")
    return QueryNote(visit.form.get("sql", ""), given.removesuffix("\n").split("\n") if given else [])


def query(visit: ConsoleRequest) -> Page:
    """From the page of an earlier query's result, it takes that one's place."""
    asked, replaced = query_in(visit), visit.path if visit.path in recent.paths(visit) else None
    rows = (document := Document()).sql_query_statement(asked.sql, list(map(Untyped, asked.parameters)), format="arrow")
    document.deliver_to_resource(rows, keep_seconds=min(_KEPT_SECONDS, visit.container.limits.longest_kept_seconds))
    if replaced:
        recent.retire(visit, replaced)
    try:
        if not asked.sql.strip():
            raise BadMessage("There is no query to run.")
        path = visit.create(markup.parse(bytes(document)))
    except GdsError as error:
        return visit.page("query", refusal=error, query=asked)
    visit.notes.put(path, asked)
    recent.add(visit, path, replaced)
    deadline = time.monotonic() + _BRIEF_SECONDS
    while visit.service(path).service_data("requestStatus")[0].text == "PROCESSING" and time.monotonic() < deadline:
        time.sleep(0.02)
    return visit.redirect(visit.link(path))


def update(visit: ConsoleRequest) -> Page:
    asked = query_in(visit)
    (document := Document()).sql_update_statement(asked.sql, list(map(Untyped, asked.parameters)))
    return perform(visit, str(document))


def perform(visit: ConsoleRequest, document: str | None = None, session: str | None = None) -> Page:
    """In a new session, unless one is given."""
    text, path = visit.form.get("document", "") if document is None else document, session
    try:
        # On one line with its start, so that a fault's line is the editor's.
        message = templates.as_written(text).join([f'<g:perform xmlns:g="{GDS}">'.encode(), b"</g:perform>"])
        request = markup.parse(message, depth=visit.container.limits.xml_depth)
    except GdsError as error:
        return visit.page("perform", refusal=error, document=text, target=session or visit.factory)
    try:
        path = path or visit.create()
        visit.renew(visit.container.limits.session_seconds, path)
        answer = visit.calls.call_streaming(visit.handle(path), request)
    except GdsError as error:
        if path and not session:
            recent.discard(visit, path)
        elif session and not isinstance(error, SessionBusy):
            # The session's fault is now about this document.
            (nothing := OutputReader()).over.set()
            visit.notes.put(session, PerformNote(text, nothing))
        return visit.page("perform", refusal=error, document=text, target=session or visit.factory)
    collect = partial((outputs := OutputReader()).collect, answer, partial(visit.calls.download, visit.handle(path)))
    visit.container.threads.start(collect, "console")
    if not session:
        recent.add(visit, path)
    visit.notes.put(path, PerformNote(text, outputs))
    outputs.over.wait(_BRIEF_SECONDS)
    return visit.redirect(visit.link(path))
