"""Which errors can pass by themselves. They may come from another site, so only their code and message are known."""

import re

from gds import errors
from gds.errors import GdsError
from gds.jobs.standing import Status

# The limits that others, or the time of day, fill. A fault names its limit.
_OF_A_BUSY_SITE = {
    *("running_requests", "user_requests", "running_transfers", "open_transactions", "user_transactions"),
    *("instances", "user_sessions", "jobs", "user_jobs", "kept_results", "user_kept_results"),
    *("kept_queries", "federated_queries", "kept_downloads", "schema_readings", "xslt_processes", "xpath_processes"),
    *("quota_rows", "quota_megabytes", "queue_length", "queue_seconds", "idle_seconds"),
    *("spool_megabytes", "message_memory_megabytes", "anonymous_memory_megabytes"),
}
# A session that has died with its server gives these, and the next attempt has a new one. So does a service that is
# gone for good, and that gives the same again.
_DOUBTFUL = (errors.NoSuchService, errors.ServiceHasTerminated, errors.NoSuchStream, errors.TransactionLost)
_TRIES_IN_DOUBT = 4
_CLASH = re.compile("deadlock|could not serialize|lock wait timeout|lock timeout|file locked", re.IGNORECASE)


def may_pass(error: GdsError, repeats: int) -> bool:
    """`repeats` is how many attempts in a row have had an error of this code before."""
    match error:
        case errors.QueueFull():
            return False
        case errors.TimeLimitExceeded() | errors.SessionBusy():
            return True
        case errors.LimitExceeded():
            return not _OF_A_BUSY_SITE.isdisjoint(re.findall(r"limits\.(\w+)", error.message))
        case errors.JobStopped():
            return f"is {Status.CANCELLED}" not in error.message
        case errors.SqlError():
            return bool(_CLASH.search(error.message))
    if isinstance(error, _DOUBTFUL):
        return repeats + 1 < _TRIES_IN_DOUBT
    return not isinstance(error, errors.CallerError)
