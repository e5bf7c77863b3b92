"""What `gds jobs` does to a job."""

from gds.cli import progress, schedules
from gds.cli.durations import seconds_in
from gds.cli.terminal import say
from gds.client.job import Job
from gds.client.schedule import Schedule


def steer(job: Job, action: str, schedule: Schedule | None, duration: str | None, wait: bool) -> None:
    match action:
        case "drop":
            kind = job.state().kind
            job.drop()
            say(f"The {kind} is dropped.")
        case "renew":
            say(f"It ends at {schedules.local(job.renew(None if duration is None else seconds_in(duration)))}.")
        case "alter" if schedule:
            say(schedules.outlook(job.alter(schedule=schedule), schedule))
        case "start" | "stop" | "run" | "cancel":
            state = getattr(job, action)()
            say(f"The {state.kind} is {state.status}{f', with run {state.runs_asked} asked for' * (action == 'run')}.")
    if wait or action == "wait":
        progress.wait(job)
