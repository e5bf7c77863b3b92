"""The audit record of each read of a kept result."""

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import pyarrow as pa

from gds import markup
from gds.container.access.caller import Caller
from gds.container.audit.record import AuditRecord, StreamDigest
from gds.container.ogsi.service import StreamedReply
from gds.core import threads
from gds.errors import CallerGone, GdsError, to_public_error
from gds.markup import Element
from gds.perform.activity import Scope
from gds.rows import Rows
from gds.rows.formats.base import Format, WriteOptions

Read = Callable[[Mapping[str, Format]], StreamedReply]


class AuditedRead:
    """One read of a kept result, which counts its rows and bytes into an audit record."""

    def __init__(self, scope: Scope, caller: Caller, path: str, request: Element) -> None:
        self._audit, self._formats, self._request = scope.container.audit, scope.formats, request
        self._record = AuditRecord(caller.name, caller.address, scope.name, path, markup.local_name(request))
        self._scratch = scope.spool.file
        self._digest, self._format = StreamDigest(), ""
        self._ending = threading.Lock()

    def run(self, read: Read) -> StreamedReply:
        """The stream that `read` makes. What is measured is the file in its format, whatever carries it."""
        writable = {name: plain for name, plain in self._formats.items() if plain.encode}
        stream = read({name: replace(plain, encode=partial(self._encode, plain)) for name, plain in writable.items()})
        self._audit.begin(self._record, self._request)

        def abandon() -> None:
            stream.abandon()
            # The edge calls this, and must not wait for the state database.
            threads.start(lambda: self._finish(CallerGone("The read was cut short.")), "audit")

        return replace(stream, chunks=self._to_the_end(stream.chunks), abandon=abandon)

    def _encode(self, row_format: Format, rows: Rows, options: WriteOptions) -> Iterator[bytes]:
        def counted() -> Iterator[pa.RecordBatch]:
            for batch in rows.batches:
                self._record.rows += batch.num_rows
                yield batch

        assert row_format.encode
        self._format = row_format.element
        return self._digest.passing(
            row_format.encode(replace(rows, batches=counted()), replace(options, scratch=self._scratch))
        )

    def _to_the_end(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from chunks
        except Exception as cause:
            self._finish(error := to_public_error(cause))
            raise error from None
        self._finish(None)

    def _finish(self, error: GdsError | None) -> None:
        if self._ending.acquire(blocking=False):
            record = self._record
            record.parts = [self._digest.part("result", self._format, "reply", not error, record.rows)]
            record.bytes_out = self._digest.size
            self._audit.finish(record, error)
