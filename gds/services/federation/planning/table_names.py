"""Finds the tables that a query names, and replaces each with the name of a scan."""

from collections import ChainMap, Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from sqlglot import exp

from gds.errors import LimitExceeded, SqlError
from gds.resources.duckdb.names import folded
from gds.resources.duckdb.sql import SYNTAX
from gds.resources.sql.names import quote_name
from gds.services.federation.planning.parsing import Edit, ParsedQuery, apply_edits, replace_span
from gds.services.federation.schema import Relation

_REFUSED: dict[type[exp.Expr], str] = {
    exp.Insert: "INSERT",
    exp.Update: "UPDATE",
    exp.Delete: "DELETE",
    exp.Merge: "MERGE",
    exp.Copy: "COPY",
    exp.Into: "SELECT INTO",
    exp.Lock: "FOR UPDATE or FOR SHARE",
    exp.Describe: "DESCRIBE",
    exp.Summarize: "SUMMARIZE",
    exp.Show: "SHOW",
    exp.HistoricalData: "AT, which reads a table's history",
}
_BEFORE_A_QUERY = ("", "(", ")", "union", "intersect", "except", "all", "name")

# The SELECTs that a node is in, innermost first.
Selects = tuple[exp.Expr, ...]
_Ctes = ChainMap[str, exp.CTE]


@dataclass
class TableReferences:
    """Where a query names tables, which of those are its own CTEs, and its qualified columns."""

    # Those that are not CTEs.
    tables: list[exp.Table] = field(default_factory=list)
    # By the id of the table that names it.
    ctes: dict[int, exp.CTE] = field(default_factory=dict)
    # What a column can be qualified with, by the id of the SELECT: each name as written, and what has it.
    names: dict[int, list[tuple[str, exp.Expr]]] = field(default_factory=dict)
    qualified: list[tuple[exp.Column, Selects]] = field(default_factory=list)


def find_table_references(tree: exp.Expr) -> TableReferences:
    references = TableReferences()
    # The part of a recursive CTE in which its name means itself, by id.
    recursions: dict[int, exp.CTE] = {}
    pending: list[tuple[exp.Expr, _Ctes, Selects]] = [(tree, ChainMap(), ())]
    while pending:
        node, ctes, selects = pending.pop()
        if construct := _REFUSED.get(type(node)):
            raise SqlError(f"A federated query may not use {construct}.", hint="Send one SELECT that only reads.")
        if own := recursions.get(id(node)):
            ctes = ctes.new_child({folded(own.alias): own})
        if clause := node.args.get("with_"):
            for cte in clause.expressions:
                pending.append((cte.this, ctes, selects))
                if clause.args.get("recursive") and isinstance(body := cte.this.unnest(), exp.Union):
                    recursions[id(body.expression)] = cte
                ctes = ctes.new_child({folded(cte.alias): cte})
        selects = (node, *selects) if isinstance(node, exp.Select) else selects
        _record_names(node, ctes, selects, references)
        pending += [(child, ctes, selects) for child in node.iter_expressions(reverse=True) if child is not clause]
    return references


def _record_names(node: exp.Expr, ctes: _Ctes, selects: Selects, references: TableReferences) -> None:
    name = node.alias if isinstance(node.args.get("alias"), exp.TableAlias) else ""
    if isinstance(node, exp.Table) and all(isinstance(part, exp.Identifier) for part in node.parts) and node.parts:
        *before, last = (part.name for part in node.parts)
        name = name or last
        if [folded(part) for part in before] in ([], ["recurring"]) and (cte := ctes.get(folded(last))):
            references.ctes[id(node)] = cte
        else:
            references.tables.append(node)
    if name and selects:
        references.names.setdefault(id(selects[0]), []).append((name, node))
    if isinstance(node, exp.Column) and node.table:
        references.qualified.append((node, selects))


@dataclass(frozen=True)
class ScanQuery:
    """A query's SQL with a scan in place of each table."""

    sql: str
    # By the name of the scan, in the order of the text.
    relations: dict[str, Relation]
    # No name in the caller's SQL or in a source starts with it.
    prefix: str


def replace_tables(parsed: ParsedQuery, find: Callable[[tuple[str, ...]], Relation], most: int) -> ScanQuery:
    """Qualified columns are edited too, so that they still point at the same table."""
    references = find_table_references(parsed.tree)
    if len(references.tables) > most:
        raise LimitExceeded(
            f"The query names tables {len(references.tables)} times, and the limit is {most} (limits.federated_scans).",
            hint="Read a table once, in a WITH.",
        )
    relations = {id(table): find(_path(table)) for table in references.tables}
    if any("start" not in part.meta for table in references.tables for part in table.parts):
        raise SqlError("A table is named by a string.", hint="Put its name in double quotes.")
    columns = (name for relation in relations.values() for name in relation.column_names)
    prefix = _unused_prefix(folded(" ".join([parsed.sql, *columns])))
    aliases, edits = _aliases(references, relations)
    scans: dict[str, Relation] = {}
    for table in sorted(references.tables, key=lambda table: int(table.parts[0].meta["start"])):
        scans[name := f"{prefix}scan_{len(scans)}"] = relations[id(table)]
        alias = "" if table.alias else f" as {quote_name(aliases[id(table)])}"
        edits.append(replace_span(table.parts[0], table.parts[-1], f" {name}{alias} "))
    return ScanQuery(apply_edits(parsed.sql, edits), scans, prefix)


