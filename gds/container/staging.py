"""Makes a delivery whole or absent: staged while its request runs, and published only on commit."""

import hashlib
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain

import sqlalchemy

from gds.container.state.database import StateDatabase
from gds.container.state.lease import Lease
from gds.container.state.tables import instances, staged_files
from gds.core import threads
from gds.core.cancellation import Cancellation
from gds.core.disk import Spool
from gds.core.timer import Periodic, Timer
from gds.errors import GdsError, Terminated, TransferFailed
from gds.transport.base import Address, LeavesParts, Publish, Spooled, Target
from gds.transport.guard import Remotes

COMMIT_SECONDS = 120.0
# A commit may send the whole content, or have the server join its parts.
SLOWEST_BYTES_PER_SECOND = 100_000
ABORT_SECONDS = 30.0
# The request's other writes have committed, so a cancellation leaves a commit time to follow them.
GRACE_SECONDS = 5.0

log = logging.getLogger(__name__)


class Staging:
    """The register of staged parts. Each is recorded before it is made, so that a crash leaves none unswept."""

    def __init__(self, remotes: Remotes, state: StateDatabase, lease: Lease) -> None:
        self.remotes = remotes
        self._state = state
        self._lease = lease

    @contextmanager
    def sweeping(self, timer: Timer) -> Iterator[None]:
        """Remove what a server that is gone has left, in the background: a remote may be slow to answer."""
        stopping, is_shared = Cancellation(), self._state.is_shared
        # A lone server finds leftovers only at its start, and must claim them before it stages parts of its own.
        first = [] if is_shared else self._claim_leftovers()

        def sweep() -> None:
            with suppress(GdsError):
                for part in self._claim_leftovers() if is_shared else first:
                    stopping.check()
                    with suppress(GdsError):
                        self.remove(part, stopping)

        sweeper = Periodic(timer, self._lease.seconds / 5 if is_shared else math.inf, sweep, "staging")
        sweeper.start(None if is_shared else 0)
        try:
            yield
        finally:
            stopping.cancel(Terminated("The server is stopping."))
            sweeper.stop()

    def _claim_leftovers(self) -> list[str]:
        is_unkept = ~sqlalchemy.exists().where(instances.c.path == staged_files.c.keeper)
        free = staged_files.c.holder.is_(None) & is_unkept
        with (fence := self._lease.fence).transaction() as state:
            if not fence.id:
                return list(state.scalars(staged_files.select().where(is_unkept)))
            claimed = staged_files.update().where(free).values(holder=fence.id)
            return list(state.scalars(claimed.returning(staged_files.c.url)))

    def keep(self, parts: Sequence[Address], keeper: str) -> None:
        """Record parts that are to be resumed. They are not swept while the instance at the path `keeper` lives."""
        if urls := list(map(str, parts)):
            with self._lease.fence.transaction() as state:
                state.execute(staged_files.delete().where(staged_files.c.url.in_(urls)))
                state.execute(staged_files.insert(), [{"url": url, "keeper": keeper} for url in urls])

    def release(self, keeper: str) -> list[str]:
        """Make an instance's parts ordinary leftovers. The caller is to `remove` them."""
        with (fence := self._lease.fence).transaction() as state:
            released = staged_files.update().where(staged_files.c.keeper == keeper).values(keeper=None, holder=fence.id)
            return list(state.scalars(released.returning(staged_files.c.url)))

    def remove(self, url: str, cancellation: Cancellation, remotes: Remotes | None = None) -> None:
        """`remotes` are those that the part was made through, if they may have changed since."""
        remotes = remotes or self.remotes.latest
        too_slow = TransferFailed(f"The server did not answer within {ABORT_SECONDS:g} s.")
        try:
            address = remotes.locate(url, write=True)
            if isinstance(transport := remotes.transport(address), LeavesParts):
                with cancellation.or_after(ABORT_SECONDS, too_slow) as in_time:
                    transport.remove(address, in_time)
        except GdsError as error:
            log.warning("%s may be left over; the next start will look again. %s", url, error.message)
        else:
            self.forget(url)

    def record(self, url: str) -> None:
        with (fence := self._lease.fence).transaction() as state:
            state.execute(staged_files.insert().values(url=url, holder=fence.id))

    def forget(self, *urls: str) -> None:
        def delete() -> None:
            with self._state.transaction() as state:
                state.execute(staged_files.delete().where(staged_files.c.url.in_(urls)))

        if urls:
            self._state.write_eventually(delete)


class StagedDelivery:
    """One delivery to a remote: a sink to its request, and a `Draft` to its transport."""

    chunks: Iterator[bytes]
    _publish: Publish

    def __init__(self, staging: Staging, spool: Spool, address: Address, cancellation: Cancellation) -> None:
        self.address = address
        self.cancellation = cancellation
        self._staging, self._remotes = staging, staging.remotes.latest
        self._spool = spool
        self._files = ExitStack()
        self._part: str | None = None
        self._size = 0

    def stage(self, target: Target, chunks: Iterator[bytes]) -> None:
        # A query may take longer to start than a server lets a connection sit idle.
        chunks = filter(None, chunks)
        first = next(chunks, None)
        self.chunks = self._counted(chain([first] if first else [], chunks))
        self._publish = target.stage(self)

    def record(self, part: Address) -> None:
        if (url := str(part)) != self._part:
            self._staging.record(url)
            if self._part:
                self._staging.forget(self._part)
            self._part = url

    def spool(self) -> Spooled:
        digest = hashlib.sha256()
        file = self._files.enter_context(self._spool.file())
        for chunk in self.chunks:
            file.write(chunk)
            digest.update(chunk)
        file.flush()
        return Spooled(file, self._size, digest.digest())

    def commit(self) -> None:
        seconds = COMMIT_SECONDS + self._size / SLOWEST_BYTES_PER_SECOND
        too_slow = TransferFailed(
            f"{self.address} did not confirm the delivery within {seconds:.0f} s. It may yet have taken it."
        )
        with self._files, _after_grace(self.cancellation) as later, later.or_after(seconds, too_slow) as in_time:
            self._publish(in_time)
        if self._part:
            self._staging.forget(self._part)

    def abort(self) -> None:
        self._files.close()
        if self._part:
            self._staging.remove(self._part, Cancellation(), self._remotes)

    def _counted(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._size += len(chunk)
            yield chunk


@contextmanager
def _after_grace(signal: Cancellation) -> Iterator[Cancellation]:
    """A signal for the block that is raised a while after this one."""
    later = Cancellation()
    delayed = ExitStack()

    def start() -> None:
        delayed.callback(threads.start_after(GRACE_SECONDS, lambda: later.cancel(_cut_short(signal))))

    with delayed, ExitStack() as stack:
        try:
            stack.enter_context(signal.calling(start))
        except GdsError:
            start()
        yield later


def _cut_short(signal: Cancellation) -> GdsError:
    reason = signal.reason or Terminated("The request was stopped.")
    return type(reason)(f"{reason.message} The delivery was being committed, and may yet have taken effect.")
