"""A consumption of a subscription: its consumer fetches the deliveries, in pages or as streams."""

import hashlib
import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

import pybase64

from gds import markup
from gds.builder.values import ROW_OUTPUTS
from gds.container.access.caller import Caller
from gds.container.jobs.attempt import JobAttempt
from gds.container.jobs.context import JobContext
from gds.container.jobs.job import JobFactory
from gds.container.jobs.rules import JobRules
from gds.container.ogsi.service import StreamedReply
from gds.core.cancellation import Cancellation
from gds.errors import BadMessage, LimitExceeded, NoSuchStream, Terminated, ValueDoesNotFit
from gds.markup import GDS, Element, element
from gds.rows import Rows
from gds.rows.files import RowsFile
from gds.rows.formats.arrow import ARROW
from gds.rows.formats.base import Format, WriteOptions
from gds.services.distribution import delivery_xml
from gds.services.distribution.queue.entries import QueueEntry
from gds.services.distribution.queue_reader import SubscriptionReader
from gds.services.distribution.transform import Transform
from gds.services.results import fetch
from gds.services.session.blocks import whole_number

if TYPE_CHECKING:
    from gds.services.distribution.subscription import Subscription

# In base64, a page fits a reply of 1 MB, and one long row fits the 10 MB of text that zeep takes in an element.
_PAGE_BYTES = 700_000
_ROW_BYTES = 7_000_000


