"""The limits on the number of jobs and the size of their rules. Finished jobs are evicted, the oldest first."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import sqlalchemy

from gds import markup
from gds.container.access.caller import SITE, Caller
from gds.container.calls.link import Link
from gds.container.jobs.rules import JobRules
from gds.container.jobs.state import JobState, JobStatus
from gds.container.ogsi.container import Container
from gds.container.state.keys import undecryptable
from gds.container.state.tables import instances, jobs
from gds.core.settings import MEGABYTE
from gds.errors import GdsError, LimitExceeded, SiteBusy

_HINT = "Drop the jobs that you no longer need."
_LONGEST_NAME = 200


def check_size(container: Container, rules: JobRules) -> int:
    """Return the bytes that the rules take."""
    if len(rules.text("name")) > _LONGEST_NAME:
        raise LimitExceeded(f"A job's name has at most {_LONGEST_NAME} characters.")
    megabytes = container.limits.job_rules_megabytes
    if (size := len(markup.serialise(rules.node))) > megabytes * MEGABYTE:
        raise LimitExceeded(f"The rules are larger than {megabytes} MB (limits.job_rules_megabytes).")
    return size


@contextmanager
def room_for_job(container: Container, caller: Caller, rules: JobRules) -> Iterator[None]:
    """Make room for one more job, which the block creates."""
    size = check_size(container, rules)
    while True:
        with container.quotas.counting, container.state.exclusively("jobs"):
            if not (shortage := _shortage(container, caller, size, None)):
                yield
                return
        _evict(container, caller, *shortage, None)


def make_room_for_rules(container: Container, caller: Caller, rules: JobRules, path: str) -> None:
    """Make room for new rules of the job at that path."""
    size = check_size(container, rules)
    while shortage := _shortage(container, caller, size, path):
        _evict(container, caller, *shortage, path)


def _shortage(container: Container, caller: Caller, size: int, path: str | None) -> tuple[GdsError, bool] | None:
    """The refusal, and whether only the caller's own jobs can help."""
    count = sqlalchemy.func.count()
    theirs = sqlalchemy.select(count, sqlalchemy.func.sum(sqlalchemy.func.length(jobs.c.rules)))
    theirs = theirs.join_from(jobs, instances).where(instances.c.owner == caller.name, jobs.c.path != (path or ""))
    with container.state.transaction() as state:
        own, own_size = state.execute(theirs).one()
        everyone = state.execute(sqlalchemy.select(count).select_from(jobs)).scalar_one()
    share, total = container.quotas.share("jobs"), container.quotas.total("jobs")
    if (own_size or 0) + size > (megabytes := container.limits.job_rules_megabytes) * MEGABYTE:
        message = f"The rules of your jobs would take more than {megabytes} MB (limits.job_rules_megabytes)."
        return LimitExceeded(message, hint=_HINT), True
    if not path and share != total and own >= share.most:
        message = f"The limit of {share.most} jobs for one user is reached ({share.source})."
        return SiteBusy(message, hint=_HINT if caller.name else "Callers without a token share it."), True
    if not path and everyone >= total.most:
        return SiteBusy(f"The limit of {total.most} jobs is reached ({total.source}).", hint=_HINT), False
    return None


def _evict(container: Container, caller: Caller, refusal: GdsError, only_own: bool, spared: str | None) -> None:
    """Drop one job, of the user who has the most that are finished."""
    query = sqlalchemy.select(jobs.c.path, jobs.c.standing, instances.c.owner).join(instances)
    query = query.where(instances.c.owner == caller.name) if only_own else query
    with container.state.transaction() as state:
        query = query.where(jobs.c.path.not_in(undecryptable(state)))
        rows = state.execute(query.order_by(instances.c.created)).all()
        parents = set(state.scalars(sqlalchemy.select(instances.c.parent).distinct()))
    finished = [row for row in rows if row.path != spared and row.path not in parents and _is_finished(row.standing)]
    counts = Counter(row.owner for row in finished)
    for row in sorted(finished, key=lambda row: -counts[row.owner]):
        # Another server drops a job only for its creator.
        actor = SITE if container.find_local(row.path) else replace(caller, address="")
        if actor is SITE or row.owner == caller.name:
            with suppress(GdsError):
                Link(container, actor).clean_up(container.public_url + row.path)
                return
    raise refusal


def _is_finished(written: str) -> bool:
    state = JobState.read(written)
    return state.status is JobStatus.CANCELLED or (state.status is JobStatus.COMPLETED and state.makes_way)
