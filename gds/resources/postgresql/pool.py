"""Connections to PostgreSQL: pinned, checked, cancellable, and clean for the next caller."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import cast

import psycopg2
import sqlalchemy
from psycopg2.extensions import connection as Connection
from psycopg2.extensions import cursor as Cursor
from sqlalchemy.pool import PoolProxiedConnection

from gds.cancellation import Cancellation
from gds.errors import BadSetting, DatabaseUnavailable, GdsError, SqlError
from gds.resources.postgresql.cancel import cancellable
from gds.resources.postgresql.powers import refuse_a_powerful_login

# Start-up options, because DISCARD ALL would undo a SET.
_PINNED = (
    "-c TimeZone=UTC -c DateStyle=ISO -c IntervalStyle=postgres -c extra_float_digits=3 -c bytea_output=hex "
    "-c standard_conforming_strings=on -c default_transaction_read_only=on"
)


class Pool:
    def __init__(self, url: sqlalchemy.URL, *, runs_callers_sql: bool = True) -> None:
        self._runs_callers_sql = runs_callers_sql
        options = " ".join([*url.normalized_query.get("options", ()), _PINNED])
        defaults = {"connect_timeout": "10", "keepalives_idle": "60", "application_name": "grid-data-service"}
        pinned = {"options": options, "client_encoding": "UTF8"}
        try:
            self._engine = sqlalchemy.create_engine(
                url.set(drivername="postgresql+psycopg2", query={**defaults, **url.query, **pinned}),
                # The engine limits how many requests run; waiting here could not be cancelled.
                max_overflow=-1,
                pool_reset_on_return=None,
                use_native_hstore=False,
            )
        except sqlalchemy.exc.ArgumentError as error:
            raise BadSetting(f"The URL's options are wrong: {error.args[0]}") from None

    @contextmanager
    def cursor(self, cancellation: Cancellation) -> Iterator[Cursor]:
        """A cursor in a read-only transaction that is never committed."""
        with closing(self.connection(cancellation)) as pooled, using(pooled, cancellation) as cursor:
            yield cursor
            clean(cursor)

    def close(self) -> None:
        self._engine.dispose()

    def connection(self, cancellation: Cancellation) -> PoolProxiedConnection:
        """One that works, in a read-only transaction. The pool's own ping could not be cancelled."""
        while True:
            cancellation.check()
            try:
                pooled = self._engine.raw_connection()
            except (psycopg2.Error, sqlalchemy.exc.DBAPIError) as error:
                raise _unavailable(getattr(error, "orig", error)) from None
            is_new = "checked" not in pooled.info
            try:
                with using(pooled, cancellation) as cursor:
                    if is_new and self._runs_callers_sql:
                        refuse_a_powerful_login(cursor)
                    else:
                        cursor.execute("select")
            except DatabaseUnavailable:
                if is_new:
                    raise
            else:
                pooled.info["checked"] = True
                return pooled


@contextmanager
def using(pooled: PoolProxiedConnection, cancellation: Cancellation) -> Iterator[Cursor]:
    """After any failure the connection is in doubt, and is closed."""
    connection = cast(Connection, pooled.dbapi_connection)
    try:
        with cancellable(connection, cancellation), connection.cursor() as cursor:
            yield cursor
    except BaseException as error:
        pooled.invalidate()
        if isinstance(error, psycopg2.Error):
            cancellation.check()
            raise translated(error) from None
        raise


def clean(cursor: Cursor) -> None:
    """Roll back, and leave nothing for the connection's next user."""
    cursor.connection.rollback()
    cursor.connection.autocommit = True
    cursor.execute("discard all")
    cursor.connection.autocommit = False


def _unavailable(error: BaseException) -> GdsError:
    return DatabaseUnavailable(f"PostgreSQL is unavailable: {' '.join(str(error).split())}")


def is_a_refusal(error: psycopg2.Error) -> bool:
    """With no code, the connection broke. With 08 or 57P, the server said that it would."""
    return error.pgcode is not None and not error.pgcode.startswith(("08", "57P"))


def translated(error: psycopg2.Error) -> GdsError:
    if not is_a_refusal(error):
        return _unavailable(error)
    said = error.diag
    message = f"PostgreSQL says: {said.message_primary}"
    if said.internal_position and said.internal_query and not said.context:
        rest_of_line = said.internal_query[int(said.internal_position) - 1 :].partition("\n")[0]
        message += f", where the SQL says «{rest_of_line[:40]}»" if rest_of_line else ""
    message += f" (SQLSTATE {error.pgcode})."
    return SqlError(" ".join(filter(None, [message, said.message_detail])), hint=said.message_hint or None)
