"""One running request: a thread for each activity, and a supervisor that sees them all to a single outcome.

A request that only answers its caller may begin inline instead: the caller's thread runs one activity after another,
and supervises. If that turns out long, the rest is handed over to threads.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from enum import StrEnum
from functools import partial
from typing import TypeVar

from gds.container.access.caller import Caller
from gds.container.audit.record import WriteOutcome
from gds.core.cancellation import Cancellation
from gds.core.threads import Steps, Task
from gds.errors import (
    GdsError,
    NoSuchStream,
    NotPermitted,
    Terminated,
    TimeLimitExceeded,
    logging_errors,
    nearest,
    to_public_error,
)
from gds.perform.activity import Activity, Output
from gds.perform.admission import Admission
from gds.perform.caller_timeout import IdleWatchdog
from gds.perform.ledger import CommittedRequest, LedgerEntry
from gds.perform.plan import Plan
from gds.perform.provenance import Provenance
from gds.perform.transactions import RequestTransaction
from gds.perform.wiring import ActivityContext, ActivityProgress, Wiring
from gds.resources.relational import Ledger

T = TypeVar("T")
Encoder = Callable[[Iterator[bytes], Output], Iterator[bytes]]
OnChange = Callable[["RunStatus", GdsError | None], None]

# How much of its reply the caller's thread writes with no other thread to watch the clock.
_INLINE_BYTES = 256 << 10
# Its slot may be held by a request that is taking its steps on the same thread.
_STEPS_FOR_A_SLOT = 64


class RunStatus(StrEnum):
    """The status of a session's request, as `requestStatus` shows it."""

    IDLE = "IDLE"
    PROCESSING = "PROCESSING"
    COMPLETED = "COMPLETED"
    ERROR = "ERROR"
    TERMINATED = "TERMINATED"


