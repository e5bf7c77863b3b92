"""What a database says of one of its logins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

from gds.errors import BadSetting

# Not valid SQL, so that no login gets it as its password.
PASSWORD = "<password>"


@dataclass(frozen=True)
class Finding:
    """A fact about a login, as a phrase that starts with `it`, and the statements that end it, if there are any."""

    fact: str
    fix: tuple[str, ...] = ()
    # Whether it comes of two users having the same login, so that a login for each user ends it too.
    of_sharing: bool = False


@dataclass(frozen=True)
class Readable:
    """A column that a login can read."""

    table: str
    column: str
    # The login, if row policies choose the rows for it.
    filtered_for: str | None = None


class Login(Protocol):
    """A database login and its privileges, as the server reports them."""

    @property
    def name(self) -> str: ...

    @property
    def ways_to_write(self) -> tuple[Finding, ...]:
        """Those that a read-only transaction cannot be trusted to stop."""

    def control_over(self, other: Self) -> Iterator[Finding]:
        """How its queries could watch or end those of the other, which may be itself."""

    def clone(self, name: str) -> list[str]:
        """Statements that make a login with the same grants, which has no control over any other such clone."""


@runtime_checkable
class HasLogins(Protocol):
    """A resource whose server runs callers' SQL under a login. `writes` picks that of `write_url`."""

    def login(self, *, writes: bool) -> Login:
        """As of now."""

    def exposure(self, *, writes: bool) -> dict[str, list[str]]:
        """What the login can get at besides the schema's tables, as lines under headings."""

    def readable(self, *, writes: bool) -> set[Readable]:
        """Every column that the login can read now, in any schema."""


def as_sql(findings: Sequence[Finding]) -> list[str]:
    return list(dict.fromkeys(f"    {statement};" for finding in findings for statement in finding.fix))


def facts(findings: Sequence[Finding]) -> str:
    return "; ".join(dict.fromkeys(finding.fact for finding in findings))


def refusal(claim: str, findings: Sequence[Finding], *more: str) -> BadSetting:
    return BadSetting(
        f"{claim}: {facts(findings)}.",
        hint="\n".join(["The database's administrator can run:", *as_sql(findings), *more]),
    )
