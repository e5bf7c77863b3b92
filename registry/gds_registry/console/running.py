"""Starts what an editor asks for: a query, whose rows are kept, or a perform document, in a session."""

import time
from dataclasses import replace
from functools import partial
from typing import TypeVar

from gds import markup
from gds.builder import templates
from gds.builder.document import Document
from gds.builder.values import Untyped
from gds.errors import BadMessage, GdsError, SessionBusy
from gds.markup import GDS
from gds.server.pages import Answer, Attachment, Page
from gds.services.results.creation import only_gives_rows
from gds_registry.console import published, recent
from gds_registry.console.drafts import DocumentDraft, Draft, RequestDraft, SqlDraft
from gds_registry.console.history import SavedQuery, SavedRun
from gds_registry.console.outputs import OutputReader
from gds_registry.console.request import ConsoleRequest, Handler
from gds_registry.console.snippets import as_document

_KEPT_SECONDS = 1800
# Most requests are over by then, and their page need not be shown twice.
_WAIT_SECONDS = 1

Typed = TypeVar("Typed", bound=Draft)


def actions() -> dict[str, Handler]:
    """Those that need nothing of the result or session on whose page their form is. They take its place."""
    return {"query": _query, "update": _update, "edit": _edit, "execute": _execute, "download": _download}


def perform(request: ConsoleRequest, session: str | None = None) -> Page:
    """In a new session, unless one is given."""
    draft = _typed(request, DocumentDraft)
    return _perform(request, draft, draft.text, session)


def _query(request: ConsoleRequest) -> Page:
    if not (draft := _typed(request, SqlDraft)).sql.strip():
        return request.editor(draft, BadMessage("There is no query to run."))
    rows = (document := Document()).sql_query_statement(draft.sql, list(map(Untyped, draft.parameters)), format="arrow")
    document.deliver_to_resource(rows, keep_seconds=min(_KEPT_SECONDS, request.container.limits.longest_kept_seconds))
    return _keep(request, draft, document)


def _update(request: ConsoleRequest) -> Page:
    draft = _typed(request, SqlDraft)
    (document := Document()).sql_update_statement(draft.sql, list(map(Untyped, draft.parameters)))
    return _perform(request, draft, str(document))


def _edit(request: ConsoleRequest) -> Page:
    draft = _typed(request, SqlDraft)
    return request.editor(DocumentDraft(as_document(draft.sql, draft.parameters)))


def _execute(request: ConsoleRequest) -> Page:
    typed = _typed(request, RequestDraft)
    empty = published.form_of(request, typed.name)
    draft = replace(empty, values={**empty.values, **typed.values})
    (document := Document()).execute(draft.name, draft.given)
    try:
        plan = published.plan_of(request, document)
    except GdsError as error:
        return request.editor(draft, error)
    if not only_gives_rows(plan):
        return _perform(
            request, replace(draft, has_one_result=plan.only_answers and len(plan.results) == 1), str(document)
        )
    # No keepSeconds can be added to the owner's request, so the time that it may take is counted in.
    return _keep(request, draft, document, request.container.limits.query_seconds + _KEPT_SECONDS)


def _download(request: ConsoleRequest) -> Answer:
    """Run a published request again, for a result that is too large to hold."""
    draft = _typed(request, RequestDraft)
    (document := Document()).execute(draft.name, draft.given)
    if not published.plan_of(request, document).only_answers:
        raise BadMessage("The request does more than give a result, so it is not run again for a download.")
    return Attachment(request.access.stream(document), draft.name, request.failure)


def _typed(request: ConsoleRequest, kind: type[Typed]) -> Typed:
    if not isinstance(request.draft, kind):
        raise BadMessage("The form has nothing to run.")
    return request.draft


def _keep(request: ConsoleRequest, draft: Draft, document: Document, seconds: float | None = None) -> Page:
    replaced = recent.make_way(request)
    try:
        path = request.create(markup.parse(bytes(document)), seconds=seconds)
    except GdsError as error:
        return request.editor(draft, error)
    request.history.put(path, SavedQuery(request.caller.name, draft))
    recent.add(request, path, replaced)
    deadline = time.monotonic() + _WAIT_SECONDS
    while request.service(path).service_data("requestStatus")[0].text == "PROCESSING" and time.monotonic() < deadline:
        time.sleep(0.02)
    return request.redirect(request.link(path))


def _perform(request: ConsoleRequest, draft: Draft, document: str, session: str | None = None) -> Page:
    path, replaced = session, None if session else recent.make_way(request)
    try:
        # On one line with its start, so that a fault's line is the editor's.
        message = templates.as_written(document).join([f'<g:perform xmlns:g="{GDS}">'.encode(), b"</g:perform>"])
        call = markup.parse(message, depth=request.container.limits.xml_depth)
    except GdsError as error:
        return request.editor(draft, error, session)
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
            request.history.put(session, SavedRun(request.caller.name, draft, nothing))
        return request.editor(draft, error, session)
    outputs, download = OutputReader(), partial(request.calls.download, request.handle(path))
    request.container.threads.start(partial(outputs.collect, answer, download), "console")
    if not session:
        recent.add(request, path, replaced)
    request.history.put(path, SavedRun(request.caller.name, draft, outputs))
    outputs.done.wait(_WAIT_SECONDS)
    return request.redirect(request.link(path))
