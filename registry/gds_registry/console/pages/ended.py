"""A result or session that has ended. Its address gives its editor back, and its editor still runs."""

from gds.errors import GdsError
from gds.server.pages import Answer
from gds_registry.console import running
from gds_registry.console.drafts import DocumentDraft, SqlDraft
from gds_registry.console.history import SavedDraft
from gds_registry.console.request import ConsoleRequest


def answer(request: ConsoleRequest, ending: GdsError) -> Answer:
    if action := running.actions().get(request.form.get("action", "")):
        return action(request)
    saved = request.history.of(request.path, SavedDraft)
    remembered = saved.draft if saved and saved.owner == request.caller.name else None
    draft = request.draft or remembered or (SqlDraft() if request.has_sql else None)
    if isinstance(draft, DocumentDraft):
        # It is not run unasked: it may have been meant for a transaction, which has been rolled back.
        hint = "Run starts a new session, without the stored requests or the transaction of the old one."
    else:
        hint = "Its result is gone, but you can still edit and run what is above."
    return request.editor(draft, ending.replace(hint=hint)) if draft else request.failure(ending)
