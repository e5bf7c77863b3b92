"""Adds a shadow column for each column that reaches the result unchanged.

A shadow column holds the source's own text and type, so the value stays exact even if the engine has no type for it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from gds.errors import SqlError
from gds.resources.duckdb.names import folded
from gds.resources.sql.names import quote_name
from gds.services.federation.planning import select_forms
from gds.services.federation.planning.analysis import Analysis, SelectItem
from gds.services.federation.planning.parsing import Edit, ParsedQuery
from gds.services.federation.planning.scopes import FieldOrigin, TableNeeds
from gds.services.federation.planning.token_tree import select_item_spans


@dataclass
class ShadowColumns:
    """The shadow columns of a query, and the edits that add them to its SQL."""

    # By index in the result.
    shown: dict[int, FieldOrigin] = field(default_factory=dict)
    # In the order in which they follow the result's own columns.
    names: dict[FieldOrigin, str] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)
    # Where the text names a column whose name differs from an earlier one's only in case, and a shadow settles it.
    disambiguated: set[int] = field(default_factory=set)


def plan_shadow_columns(parsed: ParsedQuery, analysis: Analysis, prefix: str) -> ShadowColumns:
    """Also marks as computed every listed column that the query does more with than show."""
    select, tokens, items, shadows = parsed.tree, parsed.tokens, analysis.items, ShadowColumns()
    if not isinstance(select, exp.Select):
        return shadows
    if len(spans := select_item_spans(parsed.sql)) != len(items) or not _allows_shadows(select, analysis, tokens):
        for item in items:
            item.columns.mark_computed()
        return shadows
    sorted_by, is_grouped = _order_by_positions(select), bool(select.args.get("group"))
    listing = [(item, field) for item in items for field in item.columns.fields]
    for index, (item, column) in enumerate(listing):
        is_computed = is_grouped or sorted_by is None or index in sorted_by
        is_computed |= (item.label or column.name) in analysis.bare_names
        if is_computed or not column.is_scanned:
            column.mark_computed()
        origin = column.origin if column.is_scanned else None
        if origin and not is_computed:
            origin = _match_exact_case(item, origin, shadows)
        shadows.labels.append(item.node.alias or (origin.column if origin else ""))
        if origin:
            shadows.shown[index] = origin
            shadows.names.setdefault(origin, f"{prefix}shadow_{len(shadows.names)}")
    if shadows.names:
        shadows.edits += [edit for item in items for edit in _exclusion(item, shadows, tokens)]
        # The rows of a group have equal values, so any one's text will do.
        listed = ", ".join(f"any_value({name}) as {name}" if is_grouped else name for name in shadows.names.values())
        shadows.edits.append(Edit(at := spans[-1][1], at, f", {listed} "))
    return shadows


def refuse_ambiguous_case(parsed: ParsedQuery, tables: Sequence[TableNeeds], shadows: ShadowColumns) -> None:
    """The engine would take the first of two columns whose names differ only in case, whichever was meant."""
    renamed = {table.name: len(table.alias_column_names) for table in parsed.tree.find_all(exp.Table)}
    for needs in tables:
        first: dict[str, str] = {}
        names = needs.relation.column_names[renamed.get(needs.name, 0) :]
        hidden = {name for name in names if first.setdefault(folded(name), name) != name}
        for name in parsed.tree.find_all(exp.Identifier) if hidden else ():
            is_label = isinstance(name.parent, exp.Alias | exp.TableAlias)
            if name.name in hidden and not is_label and name.meta.get("start") not in shadows.disambiguated:
                table = needs.relation.name
                raise SqlError(
                    f"The columns '{first[folded(name.name)]}' and '{name.name}' of {table} differ only in case, "
                    "which the engine ignores.",
                    hint=f"Give the columns other names, in their order: FROM {table} AS t(a, b, ...).",
                )


def _match_exact_case(item: SelectItem, origin: FieldOrigin, shadows: ShadowColumns) -> FieldOrigin:
    """A shadow goes by the exact name, so a shown column can be told from one that differs only in case."""
    node = item.node.unalias()
    if not isinstance(node, exp.Column) or node.is_star or folded(node.name) != folded(origin.column):
        return origin
    meant = next((column for column in origin.needs.relation.table.columns if column.name == node.name), None)
    if not meant or meant.name == origin.column:
        return origin
    shadows.disambiguated.add(node.this.meta["start"])
    if node is item.node:
        shadows.edits.append(Edit(at := node.this.meta["end"] + 1, at, f" as {quote_name(meant.name)}"))
    return FieldOrigin(origin.needs, meant.name, meant.sql_type)


def _allows_shadows(select: exp.Select, analysis: Analysis, tokens: Sequence[Token]) -> bool:
    """A shadow would split rows that DISTINCT merges, and would appear in a whole row that is used as a value."""
    if select.args.get("distinct") or not select_forms.has_plain_grouping(select) or analysis.takes_whole_rows:
        return False
    return all(item.columns.is_complete and (not _star(item) or _after_star(item, tokens)) for item in analysis.items)


def _order_by_positions(select: exp.Select) -> set[int] | None:
    """The columns that ORDER BY names by number. None if it might name any."""
    keys = [order.this for order in select.args["order"].expressions] if select.args.get("order") else []
    numbers = [key for key in keys if not key.find(exp.Column)]
    if not all(isinstance(key, exp.Literal) and key.is_int for key in numbers):
        return None
    return {int(key.name) - 1 for key in numbers}


def _star(item: SelectItem) -> exp.Star | None:
    node = item.node.this if isinstance(item.node, exp.Column) else item.node
    return node if isinstance(node, exp.Star) else None


def _after_star(item: SelectItem, tokens: Sequence[Token]) -> tuple[int, str] | None:
    """Where names can be added to what the star leaves out, and the text to put around them."""
    star = _star(item)
    assert star
    index = next((n for n, token in enumerate(tokens) if token.start == star.meta.get("start")), None)
    if index is None or tokens[index].token_type is not TokenType.STAR:
        return None
    if not star.args.get("except_"):
        return tokens[index].end + 1, " exclude ({}) "
    return (tokens[index + 2].end + 1, "{}, ") if tokens[index + 2].token_type is TokenType.L_PAREN else None


def _exclusion(item: SelectItem, shadows: ShadowColumns, tokens: Sequence[Token]) -> Iterator[Edit]:
    if _star(item) and (insertion := _after_star(item, tokens)):
        own = {column.origin.needs for column in item.columns.fields if column.origin and column.is_scanned}
        is_bare = isinstance(item.node, exp.Star)
        if names := [name for origin, name in shadows.names.items() if is_bare or origin.needs in own]:
            yield Edit(insertion[0], insertion[0], insertion[1].format(", ".join(names)))
