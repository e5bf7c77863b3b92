"""Keeps a session alive while its client lives, and no longer."""

import threading
import time
from typing import Any

from gds.client.stub import Stub
from gds.errors import CallerError, GdsError
from gds.soap import lifetime


class Lease:
    def __init__(self, stub: Stub, seconds: float, first: Any) -> None:
        self._stub = stub
        self._seconds = seconds
        self._note(first)
        self._renew()
        self._released = threading.Event()
        self._thread = threading.Thread(target=self._keep_renewing, name="lease", daemon=True)
        self._thread.start()

    def release(self) -> None:
        self._released.set()

    def _note(self, window: Any) -> None:
        # Times are counted on the service's clock, which may differ from ours.
        self._clock_offset = window.timestamp.timestamp() - time.time()
        self._granted = lifetime.read(window.after) - window.timestamp.timestamp()

    def _renew(self) -> None:
        end = lifetime.spell(time.time() + self._clock_offset + self._seconds)
        self._note(self._stub.call("requestTerminationAfter", terminationTime=end))

    def _keep_renewing(self) -> None:
        while not self._released.wait(self._granted / 4):
            try:
                self._renew()
            except CallerError:
                return
            except GdsError:
                # The service may be back before the session ends. If not, the next call says so.
                continue
