"""Proxies for grid services, shared by the server, the console and the client. Each end brings its own link."""

import math
import time
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol, Self

from gds import markup
from gds.core import threads
from gds.core.cancellation import Cancellation
from gds.errors import CallerError, GdsError, ServiceHasTerminated, Terminated, TransferFailed
from gds.markup import GDS, OGSI, Element, element
from gds.soap import addresses, lifetime
from gds.soap.lifetime import TerminationWindow
from gds.soap.queries import by_names, find_service_data

# How long the service has to answer a renewal.
_REPLY_SECONDS = 5


class ServiceLink(Protocol):
    """A way to call services. Several threads may use it at once."""

    def call(self, handle: str, request: Element, cancellation: Cancellation | None = None) -> Element:
        """The reply to an operation. A fault is raised."""


@dataclass(frozen=True)
class ServiceProxy:
    """A proxy with the operations that every grid service has, and those of factories and sessions."""

    link: ServiceLink
    handle: str
    cancellation: Cancellation | None = None
    # The time on the service's clock when `create` made it.
    created: float | None = None
    # The end that it was then granted, on the same clock.
    ends: float | None = None

    def call(self, request: Element) -> Element:
        return self.link.call(self.handle, request, self.cancellation)

    def query(self, expression: Element) -> list[Element]:
        return self.call(find_service_data(expression)).findall("{*}result/*/*")

    def service_data(self, *names: str) -> list[Element]:
        return self.query(by_names(*names))

    def values(self, *names: str) -> dict[str, Element]:
        """Service data by name, for elements that have at most one value."""
        return {markup.local_name(value): value for value in self.service_data(*names)}

    def has_service_data(self, name: str) -> bool:
        return any((value.text or "").endswith(f":{name}") for value in self.service_data("serviceDataName"))

    def now(self) -> float:
        """The time on the service's clock, which may differ from ours."""
        return lifetime.time_in(self.values("terminationTime").get("terminationTime"), "timestamp") or time.time()

    def create(self, *parameters: Element, ends: float | None = None, trusts_handle: bool = False) -> Self:
        """Have a factory make a service. Unless we trust the handle in its reply, only the last part is taken."""
        request = element(OGSI("createService"))
        if ends is not None:
            markup.add(request, OGSI("terminationTime"), attributes={OGSI("after"): lifetime.format_time(ends)})
        request.extend(element(OGSI("creationParameters"), parameter) for parameter in parameters)
        reply = self.call(request)
        reported = reply.findtext("{*}locator/{*}handle")
        if not (handle := (reported or "").strip() if trusts_handle else addresses.below(self.handle, reported)):
            raise TransferFailed(f"{self.handle} did not name the service that it made.")
        window = reply.find("{*}currentTerminationTime")
        created, granted = lifetime.time_in(window, "timestamp"), lifetime.time_in(window, "after")
        return type(self)(self.link, handle, self.cancellation, created, granted)

    def renew(self, ends: float) -> tuple[float, float]:
        """Ask it to end then, even if that is sooner. Returns the time on its clock, and the end that it grants."""
        now, granted = self._request_end(ends)
        return now, granted.after

    def extend(self, seconds: float = 0, *, until: float = 0) -> tuple[float, float]:
        """As `renew`, for a keep-alive: it lives at least that long, and a later end that it has been given stays."""
        now, found = _window_in(self.values("terminationTime").get("terminationTime"))
        if found.after >= (wanted := max(now + seconds, until)):
            return now, found.after
        now, granted = self._request_end(wanted)
        # Our request leaves a later `before` alone, so that shows a renewal which came between our two calls.
        if granted.before > max(found.before, granted.after):
            return self.renew(granted.before)
        return now, granted.after

    def _request_end(self, ends: float) -> tuple[float, TerminationWindow]:
        request = element(OGSI("requestTerminationAfter"), element(OGSI("terminationTime"), lifetime.format_time(ends)))
        return _window_in(self.call(request).find("{*}currentTerminationTime"))

    def destroy(self) -> None:
        self.call(element(OGSI("destroy")))

    def perform(self, document: bytes) -> None:
        """Start a request on a session, or run one that has no results."""
        self.call(element(GDS("perform"), markup.parse(document)))


def _window_in(node: Element | None) -> tuple[float, TerminationWindow]:
    """The time on a service's clock, and when it ends."""
    now, after, before = (lifetime.time_in(node, name) for name in ("timestamp", "after", "before"))
    if now is None or after is None or now == math.inf:
        raise TransferFailed("The service did not say when it ends.")
    return now, TerminationWindow(after, before or after)


class Lease:
    """A claim that keeps a service alive while we live, and for `seconds` after that unless someone else renews it."""

    def __init__(self, service: ServiceProxy, seconds: float) -> None:
        self.link, self.handle = service.link, service.handle
        # Raised when the lease is released or lost.
        self.ended = Cancellation()
        self._seconds = seconds
        self._created = service.created
        self._expires = 0.0
        self.seconds_between_renewals = 0.0
        if service.created and service.ends and _REPLY_SECONDS < service.ends - service.created <= seconds:
            self._note(service.created, service.ends)

    @classmethod
    def of_new_session(cls, factory: ServiceProxy, seconds: float, *, trusts_handle: bool = False) -> Self:
        """If the two clocks agree, it takes one call."""
        create = partial(factory.create, trusts_handle=trusts_handle)
        try:
            return cls(create(ends=time.time() + 0.99 * seconds), seconds)._begun(factory.cancellation)
        except ServiceHasTerminated:
            # Ours may be behind by almost the whole lifetime.
            return cls(create(), seconds)._begun(factory.cancellation)

    def _begun(self, cancellation: Cancellation | None = None) -> Self:
        """Give it our lifetime in place of the site's default, unless it was made with one that will do."""
        if not self._expires:
            service = ServiceProxy(self.link, self.handle, cancellation)
            self._note(*service.renew((self._created or service.now()) + self._seconds))
        return self

    def _note(self, now: float, ends: float) -> None:
        granted = min(ends - now, self._seconds)
        self._expires = time.monotonic() + granted
        self.seconds_between_renewals = max(granted / 4, 0.1)

    def try_to_renew(self) -> None:
        """End the lease if the service refuses, or has been out of reach for as long as it was to live."""
        try:
            with reply_deadline() as in_time:
                self._note(*ServiceProxy(self.link, self.handle, in_time).extend(self._seconds))
        except GdsError as error:
            # A machine that is frozen, or cut off, closes no connection, so only this ends a read from it.
            if isinstance(error, CallerError) or time.monotonic() > self._expires:
                self.ended.cancel(error)

    def keep(self) -> Self:
        """Renew it in a thread of its own, and also now unless it was made with a lifetime that will do."""
        threads.start(self._begun()._renew_until_ended, "lease")
        return self

    def release(self) -> None:
        self.ended.cancel(Terminated("We have ended the session."))

    def _renew_until_ended(self) -> None:
        with suppress(GdsError):
            while True:
                self.ended.pause(self.seconds_between_renewals)
                self.try_to_renew()


def reply_deadline() -> AbstractContextManager[Cancellation]:
    return Cancellation().or_after(_REPLY_SECONDS, TransferFailed("It does not answer."))
