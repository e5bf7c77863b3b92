"""Soft state: the window in which an instance ends, and how requests move it. Times are seconds since 1970."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from gds import markup
from gds.errors import BadMessage
from gds.markup import OGSI, Element

Clock = Callable[[], float]


@dataclass(frozen=True)
class TerminationWindow:
    """The earliest and the latest end that callers have asked for. The instance ends at `after`."""

    after: float = math.inf
    before: float = math.inf

    def to_xml(self, tag: str, now: float) -> Element:
        times = {"after": self.after, "before": self.before, "timestamp": now}
        return markup.element(tag, attributes={OGSI(name): format_time(time) for name, time in times.items()})


@dataclass(frozen=True)
class LifetimePolicy:
    """The default and the longest lifetime of a kind of instance, and how requests move its end within those."""

    default_seconds: float
    longest_seconds: float

    def first(self, asked: Element | None, now: float) -> TerminationWindow:
        after, before = time_in(asked, "after"), time_in(asked, "before")
        if before is not None and (before <= now or before < (after or now)):
            raise BadMessage(
                "terminationTime: `before` must be later than now, and no earlier than `after`.",
                hint=f"The service's clock says {format_time(now)}. A time without a zone is taken as UTC.",
            )
        end = after if after is not None and after > now else now + self.default_seconds
        end = min(end, now + self.longest_seconds)
        window = TerminationWindow(end, end)
        return window if before is None else self.no_later_than(window, before, now)

    def no_earlier_than(self, window: TerminationWindow, asked: float, now: float) -> TerminationWindow:
        # A past time drops the caller's claim, which leaves at most the default lifetime.
        after = asked if asked > now else min(window.after, now + self.default_seconds)
        after = min(after, now + self.longest_seconds)
        return TerminationWindow(after, max(after, window.before))

    def no_later_than(self, window: TerminationWindow, asked: float, now: float) -> TerminationWindow:
        before = min(max(asked, now), now + self.longest_seconds)
        return TerminationWindow(min(window.after, before), before)


def format_time(time: float) -> str:
    return "infinity" if time == math.inf else datetime.fromtimestamp(time, UTC).isoformat().replace("+00:00", "Z")


def parse_time(text: str) -> float:
    """An extended time. One without a zone is taken as UTC."""
    if (text := text.strip()) == "infinity":
        return math.inf
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise BadMessage(
            f"'{text[:60]}' is not a time.", hint="Write it like 2030-01-31T12:00:00Z, or as infinity."
        ) from None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def time_in(window: Element | None, attribute: str) -> float | None:
    """The standard qualifies these attributes, but its own examples do not."""
    text = None if window is None else window.get(OGSI(attribute), window.get(attribute))
    return None if text is None else parse_time(text)
