"""A registry's global tables, as members of a federation. The registry says what they are."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from gds import markup
from gds.core.cancellation import Cancellation
from gds.errors import GdsError, SourceFailed, SqlError
from gds.services.federation import global_schema
from gds.services.federation.global_schema import ListedReplica
from gds.services.federation.planning.conditions import parse_condition
from gds.services.federation.predicates import ALWAYS, Predicate, Test, map_tests
from gds.services.federation.predicates.overlap import can_share_a_row
from gds.services.federation.predicates.type_families import TypeFamily, family_of
from gds.services.federation.schema import Fragment, Relation, Replica
from gds.services.federation.sources.data_service import ServiceSource, shape_of
from gds.soap.catalog import Table

# Each column's name and family of type, in no order.
_Signature = frozenset[tuple[str, TypeFamily | None]]
# By factory and table, the registry's description that a query has found to be out of date.
Outdated = dict[tuple[str, str], Table]


@dataclass(frozen=True)
class GlobalTables:
    """The `Member` whose tables are a registry's global tables."""

    name: str
    registry: str
    # The service at an address, as the caller may use it.
    service: Callable[[str], ServiceSource]
    clock: Callable[[], float]
    # The age past which a copy is not read.
    oldest: float | None
    # It outlasts the request, because a federation above this one checks its plan by this one's schema.
    outdated: Outdated
    # By factory and table. One that has found its table changed knows better than the registry, for this request.
    _sources: dict[tuple[str, str], ServiceSource] = field(default_factory=dict)

    def relations(self, cancellation: Cancellation, *, fresh: bool) -> Sequence[Relation]:
        """The registry is always asked: replicas come and go."""
        data = self.service(self.registry).service_data(["globalSchema", "replicaCatalogue"], cancellation)
        if [markup.local_name(node) for node in data] != ["globalSchema", "replicaCatalogue"]:
            raise SourceFailed(f"{self.registry} has no global schema.")
        listed = defaultdict(list)
        for replica in global_schema.replicas_from_xml(data[1]):
            listed[replica.of].append(replace(replica, table=self._latest(replica, cancellation, fresh=fresh)))
        return [
            self._relation(name, conditions, {fragment: listed[f"{name}.{fragment}"] for fragment in conditions})
            for name, conditions in global_schema.conditions_from_xml(data[0]).items()
        ]

    def _latest(self, listed: ListedReplica, cancellation: Cancellation, *, fresh: bool) -> Table | None:
        """If `fresh`, a source is asked itself for as long as the registry is known to be behind it."""
        if not listed.table:
            return None
        key = listed.factory, listed.held_in
        if fresh and self.outdated.get(key) == listed.table:
            with suppress(GdsError):
                self._source(listed).tables(cancellation)
            cancellation.check()
        if key not in self._sources:
            return listed.table
        table = self._sources[key].latest(listed.table)
        if table is not listed.table and shape_of(table) != shape_of(listed.table):
            self.outdated[key] = listed.table
        return table

    def _source(self, listed: ListedReplica) -> ServiceSource:
        if (key := (listed.factory, listed.held_in)) not in self._sources:
            self._sources[key] = self.service(listed.factory).with_dbms(listed.dbms)
        return self._sources[key]

    def _relation(self, name: str, conditions: Mapping[str, str], held: Mapping[str, list[ListedReplica]]) -> Relation:
        described = [replica for replicas in held.values() for replica in replicas if replica.table]
        # A copy in another kind of database may have other types, and copies must not outvote their original.
        voters = [replica for replica in described if replica.as_of is None] or described
        model = _global_table([replica.table for replica in voters if replica.table], name)
        fragments: list[Fragment] = []
        for fragment, condition in conditions.items():
            try:
                predicate = _predicate(condition, model)
            except SqlError as error:
                fragments.append(Fragment([], fragment, unusable=[error.message]))
                continue
            replicas, unusable = [], []
            for listed in held[fragment]:
                age = None if listed.as_of is None else max(self.clock() - listed.as_of, 0)
                if why := next(_problems(listed, model, predicate, fragments), None) or self._staleness(age):
                    unusable.append(f"The table '{listed.held_in}' of {listed.factory} {why}.")
                elif listed.table:
                    service = self._source(listed)
                    replicas.append(Replica(service, listed.table, partial(load_of, service), age))
            fragments.append(Fragment(replicas, fragment, predicate, unusable))
        return Relation((self.name, name), model, fragments)

    def _staleness(self, age: float | None) -> str | None:
        if age is None or self.oldest is None or age <= self.oldest:
            return None
        return f"is a copy that is {age:.0f} s old, and this federation's replica_seconds is {self.oldest:g}"


def load_of(service: ServiceSource, cancellation: Cancellation) -> float:
    """Its requests, each waiting one counted twice, plus its machine's load average for each processor."""
    try:
        (load,) = service.service_data(["load"], cancellation)
        running, queued, machine, processors = (
            float(load.get(name, "")) for name in ("running", "queued", "machine", "processors")
        )
        return running + 2 * queued + machine / processors
    except (ValueError, ZeroDivisionError):
        return math.inf


def _signature(table: Table) -> _Signature:
    return frozenset((column.name, _broad_family(column.sql_type)) for column in table.columns)


def _broad_family(sql_type: str) -> TypeFamily | None:
    """MariaDB's booleans are integers."""
    family = TypeFamily.INTEGER if sql_type.upper().startswith("BOOL") else family_of(sql_type)
    return TypeFamily.DOUBLE if family is TypeFamily.FLOAT else TypeFamily.TEXT if family is TypeFamily.ENUM else family


def _global_table(tables: Sequence[Table], name: str) -> Table:
    """The columns that most replicas have, or else the first fragment's. Keys and NOT NULL hold only of a replica."""
    votes = Counter(map(_signature, tables))
    columns = max(tables, key=lambda table: votes[_signature(table)]).columns if tables else ()
    # An enum keeps its order where a replica holds it as text.
    texts = {column.name for column in columns if _broad_family(column.sql_type) is TypeFamily.TEXT}
    candidates = (column for table in tables for column in table.columns if column.name in texts)
    enums = {column.name: column for column in candidates if family_of(column.sql_type) is TypeFamily.ENUM}
    return Table(None, name, False, tuple(replace(enums.get(column.name, column), nullable=True) for column in columns))


def _predicate(condition: str, model: Table) -> Predicate:
    def named(test: Test) -> Predicate:
        names = [column.name for column in model.columns if column.name.lower() == test.column.lower()]
        if test.column not in names and len(names) != 1:
            raise SqlError(f"Its condition names a column '{test.column}', which the table does not have.")
        return test if test.column in names else replace(test, column=names[0])

    return map_tests(parse_condition(condition), named) if condition.strip() and model.columns else ALWAYS


def _problems(listed: ListedReplica, model: Table, predicate: Predicate, earlier: Sequence[Fragment]) -> Iterator[str]:
    if not listed.table:
        yield "is not there, or its login may not read it"
    elif differing := {name for name, _ in _signature(listed.table) ^ _signature(model)}:
        own, usual = (
            ", ".join(f"{column.name} {column.sql_type}" for column in table.columns if column.name in differing)
            or "nothing"
            for table in (listed.table, model)
        )
        yield f"does not match: it has {own} where the global table has {usual}"
    for other in earlier:
        is_shared = (listed.factory, listed.table) in [(held.source.address, held.table) for held in other.replicas]
        if is_shared and can_share_a_row(predicate, other.predicate, model):
            yield f"also holds the fragment '{other.name}', and their conditions would give some rows twice"
