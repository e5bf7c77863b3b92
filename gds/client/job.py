"""A job at a site, as its creator follows and steers it."""

import time
from dataclasses import dataclass
from datetime import datetime
from typing import Self

import requests

from gds import markup
from gds.client import rules
from gds.client.stub import OPERATION_TIMEOUT, reaching
from gds.errors import GdsError, JobStopped
from gds.markup import GDS, OGSI, Element, element
from gds.ogsi import faults
from gds.soap import envelope

_SECONDS_BETWEEN_LOOKS = 0.1


@dataclass(frozen=True)
class JobState:
    id: str
    kind: str
    status: str
    runs: int
    runs_asked: int
    failures: int
    bytes_moved: int
    rows_moved: int
    next_run: datetime | None
    last_error: GdsError | None

    @classmethod
    def of(cls, node: Element) -> Self:
        text = {markup.local_name(it): it.text or "" for it in node}
        counts = (int(text[it]) for it in ("runs", "runsAsked", "failures", "bytesMoved", "rowsMoved"))
        next_run = datetime.fromisoformat(text["nextRun"]) if "nextRun" in text else None
        error = None if (fault := node.find("{*}lastError/*")) is None else faults.from_xml(fault)
        return cls(text["id"], text["kind"], text["status"], *counts, next_run, error)  # type: ignore[arg-type, call-arg]


def call(http: requests.Session, address: str, request: Element) -> Element:
    with reaching(address):
        message, headers = envelope.around(markup.serialise(request)), {"Content-Type": envelope.CONTENT_TYPE}
        return envelope.reply_in(http.post(address, message, headers=headers, timeout=OPERATION_TIMEOUT).content)


@dataclass(frozen=True)
class Job:
    id: str
    http: requests.Session

    @classmethod
    def create(cls, http: requests.Session, service: str, operation: str, **terms: object) -> Self:
        return cls(JobState.of(call(http, service, rules.written(operation, terms))[0]).id, http)

    def service_data(self, *names: str) -> list[Element]:
        query = element(OGSI("queryByServiceDataNames"), *(element(OGSI("name"), it) for it in names))
        request = element(OGSI("findServiceData"), element(OGSI("queryExpression"), query))
        return call(self.http, self.id, request).findall("{*}result/*/*")

    def state(self) -> JobState:
        return JobState.of(self.service_data("job")[0])

    def alter(self, **terms: object) -> JobState:
        return self._steer("alter", rules.written(self.state().kind, terms))

    def start(self) -> JobState:
        return self._steer("start")

    def stop(self) -> JobState:
        return self._steer("stop")

    def run(self) -> JobState:
        """Ask for a run now. `wait` waits for it."""
        return self._steer("run")

    def cancel(self) -> JobState:
        return self._steer("cancel")

    def drop(self) -> None:
        call(self.http, self.id, element(OGSI("destroy")))

    def wait(self) -> JobState:
        """Until the runs that have been asked for, or else the first, are over. It raises the error of a failed job."""
        runs = max((state := self.state()).runs_asked, 1)
        while state.runs < runs:
            if state.status in ("STOPPED", "FAILED", "CANCELLED"):
                raise (state.status == "FAILED" and state.last_error) or JobStopped(
                    f"The {state.kind} is {state.status}."
                )
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            state = self.state()
        return state

    def _steer(self, operation: str, *content: Element) -> JobState:
        return JobState.of(call(self.http, self.id, element(GDS(operation), *content))[0])
