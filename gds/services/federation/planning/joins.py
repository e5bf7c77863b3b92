"""What each kind of join lets a condition remove, and which columns it gives."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from sqlglot import exp

from gds.resources.duckdb.names import folded
from gds.services.federation.planning.parsing import has_only
from gds.services.federation.planning.scopes import Columns, Defeated, Field, Reach, Side

_BOTH = ("left", "right")


@dataclass(frozen=True)
class Kind:
    # The sides whose rows do not matter unless they meet the join's own condition.
    filters: Collection[str] = ()
    # How far a later condition reaches into each side.
    left: Reach = Reach.ANY
    right: Reach = Reach.ANY
    shows_right: bool = True


INNER = Kind(_BOTH)
# By their words, in the alphabet's order. ASOF takes the nearest row that is there, and POSITIONAL counts rows.
_KINDS = {
    "": INNER,
    "left": Kind(["right"], right=Reach.STRICT),
    "right": Kind(["left"], left=Reach.STRICT),
    "full": Kind((), Reach.STRICT, Reach.STRICT),
    "semi": Kind(_BOTH, shows_right=False),
    "anti": Kind(["right"], shows_right=False),
    "asof": Kind(right=Reach.NONE),
    "asof left": Kind(right=Reach.NONE),
    "positional": Kind((), Reach.NONE, Reach.NONE),
}


def kind_called(words: Iterable[str]) -> Kind | None:
    """By the keywords before JOIN."""
    return _KINDS.get(" ".join(sorted({it.lower() for it in words} - {"", "natural", "inner", "outer", "cross"})))


def is_comma(join: exp.Join) -> bool:
    return has_only(join, "this")


def kind_of(join: exp.Join) -> Kind:
    kind = kind_called([join.method, join.kind, join.side])
    if not kind or not has_only(join, "this", "on", "using", "method", "kind", "side"):
        raise Defeated
    return kind


def shared(join: exp.Join, left: Side, right: Side) -> list[tuple[Field, Field]]:
    """The columns that USING or NATURAL compares."""
    names = [folded(it.name) for it in join.args.get("using") or ()]
    if join.method == "NATURAL":
        if left.columns.has_unknown_names or right.columns.has_unknown_names:
            raise Defeated
        names = [it.name for it in left.columns.fields if it.name and right.columns.named(it.name)]
    pairs = [(left.columns.named(name), right.columns.named(name)) for name in names]
    if any(len(it) != 1 for pair in pairs for it in pair):
        raise Defeated
    return [(first, second) for (first,), (second,) in pairs]


def result(join: exp.Join, left: Side, right: Side, pairs: Sequence[tuple[Field, Field]]) -> Side:
    kind = kind_of(join)
    left.narrow(kind.left)
    right.narrow(kind.right)
    if not kind.shows_right:
        return left
    # Of two columns that are compared, one is left. It is the left one unless that side can be missing.
    merged = {first: Field(first.name) for first, _ in pairs if join.side in ("RIGHT", "FULL")}
    dropped = {second for _, second in pairs}
    both = left + right
    fields = [merged.get(it, it) for it in both.columns.fields if it not in dropped]
    return Side(both.tables, Columns(fields, both.columns.is_whole))
