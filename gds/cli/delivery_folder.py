"""A folder on the subscriber's machine that gets a file for each delivery, exactly once.

A delivery is saved under a hidden name, noted as the last one, renamed, and only then acknowledged. So a command that
starts after a crash can tell whether the file has appeared, even if someone has since moved it away.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from gds.builder import suffixes
from gds.cli.output import output_file
from gds.client.download import open_locked
from gds.client.pull import Delivery
from gds.core.disk import sync
from gds.core.file_names import check_local_paths
from gds.errors import BadInput

RECORD = ".gds-subscription"


@dataclass(frozen=True)
class FolderRecord:
    """What a folder remembers: the command's options, the id of its pull, and the number of the last delivery."""

    options: Mapping[str, object]
    pull: str
    last: int = 0


class DeliveryFolder:
    """A folder that this process alone delivers to."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record: FolderRecord | None = None
        if (file := path / RECORD).exists():
            try:
                self.record = FolderRecord(**json.loads(file.read_bytes()))
            except (ValueError, TypeError):
                raise BadInput(f"{file} is damaged.", hint="Delete it to start a new subscription.") from None

    @classmethod
    @contextmanager
    def locked(cls, path: Path) -> Iterator["DeliveryFolder"]:
        if not path.is_dir():
            path.mkdir(parents=True)
            sync(path.parent)
        with open_locked(lock := path / f"{RECORD}.lock", lock, "Another `gds subscribe` is writing to this folder"):
            yield cls(path)

    def remember(self, record: FolderRecord) -> None:
        self._write(self.path / RECORD, [json.dumps(asdict(record), indent=1).encode()])
        self.record = record

    def store(self, delivery: Delivery, suffix: str, content: bytes | None) -> Path:
        """Afterwards it may be acknowledged. `content` stands in for its rows."""
        assert self.record
        name = suffixes.delivery_name(delivery.number, delivery.id, delivery.has_changes, delivery.is_whole) + suffix
        check_local_paths([(name,)])
        file, hidden = self.path / name, self.path / f".gds-{delivery.number}.ready"
        if delivery.number > self.record.last:
            if content is None:
                delivery.save(hidden)
                sync(self.path)
            else:
                self._write(hidden, [content])
            self.remember(replace(self.record, last=delivery.number))
        if hidden.exists():
            hidden.replace(file)
        sync(self.path)
        return file

    def _write(self, path: Path, chunks: Iterable[bytes]) -> None:
        with output_file(path) as file:
            file.writelines(chunks)
        sync(self.path)
