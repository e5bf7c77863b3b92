"""Which errors can pass by themselves. They may come from another site, so only their code and message are known."""

import re

from gds import errors
from gds.errors import GdsError

# A session that has died with its server gives these, and the next attempt has a new one. So does a service that is
# gone for good, and that gives the same again.
_DOUBTFUL = (errors.NoSuchService, errors.ServiceHasTerminated, errors.NoSuchStream, errors.TransactionLost)
_TRIES_IN_DOUBT = 4
# By the codes that we add to a database's words, which may be in any language and may quote any name.
_CLASH = re.compile(r"\(SQLSTATE (40001|40P01|55P03)\)|\(error (1020|1205|1213)\)")


def may_pass(error: GdsError, repeats: int) -> bool:
    """`repeats` is how many attempts in a row have had an error of this code before."""
    match error:
        case errors.JobCancelled():
            return False
        case errors.TimeLimitExceeded() | errors.SiteBusy() | errors.SessionBusy() | errors.JobStopped():
            return True
        case errors.SqlError():
            return bool(_CLASH.search(error.message))
    if isinstance(error, _DOUBTFUL):
        return repeats + 1 < _TRIES_IN_DOUBT
    return not isinstance(error, errors.CallerError)
