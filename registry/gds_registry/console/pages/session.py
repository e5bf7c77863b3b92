"""A session: its latest request drawn as a pipeline, that request's results, and the editor for the next."""

import re
from collections.abc import Iterator

from gds import markup
from gds.builder import templates
from gds.container.ogsi.service import StreamedReply
from gds.errors import NotFound, explained
from gds.markup import Element
from gds.server.pages import Attachment, Page
from gds.soap import faults, lifetime
from gds_registry.console import outputs, pipeline_layout, running
from gds_registry.console.history import PerformNote
from gds_registry.console.pages import sessions
from gds_registry.console.request import ConsoleRequest

_SHOWN = ("requestStatus", "runningRequests", "lastFault", "transactionStatus", "terminationTime", "definedRequests")


def show(visit: ConsoleRequest) -> Page | Attachment:
    note = visit.notes.of(visit.path, PerformNote)
    is_reading = bool(note and not note.outputs.over.is_set())
    data = visit.service().values(*_SHOWN)
    status = "PROCESSING" if is_reading else data["requestStatus"].text
    is_whole = bool(note and status in ("COMPLETED", "IDLE") and note.outputs.are_whole)
    if "download" in visit.query:
        if note and visit.query.get("run", note.name) != note.name:
            raise NotFound(
                "The session has run another request since that page was shown, and holds only the latest results.",
                hint="Run the earlier document again.",
            )
        return _download(visit, note if is_whole else None)
    request = markup.child(data["runningRequests"], "request")
    has_failed = status in ("ERROR", "TERMINATED") and "lastFault" in data
    return visit.page(
        "session",
        document=note.document if note else "",
        target=visit.path,
        run=note and note.name,
        status=status,
        drawing=None
        if request is None
        else pipeline_layout.draw(request, _holders(request, note, data["definedRequests"])),
        box=(pipeline_layout.WIDTH, pipeline_layout.HEIGHT),
        # What a request gave before it failed is no result.
        outputs=list(note.outputs.by_name.values()) if note and is_whole else [],
        kept_megabytes=outputs.KEPT_MEGABYTES,
        handle_pattern=re.compile(rf"{re.escape(visit.handle(visit.factory))}/[0-9a-f]{{32}}"),
        error=faults.from_xml(data["lastFault"][0]) if has_failed else None,
        transaction=data["transactionStatus"].text,
        ends=lifetime.time_in(data["terminationTime"], "after"),
    )


def act(visit: ConsoleRequest) -> Page:
    return visit.do(
        perform=lambda _: running.perform(visit, session=visit.path),
        cancel=_cancel,
        renew=lambda _: sessions.renew(visit, visit.container.limits.session_seconds),
        destroy=sessions.destroy,
    )


def _cancel(visit: ConsoleRequest) -> Page:
    visit.service().perform(templates.control("terminate"))
    if note := visit.notes.of(visit.path, PerformNote):
        note.outputs.over.wait(1)
    return visit.redirect(visit.link(visit.path))


def _holders(request: Element, note: PerformNote | None, defined: Element) -> Iterator[Element]:
    """Where the activities of the request may have been written."""
    if name := request.get("name"):
        yield from (it for it in defined if it.get("name") == name)
    elif note:
        wrapped = markup.parse(templates.as_written(note.document).join([b"<all>", b"</all>"]))
        yield from wrapped.iter("{*}gridDataServicePerform")


def _download(visit: ConsoleRequest, note: PerformNote | None) -> Attachment:
    output = note and note.outputs.by_name.get(visit.query["download"])
    if not (output and output.is_all_here):
        raise NotFound("The console does not hold the whole of that result.", hint="Run it with `gds perform`.")
    stream = StreamedReply(iter([bytes(output.start)]), "application/octet-stream", lambda: None, lambda: False)
    name = re.sub(r"[^A-Za-z0-9._-]", "_", output.name)[:100]
    return Attachment(stream, name, lambda error: visit.failure(explained(error)))
