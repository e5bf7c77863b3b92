"""Pairs each table of a job with its copy, and refuses what could not be replicated."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

from gds.container.jobs.rules import JobRules
from gds.errors import BadMessage, NotFound, NotPermitted, nearest
from gds.resources.sql.whole_table import select_table
from gds.rows import folded
from gds.rows.catalog import Table
from gds.services.replication.checkpoint import ReplicationMode
from gds.services.replication.database import ReplicatedDatabase, name_of

# In bytes. PostgreSQL would cut a longer name short, and with it the time of a new copy.
_LONGEST_NAMES = {"PostgreSQL": 63}


@dataclass(frozen=True)
class TablePair:
    # What the job's memory knows it by.
    name: str
    source: Table
    # It has no columns if it is yet to be made.
    target: Table
    key: tuple[str, ...]
    # Of global tables.
    fragments: tuple[str, ...]
    # Where the source is itself a copy, the time that its rows are of.
    source_as_of: float | None
    # The SQL that reads the source, and whether it leaves out the tables that inherit from that.
    query: str
    only: bool
    # The names of the other pairs whose targets this one's refers to, by a foreign key.
    parents: frozenset[str] = frozenset()

    @property
    def copied(self) -> Table:
        """The target, with only the columns that the source fills."""
        exact = {it.name: it for it in self.target.columns}
        alike = {folded(it.name): it for it in self.target.columns}
        columns = (exact.get(it.name) or alike.get(folded(it.name), it) for it in self.source.columns)
        return replace(self.target, columns=tuple(columns))


def paired(
    rules: JobRules, mode: ReplicationMode, suffix: str, source: ReplicatedDatabase, target: ReplicatedDatabase
) -> list[TablePair]:
    """Each comes after its parents."""
    items = [(it, _source_table(it, source)) for it in rules.children("table")]
    ancestors = {place for _, table in items for place in table.ancestors}
    pairs = [_pair(*it, ancestors, mode, suffix, source, target) for it in items]
    alike: dict[str, list[TablePair]] = {}
    sources = {name_of(it.source) for it in pairs if source.service.address == target.service.address}
    for pair in pairs:
        if name_of(pair.target) in sources:
            raise BadMessage(
                f"'{name_of(pair.target)}' would be both a source and a target.",
                hint="Give the copy another name, with `as` (--into).",
            )
        for other in (others := alike.setdefault(folded(name_of(pair.target)), [])):
            if other.target == pair.target or not (other.target.columns and pair.target.columns):
                raise BadMessage(
                    f"'{name_of(other.source)}' and '{name_of(pair.source)}' would both be copied to "
                    f"'{name_of(pair.target)}'.",
                    hint="Give one another name, with `as`.",
                )
        others.append(pair)
    return _parents_first(pairs)


def _source_table(item: JobRules, source: ReplicatedDatabase) -> Table:
    if not any(item.texts("name")):
        raise BadMessage("A table needs a name.")
    return source.require(item.texts("name")[0])


def _pair(
    item: JobRules,
    table: Table,
    ancestors: Collection[object],
    mode: ReplicationMode,
    suffix: str,
    source: ReplicatedDatabase,
    target: ReplicatedDatabase,
) -> TablePair:
    """`ancestors` has the schema and name of each table from which one of the job's inherits."""
    copy_name = next(filter(None, item.texts("as")), table.name)
    copy = target.place_for(copy_name + suffix)
    key = tuple(dict.fromkeys(_column(table, it) for it in item.texts("key"))) or table.primary_key
    if mode is ReplicationMode.UPDATE and not key:
        raise BadMessage(
            f"The table '{name_of(table)}' has no primary key, which the mode update needs.",
            hint="Name the columns that tell its rows apart, as key (--key), or use the mode replace.",
        )
    if copy.columns and mode is not ReplicationMode.NEW_COPY:
        _check_fits(table, copy, key)
    elif len(copy.name.encode(errors="replace")) > (most := _LONGEST_NAMES.get(target.dbms, 1000)):
        raise BadMessage(f"The name '{copy.name}' is longer than {most} bytes.", hint="Give a shorter one, with `as`.")
    held = source.listed(table)
    fragments = tuple(dict.fromkeys(filter(None, [item.text("fragment"), *(it.of for it in held)])))
    as_of = max((it.as_of for it in held if it.as_of is not None), default=None)
    # Its children's rows come with it only if they have no table of their own to go to.
    only = table.has_children and ((table.schema, table.name) in ancestors or copy.has_children)
    name, query = json.dumps([mode, name_of(table), copy_name, key]), select_table(source.dbms, table, only=only)
    return TablePair(name, table, copy, key, fragments, as_of, query, only)


def check_consent(rules: JobRules, target: ReplicatedDatabase) -> None:
    for item in rules.children("table"):
        if (fragment := item.text("fragment")) and fragment not in target.takes:
            raise NotPermitted(
                f"Your copies in {target.service.address} may not stand for the fragment '{fragment}'.",
                hint=f'Ask its owner to name you for "{fragment}" in the resource\'s replicators.',
            )


def _column(table: Table, name: str) -> str:
    names = [it.name for it in table.columns]
    if len(found := [it for it in names if it == name] or [it for it in names if folded(it) == folded(name)]) != 1:
        raise NotFound(f"The key '{name}' is no column of '{name_of(table)}'.", hint=nearest(name, names))
    return found[0]


def _check_fits(table: Table, copy: Table, key: Sequence[str]) -> None:
    hint = "Alter it, drop it, or give another name with `as`."
    if key and {*map(folded, key)} != {*map(folded, copy.primary_key)}:
        has = f"the primary key ({', '.join(copy.primary_key)})" if copy.primary_key else "no primary key"
        raise BadMessage(f"The target's '{name_of(copy)}' has {has}, but the key is ({', '.join(key)}).", hint=hint)
    names = {folded(it.name) for it in copy.columns}
    if lacking := [it.name for it in table.columns if folded(it.name) not in names]:
        raise BadMessage(f"The target's '{name_of(copy)}' has no column '{lacking[0]}'.", hint=hint)


def _parents_first(pairs: Sequence[TablePair]) -> list[TablePair]:
    places = {(it.target.schema, it.target.name): it.name for it in pairs}

    def parents(pair: TablePair) -> Iterator[str]:
        referred = (places.get((it.schema, it.table)) for it in pair.target.foreign_keys)
        return (it for it in referred if it and it != pair.name)

    by_name = {it.name: replace(it, parents=frozenset(parents(it))) for it in pairs}
    # Replacing a partitioned table empties its partitions.
    earlier = {
        name: sorted(
            {
                *it.parents,
                *(places[above] for above in it.target.ancestors if above in places and it.target.is_partition),
            }
        )
        for name, it in by_name.items()
    }
    try:
        order = list(TopologicalSorter(earlier).static_order())
    except CycleError:
        # Only keys that are checked at the commit can form a cycle that takes rows, and they need no order.
        order = list(by_name)
    return [by_name[it] for it in order]
