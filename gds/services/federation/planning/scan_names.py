"""Puts the name of a scan in the place of each table, and keeps the query's columns pointing at it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from sqlglot import exp

from gds.errors import LimitExceeded, SqlError
from gds.resources.duckdb.names import folded
from gds.resources.relational import quoted
from gds.services.federation.planning.parsing import Edit, ParsedQuery, edited, replacing
from gds.services.federation.planning.table_references import Selects, TableReferences, outline
from gds.services.federation.schema import Relation


@dataclass(frozen=True)
class ScanNames:
    sql: str
    # By the name of the scan, in the order of the text.
    relations: dict[str, Relation]
    # What no name of the caller's or of a source's starts with.
    prefix: str


def scanning(reading: ParsedQuery, find: Callable[[Sequence[str]], Relation], most: int) -> ScanNames:
    found = outline(reading.tree)
    if len(found.tables) > most:
        raise LimitExceeded(
            f"The query names tables {len(found.tables)} times, and the limit is {most} (limits.federated_scans).",
            hint="Read a table once, in a WITH.",
        )
    look_up = cache(find)
    relations = {id(it): look_up(_path(it)) for it in found.tables}
    if any("start" not in part.meta for table in found.tables for part in table.parts):
        raise SqlError("A table is named by a string.", hint="Put its name in double quotes.")
    taken = folded(" ".join([reading.sql, *(it.name for each in relations.values() for it in each.table.columns)]))
    prefix = _prefix(taken)
    aliases, edits = _aliases(found, relations)
    scans: dict[str, Relation] = {}
    for table in sorted(found.tables, key=lambda it: int(it.parts[0].meta["start"])):
        scans[name := f"{prefix}scan_{len(scans)}"] = relations[id(table)]
        alias = "" if table.alias else f" as {quoted(aliases[id(table)])}"
        edits.append(replacing(table.parts[0], table.parts[-1], f" {name}{alias} "))
    return ScanNames(edited(reading.sql, edits), scans, prefix)


def repeated_names(reading: ParsedQuery, find: Callable[[Sequence[str]], Relation], most: int) -> set[str]:
    """Those that more than one of the query's tables and subqueries may have for a column, folded."""
    relations = scanning(reading, find, most).relations.values()
    names = [it.name for relation in relations for it in relation.table.columns]
    names += [it.alias for it in reading.tree.find_all(exp.Alias)]
    names += [it.name for alias in reading.tree.find_all(exp.TableAlias) for it in alias.columns]
    return {name for name, count in Counter(map(folded, names)).items() if count > 1}


def _prefix(taken: str) -> str:
    """A caller who could name a scan would reach rows that were fetched for another part of the query."""
    prefixes = (f"gds{number or ''}_" for number in range(100))
    if prefix := next((it for it in prefixes if f"{it}scan_" not in taken and f"{it}twin_" not in taken), None):
        return prefix
    raise SqlError("The query has too many names like gds_scan_0, which are the engine's own.")


def _path(table: exp.Table) -> tuple[str, ...]:
    return tuple(part.name for part in table.parts)


def _aliases(found: TableReferences, relations: dict[int, Relation]) -> tuple[dict[int, str], list[Edit]]:
    """A table goes by its last name. Beside a namesake, as `a.t` is beside `b.t`, it needs one of its own."""
    bare = {id(it): it for it in found.tables if not it.alias}
    aliases = {key: _path(it)[-1] for key, it in bare.items()}
    owners = [(column, *owner) for column, at in found.qualified for owner in _owner(column, at, found, bare)]
    in_full = {id(table) for _, table, length in owners if length > 1}
    select_of = {id(node): select for select, items in found.names.items() for _, node in items}
    for key, name in aliases.items():
        namesakes = [
            (other, select)
            for select, items in found.names.items()
            for other, node in items
            if folded(other) == folded(name) and (id(node) not in bare or relations[id(node)] is not relations[key])
        ]
        if any(key in in_full or other != name or select == select_of.get(key) for other, select in namesakes):
            aliases[key] = f"{name}_{list(bare).index(key)}_of_{_path(bare[key])[0]}"
    edits = [
        replacing(column.parts[0], column.parts[length - 1], quoted(aliases[id(table)]))
        for column, table, length in owners
        if length > 1 or aliases[id(table)] != _path(table)[-1]
    ]
    return aliases, edits


def _owner(
    column: exp.Column, selects: Selects, found: TableReferences, bare: dict[int, exp.Table]
) -> Iterator[tuple[exp.Table, int]]:
    """The table without an alias that the column's first names mean, if any, and how many of them do."""
    written = tuple(part.name for part in column.parts[:-1])
    for length in range(len(written), 0, -1):
        wanted = written[:length]
        near = [
            [(_path(bare[id(it)]) if id(it) in bare else (name,), it) for name, it in found.names.get(id(select), [])]
            for select in selects
        ]
        alike = [[it for it in level if _is_alike(it[0][-length:], wanted)] for level in near]
        exact = [[it for it in level if it[0][-1] == wanted[-1]] for level in alike]
        # Only the sources tell names apart by their case.
        heeds_case = all(id(node) in bare for level in alike for _, node in level)
        if level := next(filter(None, [*(exact if heeds_case else []), *alike]), None):
            if len(level) > 1 and any(id(node) in bare for _, node in level):
                raise SqlError(
                    f"'{'.'.join(wanted)}' could be more than one table of the query.", hint="Give each an alias."
                )
            if table := bare.get(id(level[0][1])):
                yield table, length
            return


def _is_alike(first: Sequence[str], second: Sequence[str]) -> bool:
    return [*map(folded, first)] == [*map(folded, second)]
