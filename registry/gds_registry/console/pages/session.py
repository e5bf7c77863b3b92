"""A session: its latest request drawn as a pipeline, that request's results, and the editor for the next."""

import re
from collections.abc import Iterator

from gds import markup
from gds.builder import templates
from gds.container.ogsi.service import StreamedReply
from gds.errors import NotFound
from gds.markup import Element
from gds.server.pages import Answer, Attachment, Page
from gds.soap import faults, lifetime
from gds_registry.console import outputs, pipeline_layout, running
from gds_registry.console.drafts import DocumentDraft
from gds_registry.console.history import SavedRun
from gds_registry.console.pages import sessions
from gds_registry.console.request import ConsoleRequest

_SHOWN = ("requestStatus", "runningRequests", "lastFault", "transactionStatus", "terminationTime", "definedRequests")


def show(request: ConsoleRequest) -> Answer:
    saved = request.history.of(request.path, SavedRun)
    is_reading = bool(saved and not saved.outputs.done.is_set())
    data = request.service().values(*_SHOWN)
    status = "PROCESSING" if is_reading else data["requestStatus"].text
    is_whole = bool(saved and status in ("COMPLETED", "IDLE") and saved.outputs.are_whole)
    if saved and request.query.get("run", saved.name) != saved.name:
        raise NotFound(
            "The session has run another request since this page was shown, and holds only the latest results.",
            hint="Run the earlier document again.",
        )
    if "download" in request.query:
        return _download(request, saved if is_whole else None)
    draft = saved.draft if saved else DocumentDraft()
    latest = markup.child(data["runningRequests"], "request")
    has_failed = status in ("ERROR", "TERMINATED") and "lastFault" in data
    return request.page(
        "session" if isinstance(draft, DocumentDraft) else "run",
        draft=draft,
        target=request.path,
        run=saved and saved.name,
        status=status,
        drawing=None
        if latest is None
        else pipeline_layout.draw(latest, _definitions(latest, saved, data["definedRequests"])),
        box=(pipeline_layout.WIDTH, pipeline_layout.HEIGHT),
        # What a request gave before it failed is no result.
        outputs=list(saved.outputs.by_name.values()) if saved and is_whole else [],
        kept_megabytes=outputs.KEPT_MEGABYTES,
        handle_pattern=re.compile(rf"{re.escape(request.handle(request.factory))}/[0-9a-f]{{32}}"),
        error=faults.from_xml(data["lastFault"][0]) if has_failed else None,
        transaction=data["transactionStatus"].text,
        ends=lifetime.time_in(data["terminationTime"], "after"),
    )


def act(request: ConsoleRequest) -> Answer:
    return request.dispatch(
        **running.actions(),
        perform=lambda _: running.perform(request, session=request.path),
        cancel=_cancel,
        renew=lambda _: sessions.renew(request, request.container.limits.session_seconds),
        destroy=sessions.destroy,
    )


def _cancel(request: ConsoleRequest) -> Page:
    request.service().perform(templates.control("terminate"))
    if saved := request.history.of(request.path, SavedRun):
        saved.outputs.done.wait(1)
    return request.redirect(request.link(request.path))


def _definitions(latest: Element, saved: SavedRun | None, defined: Element) -> Iterator[Element]:
    """Where the activities of the request may have been written."""
    if name := latest.get("name"):
        yield from (definition for definition in defined if definition.get("name") == name)
    elif saved and isinstance(saved.draft, DocumentDraft):
        wrapped = markup.parse(templates.as_written(saved.draft.text).join([b"<all>", b"</all>"]))
        yield from wrapped.iter("{*}gridDataServicePerform")


def _download(request: ConsoleRequest, saved: SavedRun | None) -> Attachment:
    output = saved and saved.outputs.by_name.get(request.query["download"])
    if not (output and output.is_all_here):
        raise NotFound("The console does not hold the whole of that result.", hint="Run it with `gds perform`.")
    stream = StreamedReply(iter([bytes(output.start)]), "application/octet-stream")
    return Attachment(stream, output.name[:100], request.failure)
