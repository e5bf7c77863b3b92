"""The mode update for tables: the source finds their changes, and only those travel."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow.compute as pc

from gds.distribution.loading import without_changes
from gds.distribution.parcel import Parcel
from gds.distribution.puller import GONE, Puller
from gds.errors import BadInput, GdsError, NotFound, SqlError, TransferFailed, ValueDoesNotFit
from gds.jobs.passing import may_pass
from gds.replication.database import Database, name_of
from gds.replication.memory import Feed
from gds.replication.pairs import Pair
from gds.replication.refresh import Refresh, Serial, breaks_a_reference, settle, transaction
from gds.replication.run import Run
from gds.rows import Rows, text_and_strays

# How long a subscription lasts if we die before we have stored its handle.
_FIRST_SECONDS = 3600


@dataclass(frozen=True)
class Updating:
    run: Run
    pairs: Sequence[Pair]
    source: Database
    target: Database

    def advance(self) -> bool:
        """Commit the next delivery of each table, all together. It says whether the tables are then up to date.

        They are not if an earlier attempt has left a delivery, which has to go first.
        """
        memory, as_of = self.run.memory, self.run.now()
        parcels = {pair.name: parcel for pair in self.pairs if (parcel := self._waiting(pair))}
        is_fresh = not parcels
        # Deliveries that may have committed go by themselves, or readers would see a part of the next refresh.
        if is_fresh or memory.in_doubt is None:
            parcels |= {it.name: parcel for it in self.pairs if it.name not in parcels and (parcel := self._look(it))}
        for pair in self.pairs:
            wholes = {name for name in (pair.name, *pair.parents) if name in parcels and parcels[name].is_whole}
            # A table can be replaced only together with those that refer to it.
            if wholes and pair.name not in wholes:
                self._subscribe(pair)
                if not (whole := self._look(pair)):
                    raise TransferFailed(f"The source has not published the rows of '{name_of(pair.source)}'.")
                parcels[pair.name] = whole
        if parcels:
            self._commit(parcels, as_of)
        memory.in_doubt = None
        self.run.save()
        more = [self._puller(name).next(parcel.number) for name, parcel in parcels.items()]
        if is_current := is_fresh and not any(more):
            for pair in self.pairs:
                memory.items[pair.name].target = name_of(pair.target)
                settle(self.run, pair, as_of)
        return is_current

    def _waiting(self, pair: Pair) -> Parcel | None:
        """With a new subscription, whose first delivery is whole, if changes would not make the target right."""
        if (feed := self.run.memory.feeds.get(pair.name)) and self._is_as_we_left_it(pair, feed):
            with suppress(*GONE):
                (puller := self._puller(pair.name)).renew(self.run.ends)
                return puller.next(feed.applied)
        self._subscribe(pair)
        return None

    def _is_as_we_left_it(self, pair: Pair, feed: Feed) -> bool:
        if not (feed.applied and pair.target.columns):
            return not feed.applied
        if not self.run.is_last_in(self.target, pair.target):
            return False
        return self.run.memory.in_doubt is not None or self.target.count(pair.target) == feed.rows

    def _subscribe(self, pair: Pair) -> None:
        run, service = self.run, self.source.service
        unsubscribe(run, [pair.name])
        soon = run.now() + _FIRST_SECONDS
        # Never the whole id, which may be all that guards the job.
        whose = run.attempt.rules.text("name") or run.attempt.path.rpartition("/")[2][:8]
        name = f"{name_of(pair.source)[:80]} for the replication {whose[:80]}"
        puller = Puller.subscribe(
            service.link, service.address, name_of(pair.source), pair.key, soon, run.attempt.cancellation, name
        )
        run.memory.feeds[pair.name] = Feed(subscription=puller.subscription, consumption=puller.consumption)
        run.save()
        puller.renew(run.ends)

    def _look(self, pair: Pair) -> Parcel | None:
        (puller := self._puller(pair.name)).look()
        return puller.next(self.run.memory.feeds[pair.name].applied)

    def _commit(self, parcels: Mapping[str, Parcel], as_of: float) -> None:
        try:
            with transaction(self.target.service, self.target.cancellation) as begun:
                total = sum(it.inserts + it.updates + it.deletes for it in parcels.values())
                refresh = Refresh(self.run, begun, total)
                self._send(refresh, [(it, parcels[it.name]) for it in self.pairs if it.name in parcels])
                refresh.commit(as_of)
        except GdsError as error:
            if breaks_a_reference(error):
                # These deliveries would never fit each other.
                related = {name for it in self.pairs if it.parents for name in (it.name, *it.parents)}
                unsubscribe(self.run, sorted(related))
            elif isinstance(error, NotFound) and self._has_lost_a_table():
                raise TransferFailed(error.message, hint="The next attempt sends all of its rows.") from None
            elif isinstance(error, BadInput | SqlError | ValueDoesNotFit) and not may_pass(error, 0):
                # Once the row is mended at the source, its delivery would still be in the way.
                unsubscribe(self.run, list(parcels))
            raise
        for name, parcel in parcels.items():
            feed = self.run.memory.feeds[name]
            feed.rows = refresh.rows[name] if parcel.is_whole else feed.rows + parcel.inserts - parcel.deletes
            feed.applied = parcel.number

    def _send(self, refresh: Refresh, parcels: Sequence[tuple[Pair, Parcel]]) -> None:
        """A row is stored before those that refer to it, and deleted after them."""
        parents, later = {name for it in self.pairs for name in it.parents}, []
        serials = {pair.name: Serial(self.run.memory.feeds[pair.name].subscription, it.number) for pair, it in parcels}
        refresh.make_way([(pair, serials[pair.name]) for pair, parcel in parcels if parcel.is_whole])
        for pair, parcel in parcels:
            with parcel.rows() as rows:
                if parcel.is_whole:
                    refresh.replace(pair, without_changes(rows), serials[pair.name])
                elif pair.name in parents and parcel.deletes:
                    refresh.change(pair, _part(rows, deletes=False), serials[pair.name].part("stored"))
                    later.append((pair, parcel))
                else:
                    refresh.change(pair, rows, serials[pair.name])
        for pair, parcel in reversed(later):
            with parcel.rows() as rows:
                refresh.change(pair, _part(rows, deletes=True), serials[pair.name].part("deleted"))

    def _has_lost_a_table(self) -> bool:
        now = Database.of(self.target.service, self.target.cancellation)
        return any(it.target.columns and not now.find(name_of(it.target)) for it in self.pairs)

    def _puller(self, name: str) -> Puller:
        return _puller(self.run, self.run.memory.feeds[name])


def unsubscribe(run: Run, names: Sequence[str]) -> None:
    for name in names:
        if feed := run.memory.feeds.get(name):
            _puller(run, feed).drop()
            del run.memory.feeds[name]
            run.save()


def _puller(run: Run, feed: Feed) -> Puller:
    link = run.attempt.means.link(feed.subscription)
    return Puller(link, feed.subscription, feed.consumption, run.attempt.cancellation)


def _part(rows: Rows, *, deletes: bool) -> Rows:
    test = pc.equal if deletes else pc.not_equal
    return Rows(rows.columns, (it.filter(test(text_and_strays(it.column(0))[0], "delete")) for it in rows.batches))
