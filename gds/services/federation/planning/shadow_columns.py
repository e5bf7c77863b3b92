"""Has each column that reaches the result untouched come with its twin, which keeps the source's text and type."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from gds.errors import SqlError
from gds.resources.duckdb.names import folded
from gds.resources.relational import quoted
from gds.services.federation.functions.token_tree import select_list
from gds.services.federation.planning import selects
from gds.services.federation.planning.analysis import Analysis, SelectItem
from gds.services.federation.planning.parsing import Edit, ParsedQuery
from gds.services.federation.planning.scopes import Field, FieldOrigin, TableNeeds


@dataclass
class ShadowColumns:
    # By index in the result.
    shown: dict[int, FieldOrigin] = field(default_factory=dict)
    # In the order in which they follow the result's own columns.
    names: dict[FieldOrigin, str] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)
    # Where the text names a column whose name differs from an earlier one's only in case, and that is taken care of.
    told_apart: set[int] = field(default_factory=set)


def twins_of(reading: ParsedQuery, analysis: Analysis, prefix: str) -> ShadowColumns:
    """Also uses every listed column that is more than shown."""
    select, items, twins = reading.tree, analysis.items, ShadowColumns()
    places = select_list(reading.sql) if isinstance(select, exp.Select) else []
    if (
        not isinstance(select, exp.Select)
        or len(places) != len(items)
        or not _can_have_twins(select, analysis, reading.tokens)
    ):
        for item in items:
            item.columns.use()
        return twins
    sorted_by, is_grouped = _positions(select), bool(select.args.get("group"))
    listing = [(item, it) for item in items for it in item.columns.fields]
    for index, (item, it) in enumerate(listing):
        is_computed = is_grouped or sorted_by is None or index in sorted_by
        is_computed |= (item.label or it.name) in analysis.bare_names
        if is_computed or not it.is_scanned:
            it.use()
        origin = it.origin if it.is_scanned else None
        if origin and not is_computed:
            origin = _as_spelled(item, origin, twins)
        twins.labels.append(item.node.alias or (origin.column if origin else ""))
        if origin:
            twins.shown[index] = origin
            twins.names.setdefault(origin, f"{prefix}twin_{len(twins.names)}")
    if twins.names:
        twins.edits += [edit for item in items for edit in _exclusion(item, twins, reading.tokens)]
        # The rows of a group have equal values, so any one's text will do.
        listed = ", ".join(f"any_value({it}) as {it}" if is_grouped else it for it in twins.names.values())
        twins.edits.append(Edit(at := places[-1][1], at, f", {listed} "))
    return twins


def refuse_confusable(reading: ParsedQuery, needs: Sequence[TableNeeds], twins: ShadowColumns) -> None:
    """The engine would take the first of two columns whose names differ only in case, whichever was meant."""
    renamed = {it.name: len(it.alias_column_names) for it in reading.tree.find_all(exp.Table)}
    for need in needs:
        first: dict[str, str] = {}
        names = [it.name for it in need.relation.table.columns[renamed.get(need.name, 0) :]]
        hidden = {it for it in names if first.setdefault(folded(it), it) != it}
        for name in reading.tree.find_all(exp.Identifier) if hidden else ():
            is_label = isinstance(name.parent, exp.Alias | exp.TableAlias)
            if name.name in hidden and not is_label and name.meta.get("start") not in twins.told_apart:
                table = ".".join(need.relation.path)
                raise SqlError(
                    f"The columns '{first[folded(name.name)]}' and '{name.name}' of {table} differ only in case, "
                    "which the engine ignores.",
                    hint=f"Give the columns other names, in their order: FROM {table} AS t(a, b, ...).",
                )


def _as_spelled(item: SelectItem, origin: FieldOrigin, twins: ShadowColumns) -> FieldOrigin:
    """A twin is found by the exact name, so a column that is only shown can be told from its namesakes."""
    node = item.node.unalias()
    if not isinstance(node, exp.Column) or node.is_star or folded(node.name) != folded(origin.column):
        return origin
    meant = next((it for it in origin.need.relation.table.columns if it.name == node.name), None)
    if not meant or meant.name == origin.column:
        return origin
    twins.told_apart.add(node.this.meta["start"])
    if node is item.node:
        twins.edits.append(Edit(at := node.this.meta["end"] + 1, at, f" as {quoted(meant.name)}"))
    return FieldOrigin(origin.need, meant.name, meant.sql_type)


def _can_have_twins(select: exp.Select, analysis: Analysis, tokens: Sequence[Token]) -> bool:
    """A twin would part rows that DISTINCT takes for one, and would show in a whole row that is used as a value."""
    if select.args.get("distinct") or not selects.groups_plainly(select) or analysis.takes_whole_rows:
        return False
    return all(it.columns.is_whole and (not _star(it) or _after_star(it, tokens)) for it in analysis.items)


def _positions(select: exp.Select) -> set[int] | None:
    """The columns that ORDER BY names by number. None if it might name any."""
    keys = [it.this for it in select.args["order"].expressions] if select.args.get("order") else []
    numbers = [it for it in keys if not it.find(exp.Column)]
    if not all(isinstance(it, exp.Literal) and it.is_int for it in numbers):
        return None
    return {int(it.name) - 1 for it in numbers}


def _star(item: SelectItem) -> exp.Star | None:
    node = item.node.this if isinstance(item.node, exp.Column) else item.node
    return node if isinstance(node, exp.Star) else None


def _after_star(item: SelectItem, tokens: Sequence[Token]) -> tuple[int, str] | None:
    """Where names can be added to what the star leaves out, and the text to put around them."""
    star = _star(item)
    assert star
    index = next((n for n, it in enumerate(tokens) if it.start == star.meta.get("start")), None)
    if index is None or tokens[index].token_type is not TokenType.STAR:
        return None
    if not star.args.get("except_"):
        return tokens[index].end + 1, " exclude ({}) "
    return (tokens[index + 2].end + 1, "{}, ") if tokens[index + 2].token_type is TokenType.L_PAREN else None


def _exclusion(item: SelectItem, twins: ShadowColumns, tokens: Sequence[Token]) -> Iterator[Edit]:
    if _star(item) and (place := _after_star(item, tokens)):
        own = _scans(item.columns.fields)
        names = [name for it, name in twins.names.items() if it.need in own or isinstance(item.node, exp.Star)]
        if names:
            yield Edit(place[0], place[0], place[1].format(", ".join(names)))


def _scans(fields: Sequence[Field]) -> set[TableNeeds]:
    return {it.origin.need for it in fields if it.origin and it.is_scanned}
