"""A registry's global tables, as members of a federation. Only the registry is asked what they are."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from gds import markup
from gds.core.cancellation import Cancellation
from gds.errors import SourceFailed, SqlError
from gds.rows.catalog import Table
from gds.services.federation import global_schema
from gds.services.federation.global_schema import ListedReplica
from gds.services.federation.overlap import can_share_a_row
from gds.services.federation.planning.conditions import parse_condition
from gds.services.federation.predicates import ALWAYS, Predicate, Test, rewritten
from gds.services.federation.schema import Fragment, Relation, Replica
from gds.services.federation.sources.service import ServiceSource
from gds.services.federation.type_families import TypeFamily, family_of

# Each column's name and sort of type, in no order.
Shape = frozenset[tuple[str, TypeFamily | None]]


@dataclass(frozen=True)
class GlobalTables:
    name: str
    registry: str
    # The service at an address, as the caller may use it.
    service: Callable[[str], ServiceSource]
    clock: Callable[[], float]
    # The age past which a copy is not read.
    oldest: float | None

    def relations(self, cancellation: Cancellation, *, fresh: bool) -> Sequence[Relation]:
        """Always fresh: replicas come and go."""
        data = self.service(self.registry).service_data(["globalSchema", "replicaCatalogue"], cancellation)
        if [markup.local_name(it) for it in data] != ["globalSchema", "replicaCatalogue"]:
            raise SourceFailed(f"{self.registry} has no global schema.")
        listed = defaultdict(list)
        for replica in global_schema.replicas_in(data[1]):
            listed[replica.of].append(replica)
        return [
            self._relation(name, conditions, {it: listed[f"{name}.{it}"] for it in conditions})
            for name, conditions in global_schema.conditions_in(data[0]).items()
        ]

    def _relation(self, name: str, conditions: Mapping[str, str], held: Mapping[str, list[ListedReplica]]) -> Relation:
        described = [it for replicas in held.values() for it in replicas if it.table]
        # A copy in another kind of database may have other types, and copies must not outvote their original.
        voters = [it for it in described if it.as_of is None] or described
        model = _model([it.table for it in voters if it.table], name)
        fragments: list[Fragment] = []
        for fragment, condition in conditions.items():
            try:
                predicate = _predicate(condition, model)
            except SqlError as error:
                fragments.append(Fragment([], fragment, unfit=[error.message]))
                continue
            replicas, unfit = [], []
            for it in held[fragment]:
                age = None if it.as_of is None else max(self.clock() - it.as_of, 0)
                if why := next(_flaws(it, model, predicate, fragments), None) or self._staleness(age):
                    unfit.append(f"The table '{it.held_in}' of {it.factory} {why}.")
                elif it.table:
                    service = self.service(it.factory).of_kind(it.dbms)
                    replicas.append(Replica(service, it.table, partial(load_of, service), age))
            fragments.append(Fragment(replicas, fragment, predicate, unfit))
        return Relation((self.name, name), model, fragments)

    def _staleness(self, age: float | None) -> str | None:
        if age is None or self.oldest is None or age <= self.oldest:
            return None
        return f"is a copy that is {age:.0f} s old, and this federation's replica_seconds is {self.oldest:g}"


def load_of(service: ServiceSource, cancellation: Cancellation) -> float:
    """Its requests, each waiting one counted twice, and the processes for each of its machine's processors."""
    try:
        (load,) = service.service_data(["load"], cancellation)
        running, queued, machine, processors = (
            float(load.get(it, "")) for it in ("running", "queued", "machine", "processors")
        )
        return running + 2 * queued + machine / processors
    except (ValueError, ZeroDivisionError):
        return math.inf


def _shape(table: Table) -> Shape:
    return frozenset((it.name, _sort(it.sql_type)) for it in table.columns)


def _sort(sql_type: str) -> TypeFamily | None:
    """MariaDB's booleans are integers."""
    family = TypeFamily.INTEGER if sql_type.upper().startswith("BOOL") else family_of(sql_type)
    return TypeFamily.DOUBLE if family is TypeFamily.FLOAT else TypeFamily.TEXT if family is TypeFamily.ENUM else family


def _model(tables: Sequence[Table], name: str) -> Table:
    """The columns that most replicas have, or else the first fragment's. Keys and NOT NULL hold only of a replica."""
    votes = Counter(map(_shape, tables))
    columns = max(tables, key=lambda it: votes[_shape(it)]).columns if tables else ()
    # An enum keeps its order where a replica holds it as text.
    enums = {it.name: it for table in tables for it in table.columns if family_of(it.sql_type) is TypeFamily.ENUM}
    columns = tuple(enums.get(it.name, it) if _sort(it.sql_type) is TypeFamily.TEXT else it for it in columns)
    return Table(None, name, False, tuple(replace(it, nullable=True) for it in columns))


def _predicate(condition: str, model: Table) -> Predicate:
    def named(test: Test) -> Predicate:
        names = [it.name for it in model.columns if it.name.lower() == test.column.lower()]
        if test.column not in names and len(names) != 1:
            raise SqlError(f"Its condition names a column '{test.column}', which the table does not have.")
        return test if test.column in names else replace(test, column=names[0])

    return rewritten(parse_condition(condition), named) if condition.strip() and model.columns else ALWAYS


def _flaws(listed: ListedReplica, model: Table, predicate: Predicate, earlier: Sequence[Fragment]) -> Iterator[str]:
    if not listed.table:
        yield "is not there, or its login may not read it"
    elif differing := {name for name, _ in _shape(listed.table) ^ _shape(model)}:
        own, usual = (
            ", ".join(f"{it.name} {it.sql_type}" for it in table.columns if it.name in differing) or "nothing"
            for table in (listed.table, model)
        )
        yield f"does not match: it has {own} where the global table has {usual}"
    for other in earlier:
        is_shared = any((it.source.address, it.table) == (listed.factory, listed.table) for it in other.replicas)
        if is_shared and can_share_a_row(predicate, other.predicate, model):
            yield f"also holds the fragment '{other.name}', and their conditions would give some rows twice"
