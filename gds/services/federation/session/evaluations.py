"""An evaluation as a service below its session. It is never stored, so it costs a query next to nothing."""

import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from gds.container.access.caller import Caller
from gds.container.ogsi.instance import Instance
from gds.container.ogsi.service import GridService, response
from gds.container.ogsi.service_data import ServiceData
from gds.errors import ServiceHasTerminated, Terminated, TerminationTimeUnchanged
from gds.markup import GDS, OGSI, TYPES, Element, element
from gds.services.federation.query_state import Evaluation, Fetch, FetchState
from gds.soap.lifetime import TerminationWindow

_PREFIX = "evaluation-"
# Long enough for whoever is watching to see how it ended.
_LINGER_SECONDS = 2
_MOST_LINGERING = 16
_CLEAN_UP_SECONDS = 30


class SessionEvaluations:
    """The running and recently ended evaluations of one session."""

    def __init__(self, session: Instance) -> None:
        self._session = session
        # A session runs one query at a time, so the one that is running is the last.
        self._latest: deque[EvaluationService] = deque(maxlen=_MOST_LINGERING)

    @contextmanager
    def observe(self, evaluation: Evaluation) -> Iterator[None]:
        self._latest.append(service := EvaluationService(self._session, evaluation))
        state = FetchState.FAILED
        try:
            yield
            state = FetchState.COMPLETED
        finally:
            service.finish(state)

    def live(self) -> list["EvaluationService"]:
        return [service for service in self._latest.copy() if service.ends > time.monotonic()]

    def find(self, name: str) -> GridService | None:
        found = next((service for service in self.live() if service.path.endswith(f"/{name}")), None)
        if not found and name.startswith(_PREFIX):
            raise ServiceHasTerminated("The evaluation has ended.", hint="Its session's requestStatus says how.")
        return found


class EvaluationService(GridService):
    """The grid service that shows a query's progress. Destroying it stops the query."""

    port = "Evaluation"
    interfaces = (*GridService.interfaces, GDS("GridQueryEvaluation"))

    def __init__(self, session: Instance, evaluation: Evaluation) -> None:
        super().__init__(session.host, f"{session.path}/{_PREFIX}{secrets.token_hex(8)}")
        self.factory = self._session = session
        # By the monotonic clock.
        self.ends = math.inf
        self._evaluation = evaluation
        self._state = FetchState.RUNNING
        self._finished = threading.Event()

    def finish(self, state: FetchState) -> None:
        self._state, self.ends = state, min(self.ends, time.monotonic() + _LINGER_SECONDS)
        self._finished.set()

    def admit(self, caller: Caller, operation: str) -> None:
        """Unlike its session, it has no guests."""
        Instance.admit(self._session, caller, operation)

    def termination_time(self, tag: str = OGSI("currentTerminationTime")) -> Element:
        end = min(self._session.window.after, (now := self.host.clock()) + self.ends - time.monotonic())
        return TerminationWindow(end if self._finished.is_set() else now, end).to_xml(tag, now)

    def service_data(self, caller: Caller) -> ServiceData:
        evaluation = self._evaluation
        return super().service_data(caller) | {
            TYPES("engine"): lambda tag: [element(tag, evaluation.engine)],
            TYPES("evaluationState"): lambda tag: [element(tag, str(self._state))],
            TYPES("rowsSoFar"): lambda tag: [element(tag, str(evaluation.rows))],
            TYPES("fetch"): lambda tag: [_describe(tag, fetch) for fetch in evaluation.fetches.copy()],
            TYPES("calls"): lambda tag: [
                element(tag, str(count), attributes={"function": name})
                for name, count in evaluation.calls.copy().items()
            ],
        }

    def request_termination_after(self, request: Element, caller: Caller) -> Element:
        raise TerminationTimeUnchanged("An evaluation lives as long as its query.", hint="Destroy it to stop that.")

    request_termination_before = request_termination_after

    def destroy(self, request: Element, caller: Caller) -> Element:
        self.ends = 0
        if not self._finished.is_set():
            self._evaluation.cancellation.cancel(Terminated("The query's evaluation was destroyed."))
            self._finished.wait(_CLEAN_UP_SECONDS)
        return response(request)


def _describe(tag: str, fetch: Fetch) -> Element:
    origin = {"table": fetch.table, "fragment": fetch.fragment or None, "source": fetch.source}
    return element(tag, fetch.sql, attributes=origin | {"state": fetch.state, "rows": fetch.rows, "bytes": fetch.bytes})
