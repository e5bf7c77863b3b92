"""What each kind of join lets a condition remove, and which columns it gives."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from sqlglot import exp

from gds.resources.duckdb.names import folded
from gds.services.federation.planning.parsing import has_only
from gds.services.federation.planning.scopes import CannotAnalyse, Columns, Field, FilterScope, JoinSide

_BOTH = ("left", "right")


@dataclass(frozen=True)
class JoinKind:
    """What a kind of join allows to be pushed into each of its sides."""

    # The sides whose rows do not matter unless they meet the join's own condition.
    filters: Collection[str] = ()
    # How far a later condition reaches into each side.
    left: FilterScope = FilterScope.ANY
    right: FilterScope = FilterScope.ANY
    outputs_right: bool = True


INNER = JoinKind(_BOTH)
# By their keywords, sorted. ASOF takes the nearest row that is there, and POSITIONAL counts rows.
_KINDS = {
    "": INNER,
    "left": JoinKind(["right"], right=FilterScope.STRICT),
    "right": JoinKind(["left"], left=FilterScope.STRICT),
    "full": JoinKind((), FilterScope.STRICT, FilterScope.STRICT),
    "semi": JoinKind(_BOTH, outputs_right=False),
    "anti": JoinKind(["right"], outputs_right=False),
    "asof": JoinKind(right=FilterScope.NONE),
    "asof left": JoinKind(right=FilterScope.NONE),
    "positional": JoinKind((), FilterScope.NONE, FilterScope.NONE),
}


def kind_from_keywords(words: Iterable[str]) -> JoinKind | None:
    """The kind that the keywords before JOIN name."""
    return _KINDS.get(" ".join(sorted({word.lower() for word in words} - {"", "natural", "inner", "outer", "cross"})))


def is_comma(join: exp.Join) -> bool:
    return has_only(join, "this")


def kind_of(join: exp.Join) -> JoinKind:
    kind = kind_from_keywords([join.method, join.kind, join.side])
    if not kind or not has_only(join, "this", "on", "using", "method", "kind", "side"):
        raise CannotAnalyse
    return kind


def using_columns(join: exp.Join, left: JoinSide, right: JoinSide) -> list[tuple[Field, Field]]:
    """The columns that USING or NATURAL compares."""
    names = [folded(name.name) for name in join.args.get("using") or ()]
    if join.method == "NATURAL":
        if left.columns.has_unknown_names or right.columns.has_unknown_names:
            raise CannotAnalyse
        names = [field.name for field in left.columns.fields if field.name and right.columns.named(field.name)]
    pairs = [(left.columns.named(name), right.columns.named(name)) for name in names]
    if any(len(matches) != 1 for pair in pairs for matches in pair):
        raise CannotAnalyse
    return [(first, second) for (first,), (second,) in pairs]


def join_sides(join: exp.Join, left: JoinSide, right: JoinSide, pairs: Sequence[tuple[Field, Field]]) -> JoinSide:
    """The tables and columns that the join gives. It also restricts what can be pushed into each side."""
    kind = kind_of(join)
    left.restrict(kind.left)
    right.restrict(kind.right)
    if not kind.outputs_right:
        return left
    # Of two columns that are compared, one is left. It is the left one unless that side can be missing.
    merged = {first: Field(first.name) for first, _ in pairs if join.side in ("RIGHT", "FULL")}
    dropped = {second for _, second in pairs}
    both = left + right
    fields = [merged.get(field, field) for field in both.columns.fields if field not in dropped]
    return JoinSide(both.tables, Columns(fields, both.columns.is_complete))
