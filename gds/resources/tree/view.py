"""Reading a tree, the same way through a resource and through a transaction."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

from gds.core.cancellation import Cancellation
from gds.core.settings import MEGABYTE, Limits
from gds.errors import LimitExceeded, NotFound
from gds.resources.tree.base import Place, TreeEntry, spell


@dataclass(frozen=True)
class TreeNouns:
    """What messages call a folder and a file."""

    folder: str
    file: str

    def of(self, is_folder: bool) -> str:
        return self.folder if is_folder else self.file


class TreeView(ABC):
    words: TreeNouns

    @abstractmethod
    def find(self, place: Place, cancellation: Cancellation) -> TreeEntry | None: ...

    @abstractmethod
    def walk(self, folder: Place, deep: bool, cancellation: Cancellation) -> Iterator[TreeEntry]:
        """What the folder holds, in sorted order."""

    @abstractmethod
    def read(self, place: Place, cancellation: Cancellation) -> AbstractContextManager[Iterator[bytes]]: ...

    @abstractmethod
    def scan(
        self, start: TreeEntry, cancellation: Cancellation
    ) -> AbstractContextManager[Iterator[tuple[Place, bytes]]]:
        """The file, or each file below the folder, whole and as it was when the scan began."""

    def require(self, place: Place, is_folder: bool | None, cancellation: Cancellation) -> TreeEntry:
        entry = self.find(place, cancellation)
        if entry and is_folder in (None, entry.is_folder):
            return entry
        wanted = f"{self.words.file} or {self.words.folder}" if is_folder is None else self.words.of(is_folder)
        hint = f"That is a {self.words.of(entry.is_folder)}." if entry else None
        raise NotFound(f"There is no {wanted} '{spell(place)}'.", hint=hint)


def whole(place: Place, chunks: Iterable[bytes], limits: Limits) -> bytes:
    """A document that is to be parsed."""
    parts, size = [], 0
    for chunk in chunks:
        parts.append(chunk)
        if (size := size + len(chunk)) > limits.xslt_input_megabytes * MEGABYTE:
            raise LimitExceeded(
                f"'{spell(place)}' is larger than {limits.xslt_input_megabytes} MB (limits.xslt_input_megabytes)."
            )
    return b"".join(parts)
