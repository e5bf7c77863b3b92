"""The one tree of errors. A code is stable, and names the same class in the server and the client."""

import difflib
import errno
import logging
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Any, ClassVar, Self


class Subcode(StrEnum):
    """The cases of an error's code that some caller handles specially. A client may ignore them."""

    # A deadlock, a serialisation failure or a lock that was not granted. The same writes may succeed later.
    CONFLICT = "conflict"
    FOREIGN_KEY = "foreign-key"
    DUPLICATE_COLUMN = "duplicate-column"
    # The address is under no remote that the caller may use.
    NO_REMOTE = "no-remote"
    # The federated source that is the error's `subject` needs a token for its own site.
    SOURCE_TOKEN = "source-token"


class GdsError(Exception):
    """A failure that says what was wrong, where, and what to do.

    The message and the hint are for people. Programs read the class, the `subcode`, and the `subject`, which is the
    setting or address that the error is about.
    """

    code: ClassVar[str] = "error"
    ogsi_fault: ClassVar[str] = "fault"
    soap_code: ClassVar[str] = "Server"

    def __init__(
        self,
        message: str,
        *,
        hint: str | None = None,
        activity: str | None = None,
        line: int | None = None,
        subcode: str | None = None,
        subject: str | None = None,
    ) -> None:
        # A message may quote the caller's input, which may be of any size.
        self.message = message if len(message) <= 4000 else f"{message[:2000]} ... {message[-1000:]}"
        super().__init__(self.message)
        self.hint = hint
        self.activity, self.line = activity, line
        self.subcode, self.subject = subcode, subject

    def replace(self, **changes: Any) -> Self:
        """A copy of the same class, with other values for some of the constructor's arguments."""
        fields = ("message", "hint", "activity", "line", "subcode", "subject")
        return type(self)(**{name: getattr(self, name) for name in fields} | changes)

    def at(self, activity: str | None = None, line: int | None = None) -> Self:
        """A copy with its place filled in. A place that is already known is more exact, and stays."""
        return self.replace(activity=self.activity or activity, line=self.line or line)

    def __str__(self) -> str:
        place = [f"activity '{self.activity}'"] if self.activity else []
        place += [f"line {self.line}"] if self.line else []
        text = f"{', '.join(place)}: {self.message}" if place else self.message
        return f"{text}\nHint: {self.hint}" if self.hint else text


class CallerError(GdsError):
    """The same call will fail again until the caller changes it."""

    code = "caller-error"
    soap_code = "Client"


class InternalError(GdsError):
    code = "internal-error"


class BadSetting(GdsError):
    code = "bad-setting"


class BadMessage(CallerError):
    code = "bad-message"


class WrongSoapVersion(BadMessage):
    code = "wrong-soap-version"
    soap_code = "VersionMismatch"


class HeaderNotUnderstood(BadMessage):
    code = "header-not-understood"
    soap_code = "MustUnderstand"


class BadDocument(CallerError):
    code = "bad-document"


class RequestIdTaken(BadDocument):
    code = "request-id-taken"


class SqlError(CallerError):
    code = "sql-error"


class TableNotEmpty(CallerError):
    code = "table-not-empty"


class TransformError(CallerError):
    code = "transform-error"


class ValueDoesNotFit(CallerError):
    code = "value-does-not-fit"


class AddressRefused(CallerError):
    code = "address-refused"


class NotAuthenticated(CallerError):
    code = "not-authenticated"


class NotPermitted(CallerError):
    code = "not-permitted"


class BadInput(CallerError):
    code = "bad-input"


class NotFound(CallerError):
    code = "not-found"


class TransactionError(CallerError):
    code = "transaction-error"


class TransactionLost(TransactionError):
    code = "transaction-lost"


class LimitExceeded(CallerError):
    code = "limit-exceeded"


class TimeLimitExceeded(LimitExceeded):
    code = "time-limit-exceeded"


class SiteBusy(LimitExceeded):
    """A limit that other work fills, or that a new period lifts. The same call may succeed later."""

    code = "site-busy"


class SessionBusy(CallerError):
    code = "session-busy"


class BadSchedule(CallerError):
    code = "bad-schedule"


class JobStopped(CallerError):
    code = "job-stopped"


class JobCancelled(JobStopped):
    code = "job-cancelled"


class QueueFull(LimitExceeded):
    code = "queue-full"


