"""A cache on disk of the rows of files that are slow to decode."""

import os
import threading
import weakref
from collections.abc import Hashable, Iterator
from contextlib import suppress

import pyarrow as pa

from gds.core.disk import Spool
from gds.core.files import FileInfo
from gds.core.settings import MEGABYTE
from gds.errors import LimitExceeded

# Each is an open file.
_MOST_FILES = 32
_SHARE_OF_SPOOL = 4


class _StoredBatches:
    """Batches in a scratch file that several queries can read at once. It goes when the last has let go of it."""

    def __init__(self, spool: Spool) -> None:
        self._file = spool.file()
        weakref.finalize(self, self._file.close)
        self._places: list[tuple[int, int]] = []
        self.size = 0

    def add(self, batch: pa.RecordBatch) -> None:
        self._places.append((size := self._file.write(batch.serialize()), self.size))
        self._file.flush()
        self.size += size

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for place in self._places:
            yield pa.ipc.read_record_batch(pa.py_buffer(os.pread(self._file.fileno(), *place)), schema)


class DecodedRows:
    """The rows of the latest version of each file, by a key. It forgets the least recently used first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: dict[Hashable, tuple[FileInfo, _StoredBatches]] = {}

    def get(self, key: Hashable, file: FileInfo, schema: pa.Schema) -> Iterator[pa.RecordBatch] | None:
        with self._lock:
            if not (found := self._known.pop(key, None)) or found[0] != file:
                return None
            self._known[key] = found
        return found[1].batches(schema)

    def keeping(
        self, key: Hashable, file: FileInfo, batches: Iterator[pa.RecordBatch], spool: Spool
    ) -> Iterator[pa.RecordBatch]:
        """The same batches. They are kept if they are read to their end, and there is room."""
        most, stored = spool.megabytes * MEGABYTE // _SHARE_OF_SPOOL, None
        with suppress(OSError):
            stored = _StoredBatches(spool) if (file.size or 0) <= most else None
        for batch in batches:
            stored = stored if stored and _has_added(stored, batch, most) else None
            yield batch
        if stored:
            with self._lock:
                self._known[key] = file, stored
                while len(self._known) > _MOST_FILES or sum(rows.size for _, rows in self._known.values()) > most:
                    del self._known[next(iter(self._known))]


def _has_added(stored: _StoredBatches, batch: pa.RecordBatch, most_bytes: int) -> bool:
    """A full disk need not fail the query."""
    with suppress(OSError, LimitExceeded):
        stored.add(batch)
        return stored.size <= most_bytes
    return False
