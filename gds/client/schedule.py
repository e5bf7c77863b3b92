"""When a job runs, in the user's own time."""

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from gds.errors import BadSchedule


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A job's schedule: one of `at`, `cron` and `on_change`. With none, the job runs on demand.

    Cron, and times without an offset, are in `time_zone`, or else in this machine's zone.
    """

    at: datetime | None = None
    cron: str | None = None
    on_change: bool = False
    # The pause between two polls for a change.
    seconds: float | None = None
    time_zone: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    @property
    def zone(self) -> str | None:
        """The zone that the site is told."""
        return self.time_zone or (None if self.cron is None else _local_zone())

    def rules(self) -> dict[str, object]:
        times = {"at": self.at, "from": self.since, "until": self.until}
        return {
            # The site reads a bare time in the zone. Any other datetime is written with our offset.
            **{name: time.isoformat() if time and self.time_zone else time for name, time in times.items()},
            "cron": self.cron,
            "on_change": self.on_change or None,
            "seconds": self.seconds,
            "on_demand": (self.at is None and self.cron is None and not self.on_change) or None,
            "time_zone": self.zone,
        }


def _local_zone() -> str:
    import tzlocal

    now = datetime.now().astimezone()
    try:
        name = tzlocal.get_localzone_name() or "UTC"
        # Where TZ holds a rule and not a name, tzlocal gives the system's zone.
        if now.astimezone(ZoneInfo(name)).utcoffset() == now.utcoffset():
            return name
    except (LookupError, ValueError):
        pass
    raise BadSchedule(
        "This machine's time zone has no name that cron could use.", hint="Give one, like --time-zone Europe/London."
    )
