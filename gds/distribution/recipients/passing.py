"""Tells a service's refusals that may pass from those that stand."""

from collections.abc import Iterator
from contextlib import contextmanager

from gds.errors import GdsError, JobStopped, LimitExceeded, NoSuchStream, TransactionLost, TransferFailed


@contextmanager
def retrying(*also: type[GdsError]) -> Iterator[None]:
    """A job gives up at a CallerError, which a recipient that is busy, stopped or over its quota also answers."""
    try:
        yield
    except (LimitExceeded, JobStopped, NoSuchStream, TransactionLost, *also) as error:
        raise TransferFailed(
            f"The recipient cannot take the delivery now ({error.code}): {error.message}", hint=error.hint
        ) from None
