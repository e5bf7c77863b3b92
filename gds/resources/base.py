"""The interface of every kind of resource, and how a URL opens one.

To add a kind, write a class that is a `Resource`, and list it in the entry point group `gds.resources` under its URL's
scheme. Activities apply to it by the further interfaces that it has: for a database, see `gds.resources.relational`.
"""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from gds.core import plugins
from gds.core.cancellation import Cancellation
from gds.core.disk import Spool
from gds.core.limits.quotas import UserQuotas
from gds.core.process import Template
from gds.core.settings import Limits
from gds.errors import BadSetting, GdsError
from gds.resources.logins import HasLogins
from gds.resources.sandbox.evaluation import Sandbox

if TYPE_CHECKING:
    from sqlalchemy import URL

# The entry point that takes any scheme without one of its own.
_GENERAL = "sqlalchemy"


@dataclass(frozen=True)
class QueryHost:
    """What a site lends to a resource whose queries run on the site itself."""

    quotas: UserQuotas
    duckdb: Template
    # Makes an empty folder for one query.
    scratch: Callable[[], AbstractContextManager[Path]]


@dataclass(frozen=True)
class Origin:
    """The settings and services from which a resource is made. No message may repeat a URL: it can hold a password."""

    url: str
    write_url: str | None
    # Where relative paths start.
    folder: Path
    limits: Limits
    spool: Spool
    sandbox: Sandbox
    # Gives the files that are never published. A change of the site's settings can add to them.
    private: Callable[[], frozenset[Path]] = frozenset
    # Whether opening it may finish or undo what a crash left half written. A check changes nothing.
    recovers: bool = True
    # Whether callers may send their own requests.
    free_sql: bool = True
    # None where it is opened without a site.
    host: QueryHost | None = None


@dataclass(frozen=True)
class Product:
    """The name and version of a resource's software, and of its driver."""

    name: str
    version: str
    driver: str


class Transaction(Protocol):
    """Writes that nobody else sees until they commit. It also reads as its resource does, and sees them.

    One thread uses it at a time, but not always the same one. After any failure, only `abort` is called.
    """

    def commit(self, cancellation: Cancellation) -> None:
        """Apply every write or none, and let go of everything."""

    def abort(self) -> None:
        """Undo every write, and let go of everything. It neither raises nor waits long."""


@runtime_checkable
class PartlyIrreversible(Protocol):
    """A transaction that may make a change which `abort` does not undo."""

    @property
    def irreversible_change(self) -> str | None:
        """If it may have made one that no error has told of, sentences for the caller. It never waits."""


class Resource(Protocol):
    """Something that a site publishes, such as a database or a folder. It is safe to share between threads.

    It is made as `Resource(origin)`, which raises BadSetting or DatabaseUnavailable if it cannot be published. An
    error in the `write_url` goes through `about_write_url`.
    """

    product: Product

    def begin(self, cancellation: Cancellation) -> Transaction:
        """Called only where the origin has a `write_url`."""

    def close(self) -> None:
        """Work may still be using it. A connection that comes back afterwards is closed too."""


@runtime_checkable
class PerUser(Protocol):
    """A resource that takes slots of the site's limits, and so must know whose they are."""

    def for_user(self, user: str | None) -> Resource: ...


def parse_url(url: str) -> "URL":
    # Every query's worker loads this module, and has no use for SQLAlchemy.
    from sqlalchemy import make_url
    from sqlalchemy.exc import ArgumentError

    if url.count("@") > 1 and not url.startswith("sqlite"):
        raise BadSetting("The database URL has more than one '@'.", hint="In a name or password, write %40.")
    try:
        return make_url(url)
    except (ArgumentError, ValueError):
        raise _malformed() from None


def open_resource(origin: Origin) -> Resource:
    kind = _kind(origin.url)
    if origin.write_url and _kind(origin.write_url) is not kind:
        raise BadSetting("write_url names another kind of resource than url.", subject="write_url")
    resource: Resource = kind(origin)
    return resource


def about_write_url(error: GdsError) -> GdsError:
    """The same error, marked as being about `write_url` and not `url`."""
    return error.replace(message=f"write_url: {error.message}", subject="write_url")


def has_logins(url: str) -> bool:
    return issubclass(_kind(url), HasLogins)


def _kind(url: str) -> type:
    if not (scheme := re.match(r"(\w+)(\+\w+)?:", url)):
        raise _malformed()
    kind: type = plugins.load("resources", scheme[1] if scheme[1] in plugins.names("resources") else _GENERAL)
    return kind


def _malformed() -> BadSetting:
    return BadSetting(
        "The database URL is malformed.", hint="Write postgresql://LOGIN@HOST:PORT/NAME or sqlite:///FILE."
    )
