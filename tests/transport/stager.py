"""The guard, staging and one remote, with no site around them."""

from contextlib import ExitStack
from urllib.parse import quote

import pytest

from gds.container.staging import StagedDelivery, Staging
from gds.container.state.database import open_state
from gds.container.state.lease import Lease
from gds.container.state.tables import staged_files
from gds.core.cancellation import Cancellation
from gds.core.disk import Spool
from gds.core.settings import Remote, Server
from gds.transport.guard import Remotes


class Stager:
    def __init__(self, remote, state, spool):
        self.remotes = Remotes({"store": Remote(**remote)})
        self.staging = Staging(self.remotes, state, Lease(state, Server(), "", ""))
        self.cancellation = Cancellation()
        self._root, self._state, self._spool = remote["url"], state, spool

    def stage(self, name, chunks):
        """As the engine does, it aborts a delivery that fails."""
        address = self.remotes.locate(self._root + quote(name), write=True)
        delivery = StagedDelivery(self.staging, self._spool, address, self.cancellation)
        self._or_abort(delivery, delivery.stage, self.remotes.target(address), iter(chunks))
        return delivery

    def commit(self, delivery):
        self._or_abort(delivery, delivery.commit)

    def deliver(self, name="file", chunks=(b"data",)):
        self.commit(self.stage(name, chunks))

    def read(self, name="file"):
        return self.remotes.read(self.remotes.locate(self._root + quote(name)), self.cancellation)

    def recorded(self):
        with self._state.transaction() as state:
            return list(state.scalars(staged_files.select()))

    def _or_abort(self, delivery, step, *arguments):
        try:
            step(*arguments)
        except Exception:
            delivery.abort()
            raise


@pytest.fixture
def stager(tmp_path_factory):
    with ExitStack() as stack:
        state = stack.enter_context(open_state(Server(state_dir=(folder := tmp_path_factory.mktemp("state")))))
        yield lambda remote, **changes: Stager(remote | changes, state, Spool(folder, 100))
