"""`gds check --as USER`: all that one user can read and write, as their own logins see it."""

from collections.abc import Iterable, Iterator, Mapping

from gds.container.access.caller import Caller
from gds.container.access.rules import AccessRules
from gds.core.cancellation import Cancellation
from gds.core.settings import ANYONE, Settings
from gds.perform.engine import Engine
from gds.resources.base import Resource
from gds.resources.login_checks import Opened, login_owners
from gds.resources.logins import HasLogins
from gds.resources.relational import Database
from gds.resources.tree.base import format_path
from gds.resources.tree.store import TreeResource
from gds.rows.catalog import Table
from gds.services.federation.settings import FederationResource


def of(user: str, settings: Settings, opened: Opened, engines: Mapping[str, Engine]) -> Iterator[str]:
    rules, caller = AccessRules(settings, settings, {}), Caller(None if user == ANYONE else user)
    for name, published in settings.resources.items():
        if not rules.may_read(caller, name):
            yield f"Resource {name}: no access"
            continue
        writes = rules.may_write(caller, name)
        yield f"Resource {name}: {'read and write' if writes else 'read'}"
        if not published.free_sql:
            yield "  Only through its published requests, though its schema is shown"
        if name in engines:
            yield from _section(
                "Published requests", (request.get("name", "") for request in engines[name].published())
            )
        if (federates := FederationResource.of(published).federates) is not None:
            sources = (f"{source}: {address}" for source, address in federates.items())
            yield from _section("Sources, each as far as its own lists or its remote allow", sources)
        elif resource := opened[name].get(user if user in login_owners(published) else None):
            yield from _contents(resource, writes)
        else:
            yield "  Its contents are unknown, because it cannot be opened"
        if writes and published.manage_databases:
            yield "  May create and drop databases"
    for name, remote in settings.remotes.items():
        use = f"{'read and write' if remote.write else 'read'} {remote.url}"
        yield f"Remote {name}: {use if rules.may_use(caller, name) else 'no access'}"
    if rules.is_owner(caller):
        yield "Site: an owner, who reads the audit record and manages the registry"
    else:
        yield from (f"Site: may {action}" for action in settings.server.permissions if rules.may(caller, action))


def _contents(resource: Resource, writes: bool) -> Iterator[str]:
    if isinstance(resource, HasLogins):
        yield f"  Reads as the login '{resource.login(writes=False).name}'"
    if isinstance(resource, Database):
        yield from _section("Tables", map(_table_line, resource.tables(Cancellation())))
    if isinstance(resource, TreeResource):
        entries = resource.walk((), True, Cancellation())
        yield from _section("Contents", (format_path(entry.path) + "/" * entry.is_folder for entry in entries))
    if not isinstance(resource, HasLogins):
        yield from ["  Writes to all of it"] * writes
        return
    for heading, lines in resource.exposure(writes=False).items():
        yield from _section(heading, lines)
    if writes:
        yield f"  Writes, and reads after a write, as the login '{resource.login(writes=True).name}'"
        for heading, lines in resource.exposure(writes=True).items():
            yield from _section(heading, lines)


def _table_line(table: Table) -> str:
    name = ".".join(filter(None, [table.schema, table.name]))
    return f"{name} ({', '.join(column.name for column in table.columns)})"


def _section(heading: str, lines: Iterable[str]) -> Iterator[str]:
    for index, line in enumerate(lines):
        if not index:
            yield f"    {heading}:"
        yield f"      {line}"
