"""A consumption of a subscription: its consumer fetches the deliveries, in pages or as streams."""

import hashlib
import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import cast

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
from gds.services.distribution.delivery import delivery_to_xml
from gds.services.distribution.jobs.base import ReadableSubscription, SubscriptionReader
from gds.services.distribution.queue.records import QueueEntry
from gds.services.distribution.transform.rules import Transform
from gds.services.results import fetch
from gds.services.session.blocks import whole_number
from gds.soap.compound import ALL_COMPOUND

# In base64, a page fits a reply of 1 MB, and one long row fits the 10 MB of text that zeep takes in an element.
_PAGE_BYTES = 700_000
_ROW_BYTES = 7_000_000


class PullingConsumption(SubscriptionReader):
    """A job that holds a consumer's position in a subscription's queue, and answers its getData calls."""

    noun = "consumption"

    def __init__(self, parent: ReadableSubscription, path: str, creator: Caller, rules: JobRules) -> None:
        self._transform_lock = threading.Lock()
        self._transformed: QueueEntry | None = None
        self._ending = Cancellation()
        super().__init__(parent, path, creator, rules)

    @classmethod
    def validate(cls, parent: JobFactory, rules: JobRules, context: JobContext) -> JobRules:
        (subscription := cast(ReadableSubscription, parent)).check_is_open_to(context.caller)
        for name in ("table", "mode", "key", "sender"):
            if name in rules:
                raise BadMessage(
                    f"A consumption of a subscription is pulled with getData, so it has no {name}.",
                    hint="To load a table, make a consumption without a subscription, and a propagation to it.",
                )
        if "stylesheet" in rules and not _format_in(rules).endswith("rowset"):
            raise BadMessage("A stylesheet needs XML.", hint="Choose the format webrowset or rowset.")
        _format_in(rules)
        columns, key = subscription.columns_and_key() if (transform := Transform.of(rules)).queries else ((), ())
        transform.check(context, columns, key, has_changes=subscription.has_changes)
        return rules

    @property
    def runs_on_arrival(self) -> bool:
        return False

    def work(self, attempt: JobAttempt) -> None:
        """It does nothing by itself."""

    def route_in(self, rules: JobRules) -> object:
        return Transform.of(rules).queries

    def update_route(self) -> None:
        # A whole delivery that has been fetched under the old transform may yet be acknowledged.
        skips = self.factory.has_changes and self.state.bytes > 0
        self.queue.update_route(self.path, self.route_digest(self.rules), skips=skips)

    def end(self, how: str) -> None:
        super().end(how)
        self.container.threads.start(partial(self._ending.cancel, Terminated(f"The consumption {how}.")), "cancel")

    def get_data(self, request: Element, caller: Caller) -> Element:
        names = ("after", "beyond", "offset", "count")
        given = {name: whole_number(name, text) for name in names for text in markup.texts(request, name)}
        self._check(caller)
        if (after := given.get("after", 0)) > (last := self.queue.contents.head.number):
            raise BadMessage(f"after is {after}, but the subscription's last delivery is number {last}.")
        self.queue.advance(self.path, after, self.route_digest(self.rules))
        reply = element(GDS("getDataResponse"))
        if not (pending := [entry for entry in self.queue.pending(self.path) if entry.number > given.get("beyond", 0)]):
            return reply
        entry, offset = self._transformed_entry(pending[0], caller), given.get("offset", 0)
        reply.append(delivery_to_xml(delivery := self.queue.delivery(entry)))
        if offset > (total := entry.starts[-1]):
            raise BadMessage(f"offset is {offset}, but delivery {entry.number} has {total} rows.")
        if count := min(given.get("count", total or 1), total - offset or 1):
            with self.context.for_caller(caller).audited_transfer(*self._route("getData", delivery.id)) as transfer:
                data, transfer.rows = self._page(self.queue.file(entry), offset, count, caller)
                markup.add(reply, GDS("data")).text = pybase64.b64encode_as_string(*transfer.passing(iter([data])))
                self.state_machine.update(size=len(data), rows=transfer.rows)
            offset += transfer.rows
        if offset < total:
            markup.add(reply, GDS("more"), str(offset))
        return reply

    def stream(self, name: str, lossless: bool, caller: Caller) -> StreamedReply:
        """`name` is a delivery's number and, after a slash, the options of a kept result's download."""
        number, _, options = name.partition("/")
        self._check(caller)
        if not (found := [entry for entry in self.queue.pending(self.path) if str(entry.number) == number]):
            raise NoSuchStream(f"No delivery '{number[:40]}' waits for this consumption.", hint="getData tells which.")
        entry = self._transformed_entry(found[0], caller)
        route, row_format = self._route("download", self.queue.delivery(entry).id), self._format(caller)

        def file() -> RowsFile:
            self._check(caller)
            return self.queue.file(entry)

        def recorded(chunks: Iterator[bytes]) -> Iterator[bytes]:
            with self.context.for_caller(caller).audited_transfer(*route) as transfer:
                yield from transfer.passing(chunks)
                transfer.rows = entry.starts[-1]
                self.state_machine.update(size=transfer.size, rows=transfer.rows)

        slot = partial(self.container.quotas.semaphore("kept_downloads").held, self.owner)
        formats = {row_format.element: row_format, ARROW.element: ARROW}
        stream = fetch.download(file, slot, formats, f"{row_format.element}/{options}", lossless)
        return replace(stream, chunks=recorded(stream.chunks))

    def _check(self, caller: Caller) -> None:
        self._ending.check()
        self.state_machine.check_is_live()
        self.host.access.check_is_current(caller)
        self.check_rights()

    def _route(self, operation: str, delivery_id: str) -> tuple[str, str, str, str, str | None, Element]:
        return operation, self.path, f"delivery {delivery_id}", "reply", self.resource_served, self.factory.selection()

    def _transformed_entry(self, entry: QueueEntry, caller: Caller) -> QueueEntry:
        """It is transformed once for all its pages. After a restart, that gives the same rows in the same order."""
        if not (transform := Transform.of(self.rules)).queries:
            return entry
        name = f"{entry.file}.{hashlib.sha256(f'{self.path} {transform.queries}'.encode()).hexdigest()[:16]}"
        with self._transform_lock:
            if not self._transformed or self._transformed.file != name:
                given, context = self.queue.delivery(entry), self.context.for_caller(caller)
                with transform.apply(given, context, self._ending) as delivery, delivery.rows() as rows:
                    starts = self.queue.store_derived(name, rows, self._ending)
                counts = {"inserts": delivery.inserts, "updates": delivery.updates, "deletes": delivery.deletes}
                self._transformed = replace(entry, file=name, starts=starts, key=delivery.key, **counts)  # type: ignore[arg-type]
            return self._transformed

    def _format(self, caller: Caller) -> Format:
        plain = self.factory.factory.scope.formats[ROW_OUTPUTS[_format_in(self.rules)]]
        transform = Transform.of(self.rules)

        def encode(rows: Rows, options: WriteOptions) -> Iterator[bytes]:
            assert plain.encode
            chunks = plain.encode(rows, replace(options, scratch=self.context.spool.file))
            return transform.apply_stylesheet(chunks, self.context.for_caller(caller), self._ending)

        media_type = "application/octet-stream" if transform.stylesheet else plain.media_type
        return replace(plain, encode=encode, media_type=media_type)

    def _page(self, file: RowsFile, offset: int, count: int, caller: Caller) -> tuple[bytes, int]:
        """A whole document of at most `count` rows, and how many it has. The same call always gives the same one."""
        encode = self._format(caller).encode
        assert encode
        # The first guess goes by the rows' size in the file.
        count = min(count, file.row_count - offset, max(file.row_count * _PAGE_BYTES // file.path.stat().st_size, 1))
        while True:
            try:
                chunks = encode(Rows(file.columns, file.batches(offset, count)), WriteOptions(ALL_COMPOUND))
                if (data := _read_at_most(_ROW_BYTES, chunks)) is None:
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


def _read_at_most(most: int, chunks: Iterator[bytes]) -> bytes | None:
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > most:
            return None
    return bytes(data)


def _format_in(rules: JobRules) -> str:
    return rules.choice("format", ROW_OUTPUTS, "webrowset")
