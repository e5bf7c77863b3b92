"""The mode update for tables: the source finds their changes, and only those travel."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow.compute as pc

from gds.container.jobs.attempt import is_transient
from gds.errors import BadInput, GdsError, NotFound, QueueFull, SqlError, Subcode, TransferFailed, ValueDoesNotFit
from gds.resources.sql.whole_table import select_table
from gds.rows import Rows, text_and_strays
from gds.services.distribution.delivery import Delivery
from gds.services.distribution.loading.table_load import without_changes
from gds.services.distribution.pull_client import GONE, PullClient
from gds.services.replication.checkpoint import ChangeFeed
from gds.services.replication.database import ReplicatedDatabase, TableDigest, name_of
from gds.services.replication.extra_rows import surplus
from gds.services.replication.pairs import TablePair
from gds.services.replication.refresh import Refresh, miscounted, settle
from gds.services.replication.run import ReplicationRun

# How long a subscription lasts if we die before we have stored its handle.
_FIRST_SECONDS = 3600

# The deliveries of each table, in order, by the name of its pair.
Deliveries = Mapping[str, Sequence[Delivery]]


@dataclass(frozen=True)
class IncrementalCopy:
    run: ReplicationRun
    pairs: Sequence[TablePair]
    source: ReplicatedDatabase
    target: ReplicatedDatabase

    def advance(self) -> bool:
        """Look at the source, and commit all that waits there. It says whether the tables are then up to date.

        They are not if one turns out to need all of its rows, which takes another look.
        """
        memory, as_of = self.run.memory, self.run.now()
        self._start_again([it.name for it in self.pairs if not self._can_take_changes(it)])
        # Version 0.1.0 kept no digest, so its copies may have been edited.
        self._mend([name for name, it in memory.feeds.items() if it.applied and not memory.items[name].digest])
        earlier = {it.name: self._waiting(it.name) for it in self.pairs}
        if not self._look(earlier):
            return False
        deliveries = {it.name: _from_last_whole(self._waiting(it.name)) for it in self.pairs}
        whole = {name for name, parcels in deliveries.items() if parcels and parcels[0].is_whole}
        replaced = {name for name in whole if not memory.feeds[name].mends}
        # A table can be replaced only together with those that refer to it.
        if children := [it.name for it in self.pairs if it.parents & replaced and it.name not in replaced]:
            self._start_again(children)
            return False
        if any(deliveries.values()):
            edited, unfit = self._commit(deliveries, earlier, whole, replaced)
        else:
            digests = self.target.digests([it.copied for it in self.pairs])
            edited, unfit = self._edited(dict(zip(deliveries, digests, strict=True))), []
        if edited or unfit:
            self._mend(edited)
            self._start_again(unfit)
            return False
        more = [self._puller(name).next(parcels[-1].number) for name, parcels in deliveries.items() if parcels]
        if any(more):
            return False
        for pair in self.pairs:
            settle(self.run, item := memory.items[pair.name], pair, as_of)
            item.target = name_of(pair.target)
        return True

    def _can_take_changes(self, pair: TablePair) -> bool:
        """It also renews the table's subscription."""
        feed = self.run.memory.feeds.get(pair.name)
        if feed and feed.only == pair.only and (pair.target.columns or not (feed.applied or feed.mends)):
            with suppress(*GONE):
                (puller := self._puller(pair.name)).renew(self.run.ends)
                puller.next(feed.applied)
                return True
        return False

    def _edited(self, digests: Mapping[str, TableDigest]) -> list[str]:
        return [name for name, digest in digests.items() if digest.text != self.run.memory.items[name].digest]

    def _start_again(self, names: Collection[str]) -> None:
        """Give these tables, and those that refer to them, new subscriptions, whose first deliveries are whole."""
        again = set(names)
        for pair in self.pairs:
            if pair.name in again or pair.parents & again:
                again.add(pair.name)
                self._subscribe(pair)

    def _mend(self, names: Collection[str]) -> None:
        """Give these tables new subscriptions too, but keep the rows that belong in them, with their other columns."""
        for pair in self.pairs:
            if pair.name in names:
                self._subscribe(pair, mends=True)

    def _subscribe(self, pair: TablePair, *, mends: bool = False) -> None:
        run, service, table = self.run, self.source.service, name_of(pair.source)
        unsubscribe(run, [pair.name])
        soon = run.now() + _FIRST_SECONDS
        # Never the whole id, which may be all that guards the job.
        whose = run.attempt.rules.text("name") or run.attempt.path.rpartition("/")[2][:8]
        name = f"{table[:80]} for the replication {whose[:80]}"
        puller = PullClient.subscribe(
            service.link, service.address, table, pair.key, soon, run.attempt.cancellation, name, only=pair.only
        )
        feed = ChangeFeed(subscription=puller.subscription, consumption=puller.consumption, only=pair.only, mends=mends)
        run.memory.feeds[pair.name] = feed
        run.save()
        puller.renew(run.ends)

    def _waiting(self, name: str) -> list[Delivery]:
        return self._puller(name).pending(self.run.memory.feeds[name].applied)

    def _look(self, earlier: Deliveries) -> bool:
        """Have the source read every table as of one moment. It is False if that has to be done again."""
        name = ""
        try:
            with self.source.snapshot(len(self.pairs), self.run.limits) as snapshot:
                for name in earlier:
                    self._puller(name).poll(snapshot.session if snapshot else None)
        except QueueFull:
            # Attempts that could not commit have filled the queue.
            if not earlier.get(name):
                raise
            self._start_again([name])
            return False
        return True

    def _commit(
        self, deliveries: Deliveries, earlier: Deliveries, whole: set[str], replaced: set[str]
    ) -> tuple[list[str], list[str]]:
        """The tables that have been edited, and those that only replacing makes right. With any, nothing commits."""
        total = sum(it.inserts + it.updates + it.deletes for parcels in deliveries.values() for it in parcels)
        try:
            with Refresh.begun(self.run, self.target.service, total) as refresh:
                edited, unfit = self._edited(refresh.digests([it for it in self.pairs if it.name not in whole])), []
                if not edited:
                    refresh.make_way([it for it in self.pairs if it.name in replaced])
                    for parcels in _by_look(deliveries, earlier):
                        self._send(refresh, [(it, parcels[it.name]) for it in self.pairs if it.name in parcels])
                    unfit = self._conclude(refresh, deliveries)
                if edited or unfit:
                    refresh.roll_back()
                return edited, unfit
        except GdsError as error:
            is_refusal = isinstance(error, BadInput | SqlError | ValueDoesNotFit) and not is_transient(error, 0)
            if is_refusal and whole - replaced:
                # A row that does not belong may hold another's unique value.
                return [], sorted(whole - replaced)
            if error.subcode == Subcode.FOREIGN_KEY:
                self._unsubscribe_related()
            elif isinstance(error, NotFound) and self._has_lost_a_table():
                raise TransferFailed(error.message, hint="The next attempt sends all of its rows.") from None
            elif is_refusal:
                # Once the row is mended at the source, its delivery would still be in the way.
                unsubscribe(self.run, [name for name, parcels in deliveries.items() if parcels])
            raise

    def _conclude(self, refresh: Refresh, deliveries: Deliveries) -> list[str]:
        """Commit, unless a table does not have as many rows as its source. It names those."""
        memory, changed = self.run.memory, [it for it in self.pairs if deliveries[it.name]]
        digests, items, feeds, stale = refresh.digests(changed), {}, {}, []
        for pair in changed:
            feed, parcels, digest = memory.feeds[pair.name], deliveries[pair.name], digests[pair.name]
            rows = (0 if parcels[0].is_whole else feed.rows) + sum(it.inserts - it.deletes for it in parcels)
            if digest.rows != rows:
                if parcels[-1].is_whole and not feed.mends:
                    raise miscounted(pair, digest.rows, rows)
                stale.append(pair.name)
            items[pair.name] = memory.items[pair.name].model_copy(update={"digest": digest.text})
            feeds[pair.name] = feed.model_copy(update={"applied": parcels[-1].number, "rows": rows, "mends": False})
        if not stale:
            refresh.commit(items, feeds)
        return stale

    def _send(self, refresh: Refresh, parcels: Sequence[tuple[TablePair, Delivery]]) -> None:
        """A row is stored before those that refer to it, and deleted after them."""
        parents, later = {name for it in self.pairs for name in it.parents}, {}
        for pair, parcel in parcels:
            mends = parcel.is_whole and self.run.memory.feeds[pair.name].mends
            if deletes_later := mends or (pair.name in parents and parcel.deletes):
                later[pair.name] = parcel
            with parcel.rows() as rows:
                if parcel.is_whole and not mends:
                    refresh.replace(pair, without_changes(rows))
                else:
                    refresh.change(pair, _part(rows, deletes=False) if deletes_later else rows)
        self._delete_children_first(refresh, later)

    def _delete_children_first(self, refresh: Refresh, waiting: dict[str, Delivery]) -> None:
        """A key that cascades or sets NULL would not refuse to lose a row's parent, but would change the row."""
        finished: dict[str, TableDigest] = {}
        for pair in reversed(self.pairs):
            if pair.name in waiting:
                self._delete(refresh, pair, waiting.pop(pair.name))
            if pair.parents & waiting.keys():
                finished |= refresh.digests([pair])
        children = [it for it in self.pairs if it.name in finished]
        digests = refresh.digests(children)
        if changed := [it for it in children if digests[it.name] != finished[it.name]]:
            self._unsubscribe_related()
            raise TransferFailed(
                f"A foreign key of the target's '{name_of(changed[0].target)}' would change rows that the source has.",
                hint="Nothing was committed. Look at the source for a row without the one that it refers to.",
            )

    def _unsubscribe_related(self) -> None:
        """Their deliveries would never fit each other."""
        unsubscribe(self.run, sorted({name for it in self.pairs if it.parents for name in (it.name, *it.parents)}))

    def _delete(self, refresh: Refresh, pair: TablePair, parcel: Delivery) -> None:
        """The rows that a delivery deletes or, if it is whole, does not have."""
        with parcel.rows() as rows:
            if not parcel.is_whole:
                refresh.change(pair, _part(rows, deletes=True))
                return
            copied = dict(zip((it.name for it in pair.source.columns), pair.copied.columns, strict=True))
            table = replace(pair.target, columns=tuple(copied[name] for name in pair.key))
            sql, begun = select_table(self.target.dbms, table, only=True), refresh.transaction
            with (
                begun.rows(sql, begun.alive) as keys,
                surplus(keys, rows, pair.key, self.run.attempt.context.spool) as deletes,
            ):
                refresh.change(pair, deletes)

    def _has_lost_a_table(self) -> bool:
        now = ReplicatedDatabase.of(self.target.service, self.target.cancellation)
        return any(it.target.columns and not now.find(name_of(it.target)) for it in self.pairs)

    def _puller(self, name: str) -> PullClient:
        return _puller(self.run, self.run.memory.feeds[name])


