"""A registry's global tables and their replicas, as they travel in entries and in service data."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations

from gds import markup
from gds.core.settings import Resource as ResourceSettings
from gds.errors import BadMessage, BadSetting, SqlError
from gds.markup import TYPES, Element, element
from gds.services.federation.predicates.overlap import overlap_as_written
from gds.services.federation.settings import FederationResource, GlobalTable
from gds.soap import catalog, lifetime
from gds.soap.catalog import Table


@dataclass(frozen=True)
class ListedReplica:
    """A replica as the registry's catalogue lists it."""

    # TABLE.FRAGMENT, or empty for a copy that stands for none.
    of: str
    factory: str
    dbms: str
    held_in: str
    table: Table | None
    # Of a copy that is not kept current: when it was.
    as_of: float | None = None
    # Tells the job that last refreshed a copy from other jobs.
    job: str = ""


def check_tables(tables: Mapping[str, GlobalTable]) -> None:
    for name, table in tables.items():
        # Only a site that has global tables loads the SQL parser.
        from gds.services.federation.planning.conditions import parse_condition

        if not table.fragments:
            raise BadSetting(f"tables.{name}.fragments: a table has at least one fragment.")
        conditions = {}
        for fragment, condition in table.fragments.items():
            if not fragment or "." in fragment:
                raise BadSetting(f"tables.{name}.fragments: '{fragment}' is empty or has a dot, so it is no name.")
            try:
                if condition.strip():
                    conditions[fragment] = parse_condition(condition)
            except SqlError as error:
                raise BadSetting(f"tables.{name}.fragments.{fragment}: {error.message}", hint=error.hint) from None
        for first, second in combinations(conditions, 2):
            if overlap_as_written(conditions[first], conditions[second]):
                raise BadSetting(
                    f"tables.{name}.fragments: a row could meet the conditions of both '{first}' and '{second}', "
                    "and so come twice.",
                    hint="Make them exclude each other, as `year < 2020` and `year >= 2020` do.",
                )


def check_holds(name: str, section: ResourceSettings, is_database: bool) -> None:
    resource = FederationResource.of(section)
    for key, fragments in (("holds", list(resource.holds)), ("replicators", list(resource.replicators))):
        setting = f"resources.{name}.{key}"
        if fragments and (resource.federates is not None or not is_database):
            raise BadSetting(f"{setting}: only a database with a url can hold a fragment.")
        for fragment in fragments:
            if not all(fragment.rpartition(".")):
                hint = 'Write "TABLE.FRAGMENT", in quotes.'
                raise BadSetting(f"{setting}: '{fragment}' names no fragment.", hint=hint)


def tables_to_xml(tables: Mapping[str, GlobalTable]) -> Iterator[Element]:
    for name, table in tables.items():
        fragments = (element(TYPES("fragment"), sql, attributes={"name": key}) for key, sql in table.fragments.items())
        yield element(TYPES("globalTable"), *fragments, attributes={"name": name})


def conditions_from_xml(schema: Element) -> dict[str, dict[str, str]]:
    """Each fragment's condition, by table and fragment."""
    return {
        table.get("name", ""): {node.get("name", ""): node.text or "" for node in markup.children(table, "fragment")}
        for table in markup.children(schema, "globalTable")
    }


def replica_to_xml(fragment: str | None, name: str, tables: Sequence[Table]) -> Element:
    """For a factory's registry entry. It tells no more of the table than a query needs."""
    found = [table for table in tables if f"{table.schema}.{table.name}" == name]
    found = found or [table for table in tables if table.name == name]
    if len(found) > 1:
        found = [table for table in found if table.in_default_schema]
    bare = [
        Table(table.schema, table.name, table.is_view, tuple(replace(c, comment=None) for c in table.columns))
        for table in found
    ]
    return element(TYPES("replica"), *catalog.to_xml("", bare), attributes={"of": fragment, "heldIn": name})


def replicas_in_entry(factory: str, content: Element) -> list[Element]:
    """An entry can list only its own factory's replicas."""
    replicas = []
    for resource in markup.children(content, "resourceDescription"):
        for replica in markup.children(resource, "replica"):
            replica.attrib.update({"factory": factory, "dbms": resource.get("dbms", "")})
            replicas.append(replica)
    return replicas


def replicas_from_xml(catalogue: Element) -> Iterator[ListedReplica]:
    for node in markup.children(catalogue, "replica"):
        table, as_of = None, None
        # Any registrar may have written it, and one bad entry must not spoil the others.
        with suppress(ValueError, BadMessage):
            as_of = lifetime.time_in(node, "asOf")
            (table,) = catalog.from_xml(node)
        of, factory, dbms, held_in = (node.get(name, "") for name in ("of", "factory", "dbms", "heldIn"))
        yield ListedReplica(of, factory, dbms, held_in, table, as_of, node.get("job", ""))
