"""Copies files as a group: all take each step together, so they share its commit and its wait for the disk."""

from collections.abc import Callable, Mapping

from gds.core.files import WritableFileSystem
from gds.errors import CallerError, GdsError, Terminated, to_public_error
from gds.services.transfer.copy import FileCopy
from gds.services.transfer.file_status import FileStatus, FileStatusStore
from gds.transport.base import Address

# The URLs of a source and of its target.
File = tuple[str, str]

# After so many failures in a row that may pass, a server is probably down.
_MOST_FAILURES = 2


class NotTried(Terminated):
    """The outcome of a file whose group was broken off. It counts as no failure of that file."""


class FileGroup:
    """Files that are being worked on together. One that fails leaves the group, and the others go on."""

    def __init__(self, statuses: FileStatusStore, files: list[File], disconnect: Callable[[], None]) -> None:
        self._statuses, self._attempt, self._disconnect = statuses, statuses.attempt, disconnect
        self._files = files
        self.errors: dict[File, GdsError] = {}

    @property
    def left(self) -> list[File]:
        return [file for file in self._files if file not in self.errors]

    def each(self, step: Callable[[File], object]) -> None:
        in_a_row = 0
        for file in self.left:
            if in_a_row == _MOST_FAILURES:
                self._fail(file, NotTried("It was put off, because the files before it failed."))
                continue
            try:
                step(file)
                in_a_row = 0
            except Exception as raised:
                self._disconnect()
                self._fail(file, error := to_public_error(raised))
                in_a_row += not isinstance(error, CallerError)

    def save(self) -> None:
        self._statuses.save(target for _, target in self._files)

    def copy(self, copies: Mapping[File, FileCopy], writer: WritableFileSystem[Address] | None) -> None:
        """The order makes a crash safe at any point.

        A part is recorded before it is made. Its checksum is stored when its content is durable, and before it is
        renamed. It is FINISHED when its new name is durable.
        """
        staging, cancellation = self._attempt.context.staging, self._attempt.cancellation

        def step(method: Callable[[FileCopy], None]) -> None:
            def take(file: File) -> None:
                cancellation.check()
                method(copies[file])

            self.each(take)

        def parts(files: list[File]) -> list[Address]:
            return [copies[file].part for file in files] if writer else []

        step(FileCopy.begin)
        staging.keep(parts(begun := self.left), self._attempt.path)
        self.save()
        step(FileCopy.fill)
        if writer:
            try:
                writer.sync_contents(parts(begun))
            except GdsError as error:
                for file in begun:
                    copies[file].discard_progress()
                self._fail_all(error)
            self.save()
            step(FileCopy.publish)
            try:
                writer.sync_names(parts(self.left))
            except GdsError as error:
                self._fail_all(error)
        staging.forget(*map(str, parts(self.left)))
        self.each(lambda file: copies[file].finish())
        self.save()
        if self.left:
            self._attempt.has_advanced = True

    def _fail_all(self, error: GdsError) -> None:
        for file in self.left:
            self._fail(file, error)

    def _fail(self, file: File, error: GdsError) -> None:
        self.errors[file] = (reason := self._attempt.cancellation.reason) or error
        if reason or isinstance(error, NotTried):
            return
        entry = self._statuses.entry(*file)
        if entry.marker.size > entry.furthest:
            self._attempt.has_advanced = True
        status = FileStatus.FAILED if isinstance(error, CallerError) else FileStatus.RETRYING
        counts = {"furthest": max(entry.furthest, entry.marker.size), "failures": entry.failures + 1}
        self._statuses.change(*file, status=status, error=error.message, **counts)
