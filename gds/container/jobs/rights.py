"""Whether a job's creator still has the rights that it needs, whether it runs or sleeps."""

from typing import TYPE_CHECKING, Any

from gds.container.jobs.state import JobState
from gds.errors import NotAuthenticated

if TYPE_CHECKING:
    from gds.container.jobs.context import JobContext
    from gds.container.jobs.job import Job


def revocations(job: "Job") -> int:
    user = job.container.access.users.named(job.creator.name) if job.creator.name else None
    return user.revocations if user else 0


def used_by(means: "JobContext", standing: JobState | None = None) -> dict[str, Any]:
    """As the fields of a Standing, together with what that one has."""
    resources, remotes = (standing.resources, standing.remotes) if standing else ([], [])
    return {
        "resources": sorted(means.resources_used.union(resources)),
        "remotes": sorted(means.remotes.used.union(remotes)),
    }


def check(job: "Job", standing: JobState, accepted: int | None = None) -> None:
    """`accepted` is the number of revocations that do not count, if not the standing's."""
    means = job.means.of(job.creator)
    means.resources_used.update(standing.resources)
    means.remotes.used.update(standing.remotes)
    means.check_rights()
    if revocations(job) != (standing.revocations if accepted is None else accepted):
        raise NotAuthenticated(
            f"The user '{job.creator.name}' has been revoked since this {job.noun} was started.",
            hint="If you have that name now and want the job, start it.",
        )
    job.check_rights()
