"""Parses the options of a schedule, and describes one."""

import re
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import click

from gds.cli.durations import seconds_in
from gds.client.schedule import Schedule
from gds.soap.job_proxy import JobState

ZONE_OPTION = "--time-zone"


def schedule(
    at: str | None, cron: str | None, on_change: bool, every: str | None, zone: str | None, on_demand: bool = False
) -> Schedule | None:
    on_change = on_change or every is not None
    if (ways := sum([at is not None, cron is not None, on_change, on_demand])) > 1:
        raise click.BadParameter("give only one of --at, --cron, --on-demand, and --on-change or --every")
    if zone and at is None and cron is None:
        raise click.BadParameter("--time-zone needs --at or --cron")
    if not ways:
        return None
    return Schedule(
        at=None if at is None else _time(at.strip(), zone),
        cron=cron,
        on_change=on_change,
        seconds=None if every is None else seconds_in(every),
        time_zone=zone,
    )


def _time(text: str, zone: str | None) -> datetime:
    """A time of day stands for its next occurrence."""
    try:
        if text.lower() == "now":
            return datetime.now().astimezone()
        if not re.match(r"\d\d?:", text):
            return datetime.fromisoformat(text)
        clock = time.fromisoformat(re.sub(r"^\d:", r"0\g<0>", text))
    except ValueError:
        raise click.BadParameter(f"'{text}' is no time: write it like now, 15:00 or 2030-01-31T15:00") from None
    try:
        now = datetime.now(clock.tzinfo or (ZoneInfo(zone) if zone else None))
    except (LookupError, ValueError, OSError):
        raise click.BadParameter(
            f"there is no time zone '{zone}': write it like Europe/London", param_hint=ZONE_OPTION
        ) from None
    today = datetime.combine(now, clock, now.tzinfo)
    return today if today > now else today + timedelta(days=1)


def local_time(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}" if moment else "-"


def describe(state: JobState, schedule: Schedule) -> str:
    """When a job that has just been given this schedule will run."""
    if schedule.cron:
        when = f"by '{schedule.cron}' in the zone {schedule.zone}, next at {local_time(state.next_run)}"
    elif schedule.at:
        when = f"once, at {local_time(state.next_run)}" if state.next_run else "once"
    else:
        when = "whenever its source changes" if schedule.on_change else "when it is asked to"
    return f"The {state.kind} runs {when}."


def describe_with_end(state: JobState, schedule: Schedule) -> str:
    end = "" if schedule.at else f" It ends at {local_time(state.ends)} unless it is renewed."
    return describe(state, schedule) + end
