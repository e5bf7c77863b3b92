"""What the back ends for database servers share: how they report a slow answer, a cut commit and a missing ledger."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from gds.core.cancellation import Cancellation
from gds.errors import DatabaseUnavailable, GdsError, NotPermitted
from gds.resources.relational import LEDGER

_CATALOG_SECONDS = 60


def catalog_time_limit(dbms: str, action: str, cancellation: Cancellation) -> AbstractContextManager[Cancellation]:
    """Bounds our own queries of the catalog. `action` completes "PostgreSQL did not ..."."""
    too_slow = DatabaseUnavailable(f"{dbms} did not {action} within {_CATALOG_SECONDS} s.")
    return cancellation.or_after(_CATALOG_SECONDS, too_slow)


def ledger_refusal(create_ledger: str) -> NotPermitted:
    return NotPermitted(
        f"A requestId needs the table {LEDGER}, which the write login can neither use nor create.",
        hint=f"The owner can run: {create_ledger}; GRANT SELECT, INSERT, UPDATE ON {LEDGER} TO LOGIN;",
    )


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
