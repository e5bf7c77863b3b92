"""What a scan asks of each of its table's fragments."""

from dataclasses import dataclass, field, replace

from gds.services.federation.plan import Scan
from gds.services.federation.predicates import ALWAYS, In, Predicate, all_of, conjuncts, tests_of
from gds.services.federation.predicates.overlap import can_both_hold
from gds.services.federation.schema import Fragment, Replica, Selection
from gds.soap.catalog import Table


@dataclass(frozen=True)
class FragmentRequest:
    """A request for some rows of one fragment, from any of its replicas. Equal requests have the same answer."""

    path: tuple[str, ...]
    name: str
    fragment: Fragment = field(compare=False)
    columns: tuple[str, ...]
    predicate: Predicate = ALWAYS
    limit: int | None = None
    counted: bool = False
    # Two scans of one path may select from different subqueries.
    tables: tuple[Table, ...] = field(init=False, hash=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "tables", tuple(replica.table for replica in self.fragment.replicas))

    @property
    def table(self) -> str:
        return ".".join(self.path)

    @property
    def condition(self) -> Predicate:
        """What each row is checked against on arrival: a replica's table may also hold rows of other fragments."""
        return ALWAYS if self.counted or self.fragment.is_exact else self.fragment.predicate

    def selection(self, replica: Replica) -> Selection:
        columns = tuple(dict.fromkeys([*self.columns, *columns_in(self.condition)]))
        predicate = all_of([self.predicate, self.fragment.predicate])
        limit = self.limit if self.counted or predicate == ALWAYS else None
        return Selection(replica.table, columns, predicate, limit, self.counted)


def for_rows(scan: Scan, predicate: Predicate) -> list[FragmentRequest]:
    """A request for each fragment that the predicate does not rule out."""
    if any(isinstance(part, In) and not part.values for part in conjuncts(predicate)):
        return []
    return [
        FragmentRequest(scan.relation.path, fragment.name, fragment, scan.fetched, predicate, scan.limit)
        for fragment in scan.relation.fragments
        if fragment.predicate == ALWAYS or can_both_hold(predicate, fragment.predicate, scan.relation.table)
    ]


def for_types(scan: Scan) -> FragmentRequest:
    """A request for no rows. An empty scan still needs its columns' types, which any replica can tell."""
    replicas = [replace(replica, load=None) for fragment in scan.relation.fragments for replica in fragment.replicas]
    return FragmentRequest(scan.relation.path, "", Fragment(replicas), scan.fetched, limit=0)


def columns_in(predicate: Predicate) -> list[str]:
    return [test.column for test in tests_of(predicate)]
