"""The slots and memory that a request needs, from asking for them to giving them back."""

from contextlib import ExitStack

from gds.core.cancellation import Cancellation
from gds.perform.plan import Plan
from gds.perform.transactions import LongTransaction, RequestTransaction


class Admission:
    """A request's claim on slots and memory. Making one refuses what cannot even queue, and never blocks.

    Work that others may be waiting for never queues behind them. The other end of a transfer holds a slot until it is
    served, so transfers have slots of their own. An open transaction holds locks, and has its slot already.
    """

    def __init__(self, plan: Plan, work: RequestTransaction) -> None:
        self._scope = scope = plan.scope
        self._held = ExitStack()
        self._ticket = None
        # Those that need the resource take turns at it. The others all run at once.
        self._processes = sum(activity.processes for activity in plan.activities if not activity.needs)
        self._processes += max((activity.processes for activity in plan.activities if activity.needs), default=0)
        in_transaction = isinstance(work, LongTransaction)
        self._may_wait = not (in_transaction or any(activity.transfers for activity in plan.activities))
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
    def has_slot(self) -> bool:
        return not self._ticket or self._ticket.is_granted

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
