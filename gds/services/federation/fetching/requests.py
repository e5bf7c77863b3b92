"""What a scan asks of each of its table's fragments."""

from dataclasses import dataclass, field, replace

from gds.services.federation.overlap import can_both_hold
from gds.services.federation.plan import Scan
from gds.services.federation.predicates import ALWAYS, All, In, Predicate, all_of, tests_of
from gds.services.federation.schema import Fragment, Replica, Selection


@dataclass(frozen=True)
class FragmentRequest:
    """Equal requests have the same answer."""

    path: tuple[str, ...]
    name: str
    fragment: Fragment = field(compare=False)
    columns: tuple[str, ...]
    predicate: Predicate = ALWAYS
    limit: int | None = None
    counted: bool = False

    @property
    def table(self) -> str:
        return ".".join(self.path)

    @property
    def condition(self) -> Predicate:
        """What each row is checked against on arrival: a replica's table may also hold rows of other fragments."""
        return ALWAYS if self.counted else self.fragment.predicate

    def selection(self, replica: Replica) -> Selection:
        columns = tuple(dict.fromkeys([*self.columns, *columns_in(self.condition)]))
        predicate = all_of([self.predicate, self.fragment.predicate])
        limit = self.limit if self.counted or predicate == ALWAYS else None
        return Selection(replica.table, columns, predicate, limit, self.counted)


def for_rows(scan: Scan, predicate: Predicate) -> list[FragmentRequest]:
    """One for each fragment that the predicate does not rule out."""
    parts = predicate.parts if isinstance(predicate, All) else [predicate]
    if any(isinstance(it, In) and not it.values for it in parts):
        return []
    return [
        FragmentRequest(scan.relation.path, it.name, it, scan.fetched, predicate, scan.limit)
        for it in scan.relation.fragments
        if it.predicate == ALWAYS or can_both_hold(predicate, it.predicate, scan.relation.table)
    ]


def for_types(scan: Scan) -> FragmentRequest:
    """Even a scan of no rows has columns, whose types any replica of any fragment can tell."""
    replicas = [replace(it, load=None) for fragment in scan.relation.fragments for it in fragment.replicas]
    return FragmentRequest(scan.relation.path, "", Fragment(replicas), scan.fetched, limit=0)


def columns_in(predicate: Predicate) -> list[str]:
    return [test.column for test in tests_of(predicate)]
