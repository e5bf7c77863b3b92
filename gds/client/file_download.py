"""Downloads a resource's files: whole or not at all, across broken connections and ended processes.

Each version of a file is collected under a name of its own, in a hidden folder beside the target. So what a later
attempt finds there either belongs to the version that it wants, or is not used.
"""

import errno
import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path

from gds.builder.document import Document
from gds.builder.files import exact_path
from gds.client.download import Backoff, open_locked, short_digest
from gds.core.disk import sync, write_chunks
from gds.core.file_names import check_local_paths
from gds.errors import BadInput, GdsError, IncompleteResult, ServiceUnreachable, Subcode, TimeLimitExceeded
from gds.soap import tar

# It is told the bytes so far, and their total if that is known.
Progress = Callable[[int, int | None], None]

_FILES_A_REQUEST = 2000
_LISTINGS = 3
_LOCK, _TREE = "lock", "tree"


@dataclass(frozen=True)
class FileEntry:
    """A file or directory of a resource."""

    path: str
    # "file" or "directory".
    kind: str
    bytes: int | None
    # BaseX keeps none.
    modified: datetime | None
    # It changes whenever the file's content does.
    tag: str | None

    @property
    def is_directory(self) -> bool:
        return self.kind == "directory"


class FileDownload:
    """One download from the resource at the address `source`, whose `result_of` runs a document."""

    def __init__(
        self,
        result_of: Callable[[Document], Iterator[bytes]],
        source: str,
        progress: Progress | None,
        retry_seconds: float,
    ) -> None:
        self._result_of = result_of
        self._source = source
        self._progress = progress
        self._retries = Backoff(retry_seconds)
        self._done = self._total = 0

    def chunks(self, file: FileEntry) -> Iterator[bytes]:
        self._total = file.bytes or 0
        while True:
            with self._attempt():
                yield from self._rest_of(file, self._done)
                return

    def save(self, listed: Callable[[], list[FileEntry]], local: Path) -> list[FileEntry]:
        """`listed` gives a file, or a directory and then all below it. Returns the files that were saved."""
        top = (entries := listed())[0]
        if not top.is_directory and local.is_dir():
            check_local_paths([(name := top.path.rpartition("/")[2],)])
            local /= name
        if not top.is_directory and local.exists() and not (local.is_file() or local.is_dir()):
            # A pipe or a device cannot be replaced.
            with local.open("wb") as stream:
                stream.writelines(self.chunks(top))
            return entries
        _check_target(top, local)
        with _draft_folder(final := local.resolve()) as draft:
            for listings_left in reversed(range(_LISTINGS)):
                names = _local_names(entries)
                pieces = {entry: draft / self._piece_name(entry) for entry in entries if not entry.is_directory}
                _discard_others(draft, pieces.values())
                try:
                    self._collect(pieces)
                    break
                except GdsError as error:
                    if error.subcode != Subcode.CHANGED or not listings_left:
                        raise
                entries = listed()
            _check_target(entries[0], local)
            _assemble(names, pieces, draft / _TREE, final)
        return list(pieces)

    def _piece_name(self, file: FileEntry) -> str:
        return hashlib.sha256(repr((self._source, file.path, file.tag)).encode()).hexdigest()[:32]

    def _collect(self, pieces: dict[FileEntry, Path]) -> None:
        self._total = sum(file.bytes or 0 for file in pieces)
        while True:
            sizes = {file: piece.stat().st_size for file, piece in pieces.items() if piece.exists()}
            self._done = sum(sizes.values())
            missing = (file for file in pieces if file not in sizes)
            with self._attempt():
                for file in pieces if len(pieces) == 1 else sizes:
                    if sizes.get(file) != file.bytes:
                        _append(pieces[file], self._rest_of(file, sizes.get(file, 0)))
                while len(pieces) > 1 and (batch := list(islice(missing, _FILES_A_REQUEST))):
                    self._collect_batch(batch, pieces)
                return

    def _collect_batch(self, batch: Sequence[FileEntry], pieces: dict[FileEntry, Path]) -> None:
        (document := Document()).read_files({exact_path(file.path): file.tag for file in batch})
        members = tar.unpack(self._result_of(document))
        for file in batch:
            if not (member := next(members, None)) or (member.name, member.size) != (file.path, file.bytes):
                raise BadInput(f"The site sent something else in place of '{file.path}'.")
            _append(pieces[file], self._counted(member.chunks))
        if next(members, None):
            raise BadInput("The site sent a file that was not asked for.")

    def _rest_of(self, file: FileEntry, size: int) -> Iterator[bytes]:
        (document := Document()).read_file(exact_path(file.path), offset=size, if_match=file.tag, encoding="base64")
        for chunk in self._counted(self._result_of(document)):
            if (size := size + len(chunk)) > (file.bytes or 0):
                break
            yield chunk
        if size != file.bytes:
            raise BadInput(f"The site did not send the {file.bytes} bytes that it listed for '{file.path}'.")

    def _counted(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in filter(None, chunks):
            yield chunk
            self._done += len(chunk)
            self._retries.note_progress()
            if self._progress:
                self._progress(self._done, self._total)

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        """Swallows a failure, after a pause, if it is worth another attempt."""
        before = self._done
        try:
            yield
        except TimeLimitExceeded:
            # A long download takes several requests.
            if self._done == before:
                raise
        except GdsError as error:
            is_break = isinstance(error, IncompleteResult)
            self._retries.pause_after(ServiceUnreachable(error.message) if is_break else error)


def _append(piece: Path, chunks: Iterator[bytes]) -> None:
    with piece.open("ab") as file:
        write_chunks(file, chunks)


def _check_target(top: FileEntry, local: Path) -> None:
    if not top.is_directory:
        if local.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), str(local))
    elif local.exists() and (
        not local.is_dir() or any(local.iterdir()) or local.samefile(".") or os.path.ismount(local)
    ):
        raise BadInput(
            f"{local} already exists.", hint="A directory is saved as a new folder: name one that is not there."
        )


