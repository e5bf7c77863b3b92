"""The times of a schedule."""

from datetime import datetime

import pytest

from gds.client import rules
from gds.container.jobs.rules import JobRules
from gds.container.jobs.schedule import JobSchedule, check_times
from gds.errors import BadSchedule

LONDON = {"time_zone": "Europe/London"}


def instant(text):
    return datetime.fromisoformat(f"{text}Z").timestamp()


def checked(**terms):
    schedule = JobSchedule.of(given := JobRules.parse("replication", rules.to_xml("replication", {"schedule": terms})))
    check_times(given)
    schedule.check(instant("2030-01-01T00:00"), instant("2040-01-01T00:00"))
    return schedule


# London's clocks go forward on 31 March 2030 and back on 27 October, both at 01:00 UTC. All these times are in UTC.
@pytest.mark.parametrize(
    ("terms", "times"),
    [
        ({"cron": "30 1 * * *", **LONDON}, "03-30T00:00 03-30T01:30 03-31T01:00 04-01T00:30"),
        ({"cron": "30 1 * * *", **LONDON}, "10-26T12:00 10-27T00:30 10-28T01:30"),
        ({"cron": "30 1 * * *", **LONDON}, "10-27T01:10 10-28T01:30"),
        ({"cron": "30 * * * *", **LONDON}, "10-27T00:00 10-27T00:30 10-27T01:30 10-27T02:30"),
        ({"cron": "0 0 * * 0"}, "01-01T00:00 01-06T00:00 01-13T00:00"),
        ({"cron": "0 0 * * 7"}, "01-01T00:00 01-06T00:00"),
        ({"cron": "0 0 10 * mon"}, "01-01T00:00 01-07T00:00 01-10T00:00 01-14T00:00"),
        ({"cron": "@daily", "from": "2030-02-01"}, "01-01T00:00 02-01T00:00"),
        ({"cron": "@daily", "from": "2030-02-01T00:00:00.5"}, "01-01T00:00 02-02T00:00"),
        ({"cron": "@daily", "from": "0001-01-01", "until": "9999-12-31T23:59", **LONDON}, "01-01T00:00 01-02T00:00"),
    ],
)
def test_each_time_follows_the_last(terms, times):
    instants = [instant(f"2030-{it}") for it in times.split()]
    assert list(map(checked(**terms).following, instants[:-1])) == instants[1:]


def test_until_is_the_last_time():
    schedule = checked(cron="@daily", until="2030-01-02")
    assert schedule.following(schedule.following(instant("2030-01-01T00:00"))) is None


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"cron": "0 0 30 2 *"}, "no cron expression"),
        ({"cron": "0 0 */31 2 5#5"}, "no day that ever comes"),
        ({"cron": "* * * * * *"}, "6 fields"),
        ({"cron": "@yearly", "until": "2030-06-01"}, "no time to run"),
        ({"cron": "@daily", "from": "9999-12-31T23:59-23:00"}, "but it ends"),
        ({"at": "2030-03-31T01:30", **LONDON}, "skip 2030-03-31T01:30"),
        ({"at": "2030-10-27T01:30", **LONDON}, "twice"),
        ({"at": "0001-01-01T00:00+23:00"}, "has passed"),
        ({"at": "soon"}, "not a time"),
        ({"at": "2030-02-01", "cron": "@daily"}, "at and cron"),
        ({"cron": "@daily", "time_zone": "Europe/Londn"}, "Europe/London"),
    ],
)
def test_a_wrong_schedule_is_refused(terms, message):
    with pytest.raises(BadSchedule, match=message):
        checked(**terms)


def test_an_offset_picks_one_of_two_like_times():
    assert checked(at="2030-10-27T01:30+00:00", **LONDON).at == instant("2030-10-27T01:30")
