"""What the soak's clients do. A fault is always acceptable; a wrong answer that is called complete never is."""

import hashlib
import io
import itertools
import random
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import gds
from gds.client.session import Session
from tests import calls

BATCH_ROWS = 200
# Of the table `digests`, which jobs and federated queries read.
DIGEST_ROWS = 2000
_JOB_SECONDS = 120
_LIST_ROWS = calls.stylesheet(
    '<xsl:text>i,digest&#10;</xsl:text><xsl:for-each select="//w:currentRow">'
    """<xsl:value-of select="concat(w:columnValue[1], ',', w:columnValue[2], '&#10;')"/></xsl:for-each>"""
)


def numbers(count: int) -> str:
    return f"select i, md5(i::text) as digest from generate_series(1, {count}) i"


def schema(clients: int) -> str:
    """Each client has a table of its own to replicate into."""
    return (
        "create table written (batch text, n int, primary key (batch, n));"
        f"create table digests as {numbers(DIGEST_ROWS)}; alter table digests add primary key (i);"
        + "".join(f"create table copy_{number} (like digests including all);" for number in range(clients))
    )


@cache
def as_csv(count: int) -> bytes:
    lines = (b"%d,%s\n" % (i, hashlib.md5(b"%d" % i).hexdigest().encode()) for i in range(1, count + 1))
    return b"i,digest\n" + b"".join(lines)


@dataclass
class Tally:
    done: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    wrong: list[str] = field(default_factory=list)
    # The batches, and the files, whose requests were acknowledged.
    batches: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)


class Client:
    def __init__(self, number: int, factory: str, token: str, tally: Tally, folder: Path) -> None:
        self._factory, self._token, self._tally, self._folder = factory, token, tally, folder
        self._copy = f"copy_{number}"
        self._chance = random.Random(number)
        self._names = (f"{number}-{serial}" for serial in itertools.count())

    def tasks(self) -> list[Callable[[Session], bool | None]]:
        """Each as often as it is to be chosen."""
        tasks: list[Callable[[Session], bool | None]] = [self.look_up] * 8 + [self.load, self.retry, self.transact] * 2
        tasks += [self.export, self.reply, self.hang_up, self.fail_late, self.deliver, self.keep]
        return [*tasks, self.transform, self.federate, self.subscribe, self.replicate, self.transfer]

    def work_until(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                with gds.connect(self._factory, token=self._token, lifetime=20) as session:
                    for task in self._chance.choices(self.tasks(), k=30):
                        if stopping.wait(self._chance.random()):
                            return
                        if task(session) is False:
                            self._tally.wrong.append(task.__name__)
                        self._tally.done[task.__name__] += 1
            except gds.GdsError as error:
                self._tally.faults[error.code] += 1
                stopping.wait(1)
            except Exception as error:
                self._tally.wrong.append(repr(error))

    def look_up(self, session: Session) -> bool:
        number = self._chance.randrange(2**62)
        return list(session.query("select ? + 1", [number])) == [(number + 1,)]

    def export(self, session: Session) -> bool:
        return b"".join(session.export(numbers(150_000))) == as_csv(150_000)

    def reply(self, session: Session) -> bool:
        return session.perform(calls.document(calls.query(numbers(150_000)))) == {"rows": as_csv(150_000)}

    def hang_up(self, session: Session) -> bool:
        parts = session.perform_in_parts(calls.document(calls.query("select generate_series(1, 1000000000)")))
        try:
            return next(parts)[0] == "rows"
        finally:
            parts.close()  # type: ignore[attr-defined]

    def fail_late(self, session: Session) -> bool:
        try:
            b"".join(session.export(f"select *, 1 / (149000 - i) from ({numbers(150_000)}) n"))
        except gds.errors.SqlError:
            return True
        return False

    def load(self, session: Session) -> bool:
        name = next(self._names)
        count = session.load("written", _batch(name))
        self._tally.batches.add(name)
        return count == BATCH_ROWS

    def retry(self, session: Session) -> bool:
        """Applied twice, it would break the key."""
        name = next(self._names)
        try:
            counts = [session.load("written", _batch(name), request_id=name) for _ in range(2)]
        except gds.errors.SqlError:
            return False
        self._tally.batches.add(name)
        return counts == [BATCH_ROWS] * 2

    def transact(self, session: Session) -> None:
        name, half = next(self._names), BATCH_ROWS // 2
        with session.transaction():
            for start in (0, half):
                session.update("insert into written select ?, generate_series(?, ?)", [name, start + 1, start + half])
        self._tally.batches.add(name)

    def deliver(self, session: Session) -> None:
        name = next(self._names)
        delivery = f'<deliverToFile name="d"><fromLocal from="rows"/><toFile>{name}</toFile></deliverToFile>'
        session.perform(calls.document(calls.query(numbers(20_000)), delivery))
        self._tally.files.add(name)

    def keep(self, _: Session) -> bool:
        kept = gds.detach(self._factory, numbers(20_000), keep=20, token=self._token)
        is_right = b"".join(kept.export()) == as_csv(20_000)
        kept.destroy()
        return is_right

    def transform(self, session: Session) -> bool:
        rows = calls.query(numbers(DIGEST_ROWS), output="webRowSetStream")
        return session.perform(calls.document(rows, calls.transform(_LIST_ROWS))) == {"out": as_csv(DIGEST_ROWS)}

    def federate(self, _: Session) -> bool:
        sql = "select a.i, b.digest from one.digests a join other.digests b on a.i = b.i order by a.i"
        with gds.connect(f"{self._factory.rpartition('/')[0]}/joined", token=self._token, lifetime=20) as session:
            return b"".join(session.export(sql)) == as_csv(DIGEST_ROWS)

    def subscribe(self, _: Session) -> bool:
        subscription = gds.Distribution(self._factory, token=self._token).subscribe(table="digests", changes=True)
        with _dropped(subscription):
            delivery = next(iter(subscription.pull().deliveries(idle_seconds=_JOB_SECONDS)))
            lines = (f"{number},{digest}\n" for _, number, digest in sorted(delivery.read()))
            return f"i,digest\n{''.join(lines)}".encode() == as_csv(DIGEST_ROWS)

    def replicate(self, session: Session) -> bool:
        session.update(f"delete from {self._copy} where i % 7 = ?", [self._chance.randrange(7)])
        table, jobs = gds.TableCopy("digests", into=self._copy), gds.Jobs(self._factory, token=self._token)
        with _dropped(jobs.replicate("data", "data", [table], mode=self._chance.choice(["replace", "update"]))) as job:
            job.wait(seconds=_JOB_SECONDS)
        return b"".join(session.export(f"select * from {self._copy} order by i")) == as_csv(DIGEST_ROWS)

    def transfer(self, _: Session) -> None:
        name = next(self._names)
        files = {(self._folder / "in" / "file").as_uri(): (self._folder / "out" / name).as_uri()}
        with _dropped(gds.Jobs(self._factory, token=self._token).transfer(files)) as job:
            job.wait(seconds=_JOB_SECONDS)
        self._tally.files.add(name)


@contextmanager
def _dropped(job: gds.Job) -> Iterator[gds.Job]:
    try:
        yield job
    finally:
        with suppress(gds.GdsError):
            job.drop()


def _batch(name: str) -> io.BytesIO:
    return io.BytesIO(("batch,n\n" + "".join(f"{name},{n}\n" for n in range(BATCH_ROWS))).encode())
