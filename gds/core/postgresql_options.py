"""The `options` of a PostgreSQL URL, which a pooler such as PgBouncer may drop without a word."""

from typing import TYPE_CHECKING

from gds.errors import BadSetting

if TYPE_CHECKING:
    from psycopg2.extensions import cursor as Cursor
    from sqlalchemy import URL

_MARK = "gds.options_arrived"


def marked(url: "URL") -> str:
    """The URL's options, if it has any, with one more by which `check_arrived` knows them."""
    given = url.normalized_query.get("options")
    return " ".join([*given, f"-c {_MARK}=on"]) if given else ""


def check_arrived(cursor: "Cursor") -> None:
    cursor.execute("select pg_catalog.current_setting(%s, true)", [_MARK])
    if not cursor.fetchall()[0][0]:
        raise BadSetting(
            "The URL's options did not reach PostgreSQL. A pooler such as PgBouncer may have dropped them.",
            hint="Take them out of the URL, and give them to the login with ALTER ROLE LOGIN SET.",
        )