class ResultNotReady(GdsError):
    code = "result-not-ready"


class NoSuchStream(CallerError):
    code = "no-such-stream"


class DatabaseUnavailable(GdsError):
    code = "database-unavailable"


class SourceFailed(GdsError):
    code = "source-failed"


class AuditUnavailable(GdsError):
    code = "audit-unavailable"


class TransferFailed(GdsError):
    code = "transfer-failed"


class FailedForGood(TransferFailed):
    """The server has said that it would answer the same again."""


class FileMissing(TransferFailed):
    """A file or folder that is not on its remote."""


class TransferRefused(CallerError):
    code = "transfer-refused"


class Terminated(GdsError):
    code = "terminated"


class CallerGone(Terminated):
    code = "caller-gone"


class ServerRestarted(GdsError):
    code = "server-restarted"


class ServerUnavailable(GdsError):
    code = "server-unavailable"


class StateUnavailable(GdsError):
    code = "state-unavailable"


class DiskFull(GdsError):
    code = "disk-full"
    advice = "Ask the site's owner to make room, and try again."


class ServiceUnreachable(GdsError):
    code = "service-unreachable"


class IncompleteResult(GdsError):
    code = "incomplete-result"


class NoSuchService(CallerError):
    code = "no-such-service"
    ogsi_fault = "noSuchServiceFault"


class ServiceHasTerminated(CallerError):
    code = "service-has-terminated"
    ogsi_fault = "serviceHasTerminatedFault"


class InvalidHandle(CallerError):
    code = "invalid-handle"
    ogsi_fault = "invalidHandleFault"


class NoAdditionalReferences(CallerError):
    code = "no-additional-references"
    ogsi_fault = "noAdditionalReferencesAvailableFault"


class TargetInvalid(CallerError):
    code = "target-invalid"
    ogsi_fault = "targetInvalidFault"


class ExpressionNotSupported(CallerError):
    code = "expression-not-supported"
    ogsi_fault = "extensibilityNotSupportedFault"


class BadExpression(CallerError):
    code = "bad-expression"
    ogsi_fault = "extensibilityTypeFault"


class NotModifiable(CallerError):
    code = "not-modifiable"
    ogsi_fault = "modifiabilityViolationFault"


class TerminationTimeUnchanged(CallerError):
    code = "termination-time-unchanged"
    ogsi_fault = "terminationTimeUnchangedFault"


class ServiceNotDestroyed(CallerError):
    code = "service-not-destroyed"
    ogsi_fault = "serviceNotDestroyedFault"


class AddRefused(CallerError):
    code = "add-refused"
    ogsi_fault = "addRefusedFault"


class MatchFailed(CallerError):
    code = "match-failed"
    ogsi_fault = "matchFailedFault"


def family(root: type[GdsError] = GdsError) -> Iterator[type[GdsError]]:
    """`root` and every error below it that has a code of its own."""
    if "code" in vars(root):
        yield root
    for child in root.__subclasses__():
        yield from family(child)


def class_of(code: str | None) -> type[GdsError]:
    return next((error for error in family() if error.code == code), GdsError)


def explained(error: Exception) -> GdsError:
    """The error as a caller may see it. An unforeseen one could hold anything, so only the log gets it."""
    if isinstance(error, GdsError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        logging.getLogger("gds").error("The disk is full: %s", error)
        return DiskFull(f"The server's disk is full ({error.strerror}).", hint=DiskFull.advice)
    if isinstance(error, MemoryError):
        logging.getLogger("gds").error("Out of memory", exc_info=error)
        return SiteBusy("The server is out of memory.", hint="Try again shortly, or with fewer long values at once.")
    logging.getLogger("gds").error("Unforeseen error", exc_info=error)
    return InternalError("The service failed unexpectedly.", hint="Its owner will find the cause in its log.")


def halted(job: str, status: str | None) -> JobStopped:
    return (JobCancelled if status == "CANCELLED" else JobStopped)(f"The {job} is {status}.")


def nearest(name: str, known: Iterable[str]) -> str:
    """A hint for a name that is not among the known ones."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    if close := difflib.get_close_matches(name[:300].casefold(), by_folded, n=1):
        return f"Did you mean '{by_folded[close[0]]}'?"
    return f"Choose from: {', '.join(sorted(by_folded.values()))}." if by_folded else "There are none."