def repeated_names(parsed: ParsedQuery, find: Callable[[tuple[str, ...]], Relation], most: int) -> set[str]:
    """The column names, folded, that more than one of the query's tables and subqueries may have."""
    relations = replace_tables(parsed, find, most).relations.values()
    names = [name for relation in relations for name in relation.column_names]
    names += [alias.alias for alias in parsed.tree.find_all(exp.Alias)]
    names += [column.name for alias in parsed.tree.find_all(exp.TableAlias) for column in alias.columns]
    return {name for name, count in Counter(map(folded, names)).items() if count > 1}


def _unused_prefix(taken: str) -> str:
    """A caller who could name a scan would reach rows that were fetched for another part of the query."""
    for prefix in (f"gds{number or ''}_" for number in range(100)):
        if f"{prefix}scan_" not in taken and f"{prefix}shadow_" not in taken:
            return prefix
    raise SqlError("The query has too many names like gds_scan_0, which are the engine's own.")


def _path(table: exp.Table) -> tuple[str, ...]:
    return tuple(part.name for part in table.parts)


def _aliases(references: TableReferences, relations: dict[int, Relation]) -> tuple[dict[int, str], list[Edit]]:
    """A table's alias is its last name. Beside another of that name, as `a.t` is beside `b.t`, it gets a new one."""
    bare = {id(table): table for table in references.tables if not table.alias}
    aliases = {key: _path(table)[-1] for key, table in bare.items()}
    owners = [
        (column, *owner)
        for column, at in references.qualified
        for owner in _qualifying_table(column, at, references, bare)
    ]
    in_full = {id(table) for _, table, length in owners if length > 1}
    select_of = {id(node): select for select, items in references.names.items() for _, node in items}
    for key, name in aliases.items():
        same_name = [
            (other, select)
            for select, items in references.names.items()
            for other, node in items
            if folded(other) == folded(name) and (id(node) not in bare or relations[id(node)] is not relations[key])
        ]
        if any(key in in_full or other != name or select == select_of.get(key) for other, select in same_name):
            aliases[key] = f"{name}_{list(bare).index(key)}_of_{_path(bare[key])[0]}"
    edits = [
        replace_span(column.parts[0], column.parts[length - 1], quote_name(aliases[id(table)]))
        for column, table, length in owners
        if length > 1 or aliases[id(table)] != _path(table)[-1]
    ]
    return aliases, edits


def _qualifying_table(
    column: exp.Column, selects: Selects, references: TableReferences, bare: dict[int, exp.Table]
) -> Iterator[tuple[exp.Table, int]]:
    """The table without an alias that the column's first names mean, if any, and how many of them do."""
    written = [part.name for part in column.parts[:-1]]
    levels = [references.names.get(id(select), []) for select in selects]

    def path_of(name: str, node: exp.Expr) -> list[str]:
        return list(map(folded, _path(bare[id(node)]) if id(node) in bare else [name]))

    for length in range(len(written), 0, -1):
        wanted = written[:length]
        alike = [[pair for pair in level if path_of(*pair)[-length:] == [*map(folded, wanted)]] for level in levels]
        exact = [[(name, node) for name, node in level if name == wanted[-1]] for level in alike]
        # Only the sources tell names apart by their case.
        is_case_sensitive = all(id(node) in bare for level in alike for _, node in level)
        if level := next(filter(None, [*(exact if is_case_sensitive else []), *alike]), None):
            if len(level) > 1 and any(id(node) in bare for _, node in level):
                raise SqlError(
                    f"'{'.'.join(wanted)}' could be more than one table of the query.", hint="Give each an alias."
                )
            if table := bare.get(id(level[0][1])):
                yield table, length
            return


def expand_table_shorthand(sql: str) -> str:
    """Write `SELECT * FROM t` for `TABLE t`, which can have no alias."""
    if "table" not in sql.lower():
        return sql
    parts, previous = [], ""
    for token, blank in SYNTAX.tokens(sql):
        parts.append("select * from " if token.lower() == "table" and previous in _BEFORE_A_QUERY else token)
        previous = previous if blank else token.lower()
    return "".join(parts)
