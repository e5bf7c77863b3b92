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
from gds_registry.console.history import QueryNote
from gds_registry.console.request import ConsoleRequest

_MOST = 500


def show(visit: ConsoleRequest) -> Page:
    access, caller = visit.container.access, visit.caller
    kept_status = case(
        (kept_results.c.fault.is_not(None), "ERROR"),
        (kept_results.c.starts.is_not(None), "COMPLETED"),
        else_="PROCESSING",
    )
    status = func.coalesce(session_status.c.status, kept_status).label("status")
    query = (
        select(instances.c.path, instances.c.mark, instances.c.created, instances.c.after, status)
        .select_from(instances.outerjoin(session_status).outerjoin(kept_results))
        .where(instances.c.owner == caller.name, instances.c.mark.in_([b"", KEPT[:MARK_BYTES]]))
        .where(instances.c.after > visit.container.clock())
        .order_by(instances.c.created.desc())
        .limit(_MOST)
    )
    if is_a_stranger := not (caller.name or access.settings.is_open):
        # All callers without a token count as one user, so only a handle tells whose a session is.
        query = query.where(instances.c.path.in_(recent.paths(visit)))
    with visit.container.state.transaction() as state:
        rows = state.execute(query).all()
    named = [(it.path.removeprefix(addresses.factory("")).partition("/")[0], it) for it in rows]
    mine = [(name, it, visit.notes.of(it.path, QueryNote)) for name, it in named if access.may_read(caller, name)]
    return visit.page(
        "holdings",
        sessions=[it for it in mine if not it[1].mark],
        results=[it for it in mine if it[1].mark],
        is_a_stranger=is_a_stranger,
        is_cut=len(rows) == _MOST,
    )


def renew(visit: ConsoleRequest, seconds: float) -> Page:
    visit.renew(seconds)
    # A stranger finds it again only by the browser's list.
    if visit.caller.name or visit.container.access.settings.is_open:
        recent.release(visit, visit.path)
    return visit.redirect(visit.link("/sessions" if "listed" in visit.form else visit.path))


def destroy(visit: ConsoleRequest) -> Page:
    visit.service().destroy()
    visit.notes.forget(visit.path)
    recent.release(visit, visit.path)
    return visit.redirect(visit.link("/sessions"))
