"""What replicate and transfer share: their files, and the report of a new job."""

import typer

from gds.cli import file_list, progress, schedules
from gds.cli.terminal import say
from gds.client.job import Job
from gds.client.schedule import Schedule
from gds.soap import addresses


def files(source: str | None, target: str | None, listed: str | None, advice: str) -> list[tuple[str, str]]:
    if listed is not None and source is None:
        return file_list.read(listed)
    if listed is not None or source is None or target is None:
        raise typer.BadParameter("give a source and a target, or --list")
    for role, url in (("source", source), ("target", target)):
        if ":/" not in url or addresses.factory("") in url:
            raise typer.BadParameter(f"the {role} is not a file's URL. {advice}")
    return [(source, target)]


def report(job: Job, schedule: Schedule | None, wait: bool) -> None:
    print(job.id, flush=True)
    if schedule:
        say(schedules.outlook(job.state(), schedule))
    if wait:
        progress.wait(job)
