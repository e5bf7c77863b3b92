"""A visitor's sessions and kept results, whichever client made them and whichever server holds them."""

from sqlalchemy import case, func, select

from gds.container.state.instances import MARK_BYTES
from gds.container.state.tables import instances
from gds.server.pages import Page
from gds.services.results.activity import KEPT
from gds.services.results.state_tables import kept_results
from gds.services.session.state_tables import session_status
from gds.soap import addresses
from gds_registry.console import recent
from gds_registry.console.history import SavedDraft
from gds_registry.console.request import ConsoleRequest

_MOST = 500


def show(request: ConsoleRequest) -> Page:
    access, caller = request.container.access, request.caller
    kept_status = case(
        (kept_results.c.fault.is_not(None), "ERROR"),
        (kept_results.c.starts.is_not(None), "COMPLETED"),
        else_="PROCESSING",
    )
    status = func.coalesce(session_status.c.status, kept_status).label("status")
    query = (
        select(instances.c.path, instances.c.mark, instances.c.created, instances.c.after, status, kept_results.c.sql)
        .select_from(instances.outerjoin(session_status).outerjoin(kept_results))
        .where(instances.c.owner == caller.name, instances.c.mark.in_([b"", KEPT[:MARK_BYTES]]))
        .where(instances.c.after > request.container.clock())
        .order_by(instances.c.created.desc())
        .limit(_MOST)
    )
    if is_anonymous := not (caller.name or access.settings.is_open):
        # All callers without a token count as one user, so only a handle tells whose a session is.
        query = query.where(instances.c.path.in_(recent.paths(request)))
    with request.container.state.transaction() as state:
        rows = state.execute(query).all()
    named = [(addresses.resource_in(row.path), row) for row in rows]
    mine = [
        (name, row, request.history.of(row.path, SavedDraft)) for name, row in named if access.may_read(caller, name)
    ]
    return request.page(
        "sessions",
        sessions=[entry for entry in mine if not entry[1].mark],
        results=[entry for entry in mine if entry[1].mark],
        is_anonymous=is_anonymous,
        is_cut=len(rows) == _MOST,
    )


def renew(request: ConsoleRequest, seconds: float) -> Page:
    request.renew(seconds)
    # A stranger finds it again only by the browser's list.
    if request.caller.name or request.container.access.settings.is_open:
        recent.remove(request, request.path)
    return request.redirect(request.link("/sessions" if "listed" in request.form else request.path))


def destroy(request: ConsoleRequest) -> Page:
    request.service().destroy()
    request.history.forget(request.path)
    recent.remove(request, request.path)
    return request.redirect(request.link("/sessions"))
