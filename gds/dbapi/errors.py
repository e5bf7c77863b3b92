"""The exceptions of PEP 249, and which of them each of our errors becomes."""

from collections.abc import Iterator
from contextlib import contextmanager

from gds import errors
from gds.errors import GdsError, Subcode


class Warning(Exception):
    """PEP 249 asks for this class. Nothing raises it, because what a database warns of fails the statement."""


class Error(GdsError):
    """The base of this module's errors. One that the site or the client reported has that as its `__cause__`."""


class InterfaceError(Error):
    """A wrong address or setting, or a connection or cursor that is closed."""


class DatabaseError(Error):
    """The base of the errors that a statement can meet."""


class DataError(DatabaseError):
    """A value that is invalid, or does not fit."""


class OperationalError(DatabaseError):
    """A failure of the network, the site or the database, or a limit, a deadlock or a refused token."""


class IntegrityError(DatabaseError):
    """A write that would violate a constraint."""


class InternalError(DatabaseError):
    """A transaction that has been lost, or a bug in the site."""


class ProgrammingError(DatabaseError):
    """SQL or parameters that are wrong, or not permitted."""


class NotSupportedError(DatabaseError):
    """A statement or a method that a site does not offer."""


_BY_SUBCODE: dict[str | None, type[Error]] = {
    Subcode.CONFLICT: OperationalError,
    Subcode.FOREIGN_KEY: IntegrityError,
    Subcode.CONSTRAINT: IntegrityError,
    Subcode.BAD_VALUE: DataError,
}
# The nearest of an error's classes decides.
_BY_CLASS: dict[type, type[Error]] = {
    GdsError: OperationalError,
    errors.BadMessage: InterfaceError,
    errors.BadDocument: ProgrammingError,
    errors.SqlError: ProgrammingError,
    errors.NotFound: ProgrammingError,
    errors.NotPermitted: ProgrammingError,
    errors.TargetInvalid: NotSupportedError,
    errors.BadInput: DataError,
    errors.ValueDoesNotFit: DataError,
    errors.TransactionLost: InternalError,
    errors.InternalError: InternalError,
}


@contextmanager
def translating() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except GdsError as error:
        kind = _BY_SUBCODE.get(error.subcode) or next(filter(None, map(_BY_CLASS.get, type(error).__mro__)))
        # The activity and the line are those of a document that the user never sees.
        raise kind(error.message, hint=error.hint, subcode=error.subcode, subject=error.subject) from error


@contextmanager
def checking_parameters() -> Iterator[None]:
    """For a block that writes Python's values into a request."""
    try:
        yield
    except TypeError as error:
        raise ProgrammingError(str(error)) from None
    except ValueError as error:
        raise DataError(str(error)) from None