class Run:
    """One running request."""

    def __init__(
        self, plan: Plan, work: RequestTransaction, admission: Admission, on_start: Callable[[], None], on_end: OnChange
    ) -> None:
        """`on_start` is called once the request has been handed to threads."""
        self.plan, scope = plan, plan.scope
        self.cancellation = Cancellation()
        self.status = RunStatus.PROCESSING
        self.error: GdsError | None = None
        self.guests: set[Caller] = set()
        self._fencing_token = scope.container.lease.fence
        self.watchdog = IdleWatchdog(scope.limits.idle_seconds)
        self.admission = admission
        self._deadline = time.monotonic() + scope.limits.query_seconds
        self._wiring = Wiring(plan, work, self.cancellation)
        self.provenance = Provenance(self._wiring)
        self._results = {result.name: result for result in plan.results}
        self._receipts = {name for name in self._results if plan.in_background and self.output_of(name).receipt}
        self._unclaimed = set(self._results)
        self._unread = self._results.keys() - self._receipts
        self._over = threading.Event()
        self._on_start, self._on_end = on_start, on_end
        self._threads = scope.container.threads
        self._tasks: list[Task] = []
        self._watched = ExitStack()
        # If the request is a retry, what its id has committed.
        self._first: CommittedRequest | None = None
        self._has_a_sender = False
        self._unstarted: deque[Activity] | None = None
        self._launching = threading.Lock()
        # Taken for good by the thread that supervises.
        self._supervising = threading.Lock()
        self._has_run_inline = False
        self._postponed: list[Callable[[], None]] | None = None
        # A caller may send all its input before it asks for any result.
        for result in plan.results:
            self._wiring.pipes[result.input].postponed = any(activity.in_background for activity in plan.activities)

    def start(self) -> None:
        """Hand all that has not begun to threads. It does not wait for them."""
        if self._supervising.acquire(blocking=False):
            try:
                self._threads.start(self._supervise, "request")
            except Exception as error:
                # With no thread to be had, this one cleans up.
                self._fail(error)
                self._supervise()

    def run_inline(self) -> Steps[bool]:
        """Run the activities with no threads of their own, and say whether all have succeeded.

        Nothing watches the clock or empties a pipe meanwhile, so if this takes long another thread must call `start`.
        """
        if not self.admission.memory.size:
            with self._launching:
                if self._unstarted is None:
                    self.provenance.announce()
        for _ in range(_STEPS_FOR_A_SLOT):
            yield
            if self.admission.has_slot:
                break
        while True:
            with self._launching:
                if self._supervising.locked():
                    return False
                if not (unstarted := self._begin()) or self.cancellation.reason:
                    self._has_run_inline = not self.cancellation.reason
                    return self._has_run_inline
                self._tasks.append(task := Task(partial(self._perform, unstarted.popleft()), "activity"))
            task.run()

    def read_inline(self, read: Callable[[], T]) -> Steps[T]:
        """If `read` takes the whole reply, the request ends in it, and its record is written a step later."""
        yield
        postponed: list[Callable[[], None]] = []
        self._postponed = postponed
        try:
            try:
                reply = read()
            finally:
                self._postponed = None
            yield
            return reply
        finally:
            for write in postponed:
                with logging_errors():
                    write()

    def attend(self, reply: Iterator[bytes]) -> Iterator[bytes]:
        """The chunks of the reply. Their reader supervises a request that has run inline, unless they are many."""
        if not self._has_run_inline:
            self.start()
        size = 0
        try:
            for chunk in reply:
                if (size := size + len(chunk)) >= _INLINE_BYTES:
                    self.start()
                yield chunk
        except Exception as error:
            self._fail(error)
            self.start()
            self.wait()
            raise

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the request is over, with its sinks committed or cleaned up."""
        return self._over.wait(seconds)

    def read(self, name: str, encode: Encoder | None = None, output: Output | None = None) -> Iterator[bytes]:
        """Claim a result, which has one reader. The last one to be read ends only if the whole request does.

        `output` stands in for the result's own, to have its rows in another format.
        """
        if name in self._receipts:
            return self._receipt(name)
        with self._wiring.pipe_group.lock:
            if name not in self._results:
                raise NoSuchStream(f"The request has no stream '{name}'.", hint=nearest(name, self._results))
            if name not in self._unclaimed:
                raise NoSuchStream(f"The stream '{name}' has been read.", hint="Run the request again.")
            self._unclaimed.remove(name)
            self._wiring.pipes[self._results[name].input].postponed = False
        return self.watchdog.reading(self._chunks(name, encode, output or self.output_of(name)))

    def note_sender(self) -> None:
        """An input stream has begun."""
        if not self._has_a_sender:
            self._has_a_sender = True
            self._wiring.pipe_group.wake()

    def output_of(self, name: str) -> Output:
        return self.plan.outputs[self._results[name].input.source]

    def activities(self) -> list[ActivityProgress]:
        return [self._wiring.progress_of(activity, self._unread) for activity in self.plan.activities]

    def results(self) -> list[ActivityProgress]:
        return list(map(self._progress_of_result, self._results))

    def _progress_of_result(self, name: str) -> ActivityProgress:
        link = self._results[name].input
        if name in self._receipts:
            size = len(self._wiring.receipts[link.source])
            return ActivityProgress(name, self.status is RunStatus.COMPLETED, None, size)
        return ActivityProgress(name, name not in self._unread, None, self._wiring.bytes_read[link])

    def _receipt(self, name: str) -> Iterator[bytes]:
        if self.output_of(name).aside:
            # As a waiting reader, we have the results that hold up its activity spooled.
            list(self._wiring.pipes[self._results[name].input])
        else:
            self._await_outcome()
        yield self._wiring.receipts[self.output_of(name).name]

    def _chunks(self, name: str, encode: Encoder | None, output: Output) -> Iterator[bytes]:
        chunks = self._wiring.read(self._results[name].input, output)
        try:
            yield from encode(chunks, output) if encode else chunks
        except Exception as error:
            producer = self._wiring.producers.get(output.name)
            self.cancellation.cancel(to_public_error(error).at(producer.name if producer else None, output.line))
        else:
            with self._wiring.pipe_group.lock:
                self._unread.remove(name)
                self._wiring.pipe_group.wake()
                others_remain = bool(self._unread)
            if others_remain:
                return
        self._await_outcome()

    def _await_outcome(self) -> None:
        if self._supervising.acquire(blocking=False):
            self._conclude(self._postponed)
        self.wait()
        if self.error:
            raise self.error.at()

    def _supervise(self) -> None:
        try:
            self._on_start()
            access = self.plan.scope.container.access
            self._watched.enter_context(access.enforcing(self._check_rights, self.cancellation.cancel))
            self._watched.enter_context(self.cancellation.calling(self._wiring.pipe_group.wake))
        except Exception as error:
            self._fail(error)
        with self._launching:
            unstarted = self._begin()
            try:
                while unstarted and not self.cancellation.reason:
                    self._tasks.append(self._threads.start(partial(self._perform, unstarted.popleft()), "activity"))
            except Exception as error:
                self._fail(error)
        self._conclude()

    def _begin(self) -> deque[Activity]:
        """Record and admit the request, once. It gives the activities that have yet to start."""
        if self._unstarted is None:
            self._unstarted = deque()
            try:
                self.provenance.begin()
                self.cancellation.check()
                self.admission.wait(self.cancellation)
                self._deadline = time.monotonic() + self.plan.scope.limits.query_seconds
                self.watchdog.note()
                self._replay()
                finished = self._wiring.finished
                self._unstarted += [activity for activity in self.plan.activities if activity not in finished]
            except Exception as error:
                self._fail(error)
        return self._unstarted

    def _fail(self, error: Exception) -> None:
        self.cancellation.cancel(to_public_error(error))
        self._wiring.pipe_group.wake()

    def _conclude(self, postponed: list[Callable[[], None]] | None = None) -> None:
        """With `postponed`, the function that writes the audit record is put there, for the caller to call."""
        try:
            with self._watched:
                self._await(lambda: len(self._wiring.finished) == len(self.plan.activities) and not self._unread)
                if self._wiring.work.is_final or self._wiring.sinks:
                    self._check_rights()
                if self.plan.entry:
                    self._record_or_compare(self.plan.entry)
        except Exception as error:
            self._fail(error)
        for task in self._tasks:
            task.wait()
        try:
            self.error = self._settle_sinks(self.cancellation.reason)
            self._wiring.close()
            with logging_errors():
                write_record = self.provenance.finish(self.error, self._unread)
                if postponed is None:
                    write_record()
                else:
                    postponed.append(write_record)
            self._on_end(self._outcome(), self.error)
        finally:
            self.status = self._outcome()
            self._over.set()

    def _check_rights(self) -> None:
        self.plan.check_rights()
        for guest in self.guests.copy():
            self.plan.scope.container.access.check_is_current(guest)

    def _in_time(self) -> AbstractContextManager[Cancellation]:
        """For the supervisor's own calls, during which it cannot watch the clock."""
        return self.cancellation.or_after(self._deadline - time.monotonic(), self._too_slow())

    def _too_slow(self) -> GdsError:
        seconds = self.plan.scope.limits.query_seconds
        return TimeLimitExceeded(f"The request took more than {seconds:g} s (limits.query_seconds).")

    def _ledger(self, cancellation: Cancellation) -> Ledger:
        if not isinstance(ledger := self._wiring.work.view(True, cancellation), Ledger):
            raise NotPermitted("This kind of resource can keep no ledger, so a request cannot have a requestId.")
        return ledger

    def _record_or_compare(self, entry: LedgerEntry) -> None:
        inputs = {output.name: self._wiring.tallies[output].sha256 for output in self.plan.outside_inputs}
        if self._first:
            self._first.check_inputs(inputs)
        if not self._first or (inputs and self._first.inputs is None):
            with self._in_time() as in_time:
                entry.record(self._ledger(in_time), CommittedRequest(self._wiring.receipts, inputs), in_time)

    def _replay(self) -> None:
        """If the request's id has committed before, give its receipts again instead of writing."""
        if not self.plan.entry:
            return
        gives_nothing = not self._unread and all(activity.outputs for activity in self.plan.activities)
        if gives_nothing and self.plan.input_streams:
            # A sender that died before it began would leave its id locked, against its own retry.
            self._await(lambda: self._has_a_sender)
        with self._in_time() as in_time:
            self._first = self.plan.entry.claim(self._ledger(in_time), in_time)
        if self._first:
            self.provenance.writes = WriteOutcome.SKIPPED
            self._wiring.skip_writers(self._first.receipts)

    def _await(self, condition: Callable[[], bool]) -> None:
        wiring = self._wiring
        with wiring.pipe_group.lock:
            while not wiring.pipe_group.woken.wait_for(
                lambda: self.cancellation.reason or condition(),
                min(self._deadline - time.monotonic(), self.watchdog.poll_seconds),
            ):
                if time.monotonic() >= self._deadline:
                    raise self._too_slow()
                inputs = [stream.name for stream in self.plan.input_streams if not stream.has_ended]
                ready = {name for name, result in self._results.items() if wiring.pipes[result.input].awaits_reader}
                results = sorted(self._unread - (self._unclaimed - ready))
                self.watchdog.check(inputs + results)
        self.cancellation.check()

    def _perform(self, activity: Activity) -> None:
        try:
            with (context := ActivityContext(self._wiring, activity)).held:
                activity.run(context)
        except Exception as error:
            failure = to_public_error(error).at(activity.name, activity.line)
            if self._first and activity.origin:
                failure.hint = "A request has committed under this requestId, so this one only compares its data."
            self.cancellation.cancel(failure)
        else:
            self._wiring.finish(activity)

    def _settle_sinks(self, failure: GdsError | None) -> GdsError | None:
        """Commit all or abort all, the resource first. Once that is done, only a sink's failure stops the rest."""
        work = self._wiring.work
        committed = [writer.name for writer in self.plan.writers] if work.is_final else []
        if not failure and work.is_final:
            try:
                self._fencing_token.check()
                with self._in_time() as in_time:
                    work.commit(in_time)
                self.provenance.note_commit(None)
            except Exception as error:
                self.provenance.note_commit(failure := to_public_error(error))
        for activity, sink in sorted(self._wiring.sinks, key=lambda held: self.plan.activities.index(held[0])):
            if not failure:
                try:
                    self._fencing_token.check()
                    sink.commit()
                    committed.append(activity.name)
                    self.provenance.published.add(activity)
                    continue
                except Exception as error:
                    failure = to_public_error(error).at(activity.name, activity.line)
                    if committed:
                        failure.hint = f"These had already taken effect, whole: {', '.join(committed)}."
            with logging_errors():
                sink.abort()
        return work.fail(failure) if failure else None

    def _outcome(self) -> RunStatus:
        if not self.error:
            return RunStatus.COMPLETED
        return RunStatus.TERMINATED if isinstance(self.error, Terminated) else RunStatus.ERROR
