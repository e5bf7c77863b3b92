"""The files behind the tables: the interface to their store, which of them a name means, and reading one version."""

import os
import re
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice, takewhile
from pathlib import PurePosixPath
from typing import Protocol, TypeAlias

from gds.builder import suffixes
from gds.core.cancellation import Cancellation
from gds.core.files import FileInfo, FilePath
from gds.errors import DatabaseUnavailable, LimitExceeded, SqlError, nearest
from gds.resources.duckdb.names import folded
from gds.resources.tree.base import changed, format_path, parse_path
from gds.rows.formats.reading import options

# The table that lists the files. Among the files of a table, the root folder stands for it.
FILES = "files"
ROOT = FileInfo((), is_folder=True)
MOST_FILES = 10_000

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")
_MOST_SUGGESTED, _LONGEST_HINT = 1000, 1000
_LONGEST_OPTIONS = 200
_OPTION = f"(?:{'|'.join(options.NAMES)})="

# The options of a load with which a table's files are read, in the order of their names.
Options: TypeAlias = tuple[tuple[str, str], ...]


class DataFiles(Protocol):
    """A store of published files. A file's `FileInfo` changes whenever its content does."""

    def find(self, path: FilePath, cancellation: Cancellation) -> FileInfo | None: ...

    def walk(self, folder: FilePath, deep: bool, cancellation: Cancellation) -> Iterator[FileInfo]:
        """What the folder holds at one moment, in sorted order; nothing if it is not there."""

    def read(self, path: FilePath, cancellation: Cancellation, offset: int = 0) -> Iterator[bytes]: ...


def suffix_of(file: FileInfo) -> str:
    """In lower case, and without that of its compression."""
    name = PurePosixPath(file.path[-1].lower())
    return (PurePosixPath(name.stem) if name.suffix in _COMPRESSED else name).suffix


def is_data(file: FileInfo) -> bool:
    return not file.is_folder and suffix_of(file) in suffixes.READ


def split_name(files: DataFiles, name: str, cancellation: Cancellation) -> tuple[str, Options]:
    """A table's path or pattern, and the options after its `#`. A first one with no name is the sheet."""
    paths = (name[: mark.start()] for mark in re.finditer("#", name))
    path = next((path for path in paths if path.endswith("*") or is_data(FileInfo((path,)))), None)
    if path is None or files.find(parse_path(name), cancellation):
        return name, ()
    if len(name) - len(path) > _LONGEST_OPTIONS:
        raise LimitExceeded(f"The options after '{path}' are longer than {_LONGEST_OPTIONS} characters.")
    parts = re.split(f"&(?={_OPTION})", name[len(path) + 1 :])
    given = (part.partition("=")[::2] if re.match(_OPTION, part) else ("sheet", part) for part in parts)
    return path, tuple(sorted(dict(given).items()))


def sheet_name(file: FileInfo, sheet: str) -> str:
    """The name of the table that is one sheet of a workbook."""
    return f"{format_path(file.path)}#{'sheet=' * bool(re.match(_OPTION, sheet))}{sheet}"


def files_named(files: DataFiles, name: str, cancellation: Cancellation) -> list[FileInfo]:
    """The files of a table, in the order of their paths. A file's own path is never taken for a pattern."""
    if folded(name) == FILES:
        return [ROOT]
    if not (path := parse_path(name)):
        return []
    if (file := files.find(path, cancellation)) and not file.is_folder:
        return [file] if is_data(file) else []
    folder = tuple(takewhile(lambda part: not set(part) & set("*?["), path))
    if not (pattern := path[len(folder) :]):
        return []
    entries = files.walk(folder, len(pattern) > 1 or pattern == ("**",), cancellation)
    matching = (entry for entry in entries if is_data(entry) and _matches(entry.path[len(folder) :], pattern))
    if len(found := list(islice(matching, MOST_FILES + 1))) > MOST_FILES:
        raise LimitExceeded(f"The pattern '{name}' matches more than {MOST_FILES} files.", hint="Narrow it.")
    return found


def _matches(path: FilePath, pattern: Sequence[str]) -> bool:
    """`**` stands for any number of names."""
    ends = {0}
    for part in pattern:
        if part == "**":
            ends = set(range(min(ends, default=len(path) + 1), len(path) + 1))
        else:
            ends = {end + 1 for end in ends if end < len(path) and fnmatchcase(path[end], part)}
    return len(path) in ends


def no_such_table(files: DataFiles, name: str, cancellation: Cancellation) -> SqlError:
    path = parse_path(name)
    if file := files.find(path, cancellation):
        hint = (
            f'For the files of a directory, write a pattern such as "{format_path((*path, "*.csv"))}".'
            if file.is_folder
            else f"A data file's name ends in {', '.join(sorted(suffixes.READ))}."
        )
        return SqlError(f"'{name}' is not a data file.", hint=hint)
    walks = (files.walk(path[:-1], False, cancellation), by_level(files, cancellation))
    known = [entry for walk in walks for entry in islice(walk, _MOST_SUGGESTED) if is_data(entry)]
    stems = {folded(entry.path[-1].partition(".")[0]): entry for entry in reversed(known)}
    if alike := stems.get(folded("".join(path[-1:]).partition(".")[0])):
        hint = f"Did you mean '{format_path(alike.path)}'?"
    elif len(hint := nearest(name, [FILES, *(format_path(entry.path) for entry in known)])) > _LONGEST_HINT:
        hint = f"To list the files, select path from {FILES}."
    return SqlError(f"There is no table '{name}'.", hint=hint)


def by_level(files: DataFiles, cancellation: Cancellation) -> Iterator[FileInfo]:
    """Every file and folder, those nearest to the root first."""
    folders: deque[FilePath] = deque([()])
    while folders:
        with suppress(DatabaseUnavailable):
            for entry in files.walk(folders.popleft(), False, cancellation):
                folders += [entry.path] * entry.is_folder
                yield entry


class FileVersion:
    """A seekable reader of one version of a file. It fails rather than give bytes of another."""

    def __init__(self, files: DataFiles, file: FileInfo, cancellation: Cancellation) -> None:
        self._files, self._file, self._cancellation = files, file, cancellation
        self._size = file.size or 0
        self._position = 0
        # The latest chunk, where it starts, and the chunks that follow it.
        self._chunk, self._start = b"", 0
        self._rest: Iterator[bytes] | None = None

    def read(self, size: int) -> bytes:
        parts, end = [], min(self._position + size, self._size)
        while self._position < end:
            if not 0 <= self._position - self._start < len(self._chunk):
                self._fetch()
            parts.append(part := self._chunk[self._position - self._start : end - self._start])
            self._position += len(part)
        return b"".join(parts)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0:
            raise ValueError("A position is before the start of the file.")
        self._position = position
        return position

    def close(self) -> None:
        if isinstance(self._rest, Generator):
            self._rest.close()

    def _fetch(self) -> None:
        if self._rest is None or self._position != self._start + len(self._chunk):
            self.close()
            self._rest = self._files.read(self._file.path, self._cancellation, self._position)
        self._chunk, self._start = next(self._rest, b""), self._position
        if not self._chunk or self._files.find(self._file.path, self._cancellation) != self._file:
            raise changed(format_path(self._file.path))
