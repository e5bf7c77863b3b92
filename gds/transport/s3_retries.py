"""When a request to S3 is sent again. The rules are botocore's, whose own classes for them are not public."""

import random
import time

from gds.core.cancellation import Cancellation
from gds.transport.http import TRANSFER_SECONDS

_ATTEMPTS = 5
_TRANSIENT_STATUSES = (500, 502, 503, 504)
# InternalError and ServiceUnavailable may also come with status 200, from a completion that had begun to answer.
_TRANSIENT_CODES = ("RequestTimeout", "PriorRequestNotComplete", "InternalError", "ServiceUnavailable")
_THROTTLING_CODES = ("SlowDown", "Throttling", "RequestThrottled", "RequestLimitExceeded", "BandwidthLimitExceeded")


def is_transient(status: int, code: str | None) -> bool:
    return status in (429, *_TRANSIENT_STATUSES) or code in (*_TRANSIENT_CODES, *_THROTTLING_CODES)


class S3Retries:
    """The attempts at one request. Each method says whether to make another, and has then waited for it."""

    def __init__(self, cancellation: Cancellation) -> None:
        self._cancellation = cancellation
        self._failures = 0
        self._first_failure = 0.0

    def after_answer(self, status: int, code: str | None) -> bool:
        return is_transient(status, code) and self._back_off(1)

    def after_no_answer(self) -> bool:
        return self._back_off(0.05)

    def _back_off(self, base_seconds: float) -> bool:
        """Exponentially, with full jitter. A server that stays silent is not waited for five times."""
        self._failures += 1
        self._first_failure = self._first_failure or time.monotonic()
        if self._failures >= _ATTEMPTS or time.monotonic() - self._first_failure >= TRANSFER_SECONDS:
            return False
        self._cancellation.pause(random.random() * base_seconds * 2 ** (self._failures - 1))
        return True