class PullingConsumption(SubscriptionReader):
    noun = "consumption"

    def __init__(self, parent: "Subscription", path: str, creator: Caller, rules: JobRules) -> None:
        self._shaping = threading.Lock()
        self._shaped: QueueEntry | None = None
        self._ending = Cancellation()
        super().__init__(parent, path, creator, rules)

    @classmethod
    def validate(cls, parent: JobFactory, rules: JobRules, context: JobContext) -> JobRules:
        (subscription := cast("Subscription", parent)).check_is_open_to(context.caller)
        for name in ("table", "mode", "key", "sender"):
            if name in rules:
                raise BadMessage(
                    f"A consumption of a subscription is pulled with getData, so it has no {name}.",
                    hint="To load a table, make a consumption without a subscription, and a propagation to it.",
                )
        if "stylesheet" in rules and not _format_in(rules).endswith("rowset"):
            raise BadMessage("A stylesheet needs XML.", hint="Choose the format webrowset or rowset.")
        _format_in(rules)
        columns, key = subscription.outline() if (shaping := Transform.of(rules)).queries else ((), ())
        shaping.check(context, columns, key, has_changes=subscription.rules.flag("changes"))
        return rules

    @property
    def is_prompt(self) -> bool:
        return False

    def work(self, attempt: JobAttempt) -> None:
        """It does nothing by itself."""

    def route_in(self, rules: JobRules) -> object:
        return Transform.of(rules).queries

    def take_aim(self) -> None:
        # A whole delivery that has been fetched in its old shape may yet be acknowledged.
        skips = self.factory.rules.flag("changes") and self.state.bytes > 0
        self.backlog.take_aim(self.path, self.aim_of(self.rules), skips=skips)

    def end(self, how: str) -> None:
        super().end(how)
        self.container.threads.start(partial(self._ending.cancel, Terminated(f"The consumption {how}.")), "cancel")

    def get_data(self, request: Element, caller: Caller) -> Element:
        names = ("after", "beyond", "offset", "count")
        given = {it: whole_number(it, text) for it in names for text in markup.texts(request, it)}
        self._check(caller)
        if (after := given.get("after", 0)) > (last := self.backlog.contents.head.number):
            raise BadMessage(f"after is {after}, but the subscription's last delivery is number {last}.")
        self.backlog.advance(self.path, after, self.aim_of(self.rules))
        reply = element(GDS("getDataResponse"))
        if not (owed := [it for it in self.backlog.owed(self.path) if it.number > given.get("beyond", 0)]):
            return reply
        entry, offset = self._as_shaped(owed[0], caller), given.get("offset", 0)
        reply.append(delivery_xml.to_xml(parcel := self.backlog.parcel(entry)))
        if offset > (total := entry.starts[-1]):
            raise BadMessage(f"offset is {offset}, but delivery {entry.number} has {total} rows.")
        if count := min(given.get("count", total or 1), total - offset or 1):
            with self.context.for_caller(caller).audited_transfer(*self._route("getData", parcel.id)) as movement:
                data, movement.rows = self._page(self.backlog.file(entry), offset, count, caller)
                markup.add(reply, GDS("data")).text = pybase64.b64encode_as_string(*movement.passing(iter([data])))
                self.state_machine.update(size=len(data), rows=movement.rows)
            offset += movement.rows
        if offset < total:
            markup.add(reply, GDS("more"), str(offset))
        return reply

    def stream(self, name: str, lossless: bool, caller: Caller) -> StreamedReply:
        """`name` is a delivery's number and, after a slash, the options of a kept result's download."""
        number, _, options = name.partition("/")
        self._check(caller)
        if not (found := [it for it in self.backlog.owed(self.path) if str(it.number) == number]):
            raise NoSuchStream(f"No delivery '{number[:40]}' waits for this consumption.", hint="getData tells which.")
        entry = self._as_shaped(found[0], caller)
        route, row_format = self._route("download", self.backlog.parcel(entry).id), self._format(caller)

        def file() -> RowsFile:
            self._check(caller)
            return self.backlog.file(entry)

        def recorded(chunks: Iterator[bytes]) -> Iterator[bytes]:
            with self.context.for_caller(caller).audited_transfer(*route) as movement:
                yield from movement.passing(chunks)
                movement.rows = entry.starts[-1]
                self.state_machine.update(size=movement.size, rows=movement.rows)

        place = partial(self.container.quotas.semaphore("kept_downloads").held, self.owner)
        formats = {row_format.element: row_format, ARROW.element: ARROW}
        stream = fetch.download(file, place, formats, f"{row_format.element}/{options}", lossless)
        return replace(stream, chunks=recorded(stream.chunks))

    def _check(self, caller: Caller) -> None:
        self._ending.check()
        self.state_machine.check_is_live()
        self.host.access.check_is_current(caller)
        self.check_rights()

    def _route(self, operation: str, delivery: str) -> tuple[str, str, str, str, str | None]:
        return operation, self.path, f"delivery {delivery}", "reply", self.resource_served

    def _as_shaped(self, entry: QueueEntry, caller: Caller) -> QueueEntry:
        """It is shaped once for all its pages. After a restart, shaping gives the same rows in the same order."""
        if not (shaping := Transform.of(self.rules)).queries:
            return entry
        name = f"{entry.file}.{hashlib.sha256(f'{self.path} {shaping.queries}'.encode()).hexdigest()[:16]}"
        with self._shaping:
            if not self._shaped or self._shaped.file != name:
                with (
                    shaping.applied(
                        self.backlog.parcel(entry), self.context.for_caller(caller), self._ending
                    ) as parcel,
                    parcel.rows() as rows,
                ):
                    starts = self.backlog.keep_beside(name, rows, self._ending)
                counts = {"inserts": parcel.inserts, "updates": parcel.updates, "deletes": parcel.deletes}
                self._shaped = replace(entry, file=name, starts=starts, key=parcel.key, **counts)  # type: ignore[arg-type]
            return self._shaped

    def _format(self, caller: Caller) -> Format:
        plain = self.factory.factory.scope.formats[ROW_OUTPUTS[_format_in(self.rules)]]
        shaping = Transform.of(self.rules)

        def encode(rows: Rows, options: WriteOptions) -> Iterator[bytes]:
            assert plain.encode
            chunks = plain.encode(rows, replace(options, scratch=self.context.spool.file))
            return (
                shaping.styled(chunks, self.context.for_caller(caller), self._ending) if shaping.stylesheet else chunks
            )

        return replace(
            plain, encode=encode, media_type="application/octet-stream" if shaping.stylesheet else plain.media_type
        )

    def _page(self, file: RowsFile, offset: int, count: int, caller: Caller) -> tuple[bytes, int]:
        """A whole document of at most `count` rows, and how many it has. The same call always gives the same one."""
        encode = self._format(caller).encode
        assert encode
        # The first guess goes by the rows' size in the file.
        count = min(count, file.row_count - offset, max(file.row_count * _PAGE_BYTES // file.path.stat().st_size, 1))
        while True:
            try:
                chunks = encode(Rows(file.columns, file.batches(offset, count)), WriteOptions())
                if (data := _within(_ROW_BYTES, chunks)) is None:
                    size = 2 * _ROW_BYTES
                elif (size := len(data)) <= _PAGE_BYTES or count <= 1:
                    return data, count
            except ValueDoesNotFit as error:
                raise ValueDoesNotFit(f"Counting from offset {offset}: {error.message}", hint=error.hint) from None
            if count <= 1:
                raise LimitExceeded(
                    f"Row {offset + 1} is too long for getData.",
                    hint=f"GET the delivery from {self.handle}/streams/NUMBER.",
                )
            count = max(count * _PAGE_BYTES * 9 // (size * 10), 1)


def _within(most: int, chunks: Iterator[bytes]) -> bytes | None:
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > most:
            return None
    return bytes(data)


def _format_in(rules: JobRules) -> str:
    return rules.choice("format", ROW_OUTPUTS, "webrowset")
