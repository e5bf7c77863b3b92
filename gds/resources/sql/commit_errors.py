"""What a failure during a database server's commit means."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gds.core.cancellation import Cancellation
from gds.errors import DatabaseUnavailable, GdsError


@contextmanager
def committing(cancellation: Cancellation) -> Iterator[Callable[[], None]]:
    """Gives a function to call when the server has confirmed. After that, not even a cancellation is a failure."""
    confirmations: list[bool] = []
    try:
        yield lambda: confirmations.append(True)
    except GdsError as error:
        if confirmations:
            return
        if isinstance(error, DatabaseUnavailable) or cancellation.reason:
            raise DatabaseUnavailable(
                f"The commit was interrupted, and may or may not have happened. {error.message}",
                hint="Look at the data. A request with a requestId can simply be sent again.",
            ) from None
        raise