def unsubscribe(run: ReplicationRun, names: Sequence[str]) -> None:
    for name in names:
        if feed := run.memory.feeds.get(name):
            _puller(run, feed).drop()
            del run.memory.feeds[name]
            run.save()


def _puller(run: ReplicationRun, feed: ChangeFeed) -> PullClient:
    link = run.attempt.context.link()
    return PullClient(link, feed.subscription, feed.consumption, run.attempt.cancellation)


def _from_last_whole(parcels: Sequence[Delivery]) -> Sequence[Delivery]:
    return parcels[max((at for at, it in enumerate(parcels) if it.is_whole), default=0) :]


def _by_look(deliveries: Deliveries, earlier: Deliveries) -> list[dict[str, Delivery]]:
    """Sets with at most one delivery of each table: first those that earlier attempts have left, then the latest."""
    left: dict[int, dict[str, Delivery]] = {}
    latest: dict[str, Delivery] = {}
    for name, parcels in deliveries.items():
        for at, parcel in enumerate(parcels):
            is_latest = parcel is parcels[-1] and all(it.number < parcel.number for it in earlier[name])
            (latest if is_latest else left.setdefault(at, {}))[name] = parcel
    return [*left.values(), latest]


def _part(rows: Rows, *, deletes: bool) -> Rows:
    test = pc.equal if deletes else pc.not_equal
    return Rows(rows.columns, (it.filter(test(text_and_strays(it.column(0))[0], "delete")) for it in rows.batches))