def _local_names(entries: Sequence[FileEntry]) -> dict[FileEntry, tuple[str, ...]]:
    """Each entry's path below the first, which is safe to create here."""
    top, *below = entries
    prefix = f"{top.path}/" if top.path else ""
    if stray := next((entry for entry in below if not entry.path.startswith(prefix)), None):
        raise BadInput(f"The site listed '{stray.path}', which is not in '{top.path}'.")
    names = {entry: tuple(entry.path.removeprefix(prefix).split("/")) for entry in below}
    check_local_paths(names.values())
    return {top: (), **names}


def _discard_others(draft: Path, pieces: Iterable[Path]) -> None:
    shutil.rmtree(draft / _TREE, ignore_errors=True)
    for path in set(draft.iterdir()) - {*pieces, draft / _LOCK}:
        path.unlink()


def _assemble(names: dict[FileEntry, tuple[str, ...]], pieces: dict[FileEntry, Path], tree: Path, final: Path) -> None:
    """Give the pieces their times, make them durable, name them, and only then put all in place with one rename."""
    # The slow part comes while the next attempt could still use them.
    _settle(pieces)
    paths = {entry: tree.joinpath(*name) for entry, name in names.items()}
    for entry, path in paths.items():
        if os.path.lexists(path):
            raise BadInput(f"This disk takes '{entry.path}' for the name of another file in the same directory.")
        if entry.is_directory:
            path.mkdir()
        else:
            pieces[entry].rename(path)
    _settle({entry: path for entry, path in paths.items() if entry.is_directory})
    if final.exists():
        shutil.copymode(final, tree)
        if final.is_dir():
            final.rmdir()
    tree.replace(final)


def _settle(paths: dict[FileEntry, Path]) -> None:
    for entry, path in paths.items():
        if entry.modified:
            os.utime(path, ns=(round(entry.modified.timestamp() * 1e6) * 1000,) * 2)
    for path in paths.values():
        sync(path)


@contextmanager
def _draft_folder(final: Path) -> Iterator[Path]:
    """The private folder of the downloads to that path, for one at a time. A failure leaves it if it is of use."""
    draft = final.with_name(f".gds-{short_digest(final.name)}.parts")
    try:
        draft.mkdir(0o700, exist_ok=True)
    except OSError as error:
        error.filename = str(final)
        raise
    # Its name can be guessed, so in a shared folder someone else may have made it.
    if draft.is_symlink() or (hasattr(os, "geteuid") and draft.stat().st_uid != os.geteuid()):
        raise OSError(errno.EEXIST, "Another user's download has left this", str(draft))
    with ExitStack() as after, open_locked(draft / _LOCK, final):
        is_of_use = False
        try:
            yield draft
        except BaseException:
            is_of_use = any(path.is_file() and path.stat().st_size for path in draft.iterdir())
            raise
        finally:
            if not is_of_use:
                _discard_others(draft, ())
                after.callback(_remove_empty, draft)


def _remove_empty(draft: Path) -> None:
    with suppress(OSError):
        (draft / _LOCK).unlink()
        draft.rmdir()
