"""When a job runs: at a time, on demand, by cron, or on change. Times are seconds since 1970."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Self
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from gds.container.jobs.rules import JobRules
from gds.errors import BadSchedule, nearest
from gds.soap import lifetime

_WAYS = ("at", "cron", "onChange", "onDemand")
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_HOW_TO_WRITE_CRON = "Write minute, hour, day, month and weekday. `30 2 * * 1-5` is 02:30 from Monday to Friday."
# How far a caller's clock may be behind ours.
_SKEW_SECONDS = 60


@dataclass(frozen=True)
class JobSchedule:
    """The times at which a job runs. With none of `at`, `cron` and `on_change`, it runs on demand."""

    at: float | None = None
    cron: str = ""
    zone: tzinfo = UTC
    on_change: bool = False
    # The pause between two polls for a change, if the caller chose one.
    seconds: float | None = None
    since: float = -math.inf
    until: float = math.inf

    @classmethod
    def of(cls, rules: JobRules) -> Self | None:
        if not (given := next(rules.children("schedule"), None)):
            return None
        ways = [way for way in _WAYS if (given.flag(way) if way.startswith("on") else way in given)]
        if len(ways) != 1:
            raise BadSchedule(f"A schedule has one of {', '.join(_WAYS)}, and this has {' and '.join(ways) or 'none'}.")
        if "seconds" in given and ways != ["onChange"]:
            raise BadSchedule("seconds is the pause between two looks for a change, so it needs onChange.")
        zone = _zone(given.text("timeZone"))
        return cls(
            _time(given.text("at"), zone) if "at" in given else None,
            _cron(given.text("cron")) if "cron" in given else "",
            zone,
            given.flag("onChange"),
            given.number("seconds", 0, 366 * 86400),
            _time(given.text("from"), zone) if "from" in given else -math.inf,
            _time(given.text("until"), zone) if "until" in given else math.inf,
        )

    @property
    def is_on_demand(self) -> bool:
        return self.at is None and not self.cron and not self.on_change

    def check(self, now: float, ends: float) -> None:
        """Raise unless it runs at all, for a job that `ends` then."""
        if self.at is not None and self.at < now - _SKEW_SECONDS:
            raise BadSchedule(
                f"The time {lifetime.format_time(self.at)} has passed: "
                f"the site's clock says {lifetime.format_time(int(now))}.",
                hint="A time without an offset is in the schedule's timeZone, or else in UTC.",
            )
        first = self.first(now)
        if self.cron and first is None and (self.since, self.until) == (-math.inf, math.inf):
            raise BadSchedule(f"'{self.cron[:100]}' names no day that ever comes.", hint=_HOW_TO_WRITE_CRON)
        if max(self.since, now) > self.until or (first is None and not self.is_on_demand):
            raise BadSchedule("The schedule has no time to run between its from and its until.")
        if first is not None:
            check_runs_before(first, ends)

    def first(self, now: float) -> float | None:
        if self.on_change:
            return self.within(max(now, self.since))
        return self.following(now) if self.at is None else self.within(self.at)

    def following(self, time: float) -> float | None:
        """Cron's next time. Times that were missed before `time` count as one."""
        if not self.cron:
            return None
        start = datetime.fromtimestamp(max(time, self.since - 1), self.zone)
        # From the second of two like hours, cronsim first gives the times of the first.
        times = (date.timestamp() for date in CronSim(self.cron, start))
        due = next((due for due in times if due > time and due >= self.since), None)
        return None if due is None else self.within(due)

    def within(self, time: float) -> float | None:
        return time if self.since <= time <= self.until else None


def check_runs_before(due: float, ends: float) -> None:
    if due >= ends:
        raise BadSchedule(
            f"The job would first run at {lifetime.format_time(due)}, but it ends at {lifetime.format_time(ends)}.",
            hint="Give it a later end.",
        )


def check_times(rules: JobRules) -> None:
    """Raise unless each time names one instant. Stored rules are not checked, since a zone's law may change."""
    for given in rules.children("schedule"):
        zone = _zone(given.text("timeZone"))
        for text in filter(None, map(given.text, ("at", "from", "until"))):
            if not (time := datetime.fromisoformat(text)).tzinfo:
                one, other = (time.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
                if one.timestamp() != other.timestamp():
                    how = "show {} twice" if one.timestamp() < other.timestamp() else "skip {}"
                    raise BadSchedule(
                        f"The clocks of {zone} {how.format(text)}.",
                        hint=f"Write {one.isoformat()} or {other.isoformat()}.",
                    )


def _cron(text: str) -> str:
    expression = _NICKNAMES.get(text.lower(), text)
    try:
        # Schedulers disagree on what a sixth field means.
        if (count := len(expression.split())) != 5:
            raise CronSimError(f"it has {count} fields, not 5")
        CronSim(expression, datetime.now(UTC))
    except CronSimError as error:
        raise BadSchedule(
            f"'{text[:100]}' is no cron expression: {str(error).lower()}.", hint=_HOW_TO_WRITE_CRON
        ) from None
    return expression


def _zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name) if name else UTC
    except (LookupError, ValueError, OSError):
        like = nearest(name, available_timezones())
        hint = like if len(like) < 100 else "Write it like Europe/London."
        raise BadSchedule(f"There is no time zone '{name[:100]}'.", hint=hint, subject="timeZone") from None


def _time(text: str, zone: tzinfo) -> float:
    try:
        time = datetime.fromisoformat(text)
        # The calendar ends with 9999, and sums near its ends overflow.
        time = time.replace(year=min(max(time.year, 4), 9996))
        return time.replace(tzinfo=time.tzinfo or zone).timestamp()
    except ValueError:
        raise BadSchedule(f"'{text[:60]}' is not a time.", hint="Write it like 2030-01-31T15:00.") from None
