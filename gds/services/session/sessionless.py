"""Runs a perform document for a caller who has no session, as the addresses under `/data/` do.

Nothing is stored but the audit record, so any server of a site can answer. The engine is the sessions' own, and with it
come their rights, logins, limits, queue and quotas.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self, cast

from gds import markup
from gds.builder.document import Document
from gds.container.access.caller import Caller
from gds.container.calls.link import record_refusal
from gds.container.ogsi.container import Container
from gds.container.ogsi.service import StreamedReply
from gds.core.threads import Steps, without_pauses
from gds.errors import BadDocument, GdsError, NotFound, ServerRestarted, nearest, to_public_error
from gds.perform.activity import Output, Scope
from gds.perform.engine import Engine
from gds.perform.plan import Plan
from gds.perform.run import Run, RunStatus
from gds.perform.streams import InputStreamPort
from gds.perform.transactions import RequestTransaction
from gds.services.session.transport import streamed
from gds.soap import addresses

# How long a server that stops waits for a cancelled request to clean up, which may need a remote server.
_CLEAN_UP_SECONDS = 30
# After this, another thread watches the time limit and the caller's rights.
_UNSUPERVISED_SECONDS = 1

# It is given a plan before that runs, and returns the form in which its result is to be read, or raises a refusal.
ChooseOutput = Callable[[Plan], Output]


class SessionlessRequests:
    """The running requests of one resource that belong to no session."""

    def __init__(self, engine: Callable[[], Engine]) -> None:
        """`engine` gives the one for the settings that are in force."""
        self.engine = engine
        self._running: dict[object, Run] = {}
        self._is_stopped = False
        self._admitting = threading.Lock()

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    def admit(self, plan: Plan, check: Callable[[], object] | None) -> Run:
        """A request for the caller to start. It is stopped if `check` ever raises a denial."""
        enforcement = ExitStack()

        def on_change(status: RunStatus, _: GdsError | None) -> None:
            if status is not RunStatus.PROCESSING:
                enforcement.close()
                self._running.pop(enforcement, None)

        with self._admitting:
            if self._is_stopped:
                raise _stopping()
            run = self._running[enforcement] = self.engine().admit(
                plan, RequestTransaction(plan.scope.resource), on_change
            )
            if check:
                enforcement.enter_context(plan.scope.container.access.enforcing(check, run.cancellation.cancel))
        return run

    def stop(self) -> None:
        with self._admitting:
            self._is_stopped, running = True, list(self._running.copy().values())
        for run in running:
            run.cancellation.cancel(_stopping())
            run.start()
        for run in running:
            run.wait(_CLEAN_UP_SECONDS)


class _Factory(Protocol):
    sessionless: SessionlessRequests


def requests_of(container: Container, resource: str) -> SessionlessRequests | None:
    """None if the site has no such resource. Nobody is admitted."""
    factory = container.deployed.get(addresses.factory(resource))
    return cast(_Factory, factory).sessionless if hasattr(factory, "sessionless") else None


def readable_resources(container: Container, caller: Caller) -> list[str]:
    return [name for name in container.access.resource_names if container.access.may_read(caller, name)]


@dataclass(frozen=True)
class ResourceAccess:
    """One caller's use of one resource, for the length of an HTTP request."""

    name: str
    caller: Caller
    # What the audit record names as the service that was called.
    door: str
    _requests: SessionlessRequests
    _check: Callable[[], object] | None

    @classmethod
    def open(
        cls, container: Container, name: str, caller: Caller, door: str, check: Callable[[], object] | None = None
    ) -> Self:
        """Admit a caller who has just been identified, or raise. A hidden resource is refused like an absent one.

        While a request runs, `check` can stop it by raising NotAuthenticated or NotPermitted.
        """
        if not (requests := requests_of(container, name)):
            container.access.check_may_learn_of_absence(caller, name)
            known = readable_resources(container, caller)
            raise NotFound(f"There is no resource '{name}'.", hint=nearest(name, known))
        container.access.check_read(caller, name)
        return cls(name, caller, door, requests, check)

    @property
    def engine(self) -> Engine:
        return self._requests.engine()

    @cached_property
    def scope(self) -> Scope:
        """The resource through the caller's own login."""
        return self.engine.scope_for(self.caller)

    @property
    def may_write(self) -> bool:
        try:
            self.scope.check_writable()
        except GdsError:
            return False
        return True

    def stream(self, document: Document | bytes, choose: ChooseOutput | None = None) -> StreamedReply:
        """The document's one result, as a route's response. The request ends only if that is read or abandoned."""
        return without_pauses(self.stream_in_steps(document, choose))

    def stream_in_steps(self, document: Document | bytes, choose: ChooseOutput | None = None) -> Steps[StreamedReply]:
        yield
        with self._preparing(document) as plan:
            output = (choose or only_output)(plan)
            yield
            run = self._requests.admit(plan, self._check)
        if not plan.only_answers:
            run.start()
        return streamed(run, run.attend(_result(run, output)), output.media_type)

    @contextmanager
    def reading(self, document: Document | bytes, choose: ChooseOutput | None = None) -> Iterator[Iterator[bytes]]:
        """The chunks of the document's one result. Leaving the block before their end stops the request."""
        reply = self.stream(document, choose)
        try:
            yield reply.chunks
        finally:
            reply.abandon()

    def fetch(self, document: Document | bytes) -> bytes:
        """The one result of a quick document, run on this thread. It must be known to be under 2 MB."""
        reply, timer = self.stream(document), self.engine.scope.container.timer
        if work := reply.pending:
            timer.add(work.start, time.monotonic() + _UNSUPERVISED_SECONDS)
            try:
                without_pauses(work.run_inline())
            finally:
                timer.drop(work.start)
        return b"".join(reply.chunks)

    def call(self, document: Document | bytes, chunks: Iterable[bytes] | None = None) -> bytes:
        """Run the document to its end, and give its short results, joined. `chunks` feed its one inputStream."""
        with self._preparing(document) as plan:
            if len(plan.input_streams) != (chunks is not None):
                raise BadDocument("The document must have an inputStream exactly if there is something to send.")
            run = self._requests.admit(plan, self._check)
        run.start()
        try:
            if chunks is not None:
                port = InputStreamPort(run, plan.input_streams[0])
                for chunk in chunks:
                    port.write(chunk)
                port.end()
            results = b"".join(chunk for name in plan.streams for chunk in run.read(name))
        except Exception as error:
            run.cancellation.cancel(to_public_error(error))
            run.wait()
            raise
        run.wait()
        if run.error:
            raise run.error.at()
        return results

    def check(self, document: Document | bytes, choose: ChooseOutput | None = None) -> Output:
        """Raise all that `stream` would refuse before it uses the resource. Nothing runs."""
        with self._preparing(document) as plan:
            return (choose or only_output)(plan)

    @contextmanager
    def _preparing(self, document: Document | bytes) -> Iterator[Plan]:
        """A refusal, also one by the block, gets the audit record that a session would give it."""
        request = markup.parse(b"<perform>%b</perform>" % bytes(document))
        try:
            # With no service, the sandbox lets no process serve two requests.
            _, plan = self.engine.prepare(request, {}, self.caller, "")
            if not plan:
                raise BadDocument("Only a session can store a request, or keep a transaction.")
            plan.service = self.door
            yield plan
        except GdsError as error:
            container = self.engine.scope.container
            record_refusal(container, self.caller, addresses.factory(self.name), request, error, self.door)
            raise


def only_output(plan: Plan) -> Output:
    if len(plan.results) != 1 or plan.input_streams:
        raise BadDocument(f"Without a session, a request takes no stream and gives 1 result, not {len(plan.results)}.")
    return plan.outputs[plan.results[0].input.source]


def _result(run: Run, output: Output) -> Iterator[bytes]:
    yield from run.read(run.plan.results[0].name, output=output)


def _stopping() -> GdsError:
    return ServerRestarted("The server is stopping, or the resource has been withdrawn.", hint="Ask again shortly.")
