"""One attempt at all the files of a transfer, several at a time. One file's failure does not stop the others."""

from collections import Counter, deque
from collections.abc import Callable
from urllib.parse import urlsplit

from gds.errors import CallerError, GdsError, TransferFailed, TransferRefused, to_public_error
from gds.services.transfer.copier import Copier
from gds.services.transfer.file_status import FileStatus, FileStatusStore
from gds.services.transfer.settings import TransferLimits

File = tuple[str, str]

# After so many failures in a row between two servers, their other files wait for the next attempt.
_MOST_FAILURES = 8
_MOST_NAMED = 10


class TransferBatch:
    """One attempt at all the files of a transfer."""

    def __init__(self, statuses: FileStatusStore, files: list[File], streams: int | None) -> None:
        self._statuses, self._files, self._streams = statuses, files, streams
        self._errors: dict[File, GdsError] = {}

    def run(self) -> None:
        entries = {file: self._statuses.entry(*file) for file in self._files}
        left = [file for file, entry in entries.items() if entry.status is not FileStatus.FINISHED]
        # So that files which always fail cannot keep the others from their turn.
        left.sort(key=lambda file: (_servers(file), entries[file].failures))
        self._for_each(left, Copier.measure)
        self._for_each(
            [file for file in left if file not in self._errors and self._statuses.entry(*file).stamp], Copier.copy
        )
        self._statuses.attempt.cancellation.check()
        if self._errors:
            raise self._failure()

    def _for_each(self, files: list[File], step: Callable[[Copier, str, str], object]) -> None:
        attempt, waiting = self._statuses.attempt, deque(files)
        in_a_row: Counter[tuple[str, ...]] = Counter()

        def work() -> None:
            with Copier(self._statuses, self._streams) as copier:
                while not attempt.cancellation.reason:
                    try:
                        file = waiting.popleft()
                    except IndexError:
                        return
                    if in_a_row[servers := _servers(file)] < _MOST_FAILURES:
                        try:
                            step(copier, *file)
                            in_a_row[servers] = 0
                        except Exception as raised:
                            self._errors[file] = error = to_public_error(raised)
                            in_a_row[servers] += not isinstance(error, CallerError)

        container = attempt.context.container
        count = min(len(files), TransferLimits.of(container.limits).transfer_files)
        for thread in [container.threads.start(work, "transfer") for _ in range(count)]:
            thread.wait()

    def _failure(self) -> GdsError:
        """Those that may yet pass come first."""
        failed = sorted(self._errors.items(), key=lambda pair: isinstance(pair[1], CallerError))
        left = sum(self._statuses.entry(*file).status is not FileStatus.FINISHED for file in self._files)
        lines = [f"{left} of {len(self._files)} files did not arrive."]
        lines += [f"{source} to {target}: {error.message}" for (source, target), error in failed[:_MOST_NAMED]]
        lines += ["The service data fileTransferStatus has the others."] * (len(failed) > _MOST_NAMED)
        if isinstance(first := failed[0][1], CallerError):
            return TransferRefused(
                "\n".join(lines),
                hint=first.hint or "Mend the cause and start the job (gds jobs ID start), to retry these.",
            )
        return TransferFailed("\n".join(lines), hint=first.hint)


def _servers(file: File) -> tuple[str, ...]:
    return tuple(urlsplit(url).netloc for url in file)
