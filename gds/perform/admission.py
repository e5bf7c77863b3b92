"""The places that a request needs, from asking for them to giving them back."""

from contextlib import ExitStack

from gds.core.cancellation import Cancellation
from gds.perform.plan import Plan
from gds.perform.transactions import RequestTransaction, SessionWork


class Admission:
    """Making one refuses what cannot even queue, and never blocks. The request's own thread does the waiting.

    Work that others may be waiting for never queues behind them. The other end of a transfer holds a place until
    it is served, so transfers have places of their own. An open transaction holds locks, and has its place already.
    """

    def __init__(self, plan: Plan, work: RequestTransaction) -> None:
        self._scope = scope = plan.scope
        self._held = ExitStack()
        self._ticket = None
        # Those that need the resource take turns at it. The others all run at once.
        self._processes = sum(it.processes for it in plan.activities if not it.needs)
        self._processes += max((it.processes for it in plan.activities if it.needs), default=0)
        in_transaction = isinstance(work, SessionWork)
        self._may_wait = not (in_transaction or any(it.transfers for it in plan.activities))
        quotas, user = scope.container.quotas, scope.caller.name
        self.memory = scope.container.memory.reserve(user, plan.document, plan.holder)
        try:
            if self._may_wait:
                self._ticket = quotas.semaphore("running_requests", scope.name).queue(user)
            elif not in_transaction:
                self._ticket = quotas.semaphore("running_transfers", scope.name).take(user)
        except BaseException:
            self.memory.release()
            raise

    @property
    def is_immediate(self) -> bool:
        """Whether `wait` has nothing to wait for."""
        return not self._processes and (not self._ticket or self._ticket.is_granted)

    def wait(self, cancellation: Cancellation) -> None:
        if self._ticket:
            self._ticket.wait(cancellation)
        if self._processes:
            self._held.enter_context(self._scope.sandbox.reserved(self._processes, cancellation, self._may_wait))

    def hurry(self) -> None:
        """A transfer has come for one of the request's streams, and may hold up those ahead in the queue."""
        if self._ticket:
            transfers = self._scope.container.quotas.semaphore("running_transfers", self._scope.name)
            self._ticket.semaphore.move(self._ticket, transfers)

    def release(self) -> None:
        self._held.close()
        self.memory.release()
        if self._ticket:
            self._ticket.release()
