"""Copies many files: several at a time, and small ones in groups."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, nullcontext
from urllib.parse import urlsplit

from gds.core import threads
from gds.errors import CallerError, GdsError, to_public_error
from gds.services.transfer.copier import Copier
from gds.services.transfer.copy import SMALL_BYTES
from gds.services.transfer.file_status import FileStatus, FileStatusStore
from gds.services.transfer.group import File, NotTried
from gds.services.transfer.settings import TransferLimits

# After so many failures in a row between two servers, their other files wait for the next attempt.
_MOST_FAILURES = 8
# A group starts with one file, and grows until it has so many or takes so long. A crash repeats at most that work.
_GROUP_FILES = 256
_GROUP_SECONDS = 1.0
_WAITING_SECONDS = 0.2


class _WhileComputing:
    """A lock that holds only until the work inside it turns out to wait more than it computes, as on a network disk.

    Threads that only compute take half as long again together as in turn, because they share the interpreter.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._excess_wait = 0.0

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if self._excess_wait < _WAITING_SECONDS:
                began, began_computing = time.monotonic(), time.thread_time()
                yield
                computed = time.thread_time() - began_computing
                self._excess_wait += (time.monotonic() - began - computed) - computed
                return
        yield


class Batch:
    """One attempt at a list of files. One file's failure does not stop the others."""

    def __init__(self, statuses: FileStatusStore, files: list[File], streams: int | None = None) -> None:
        self._statuses, self._files, self._streams = statuses, files, streams
        self._servers = {file: tuple(urlsplit(url).netloc for url in file) for file in files}
        self._errors: dict[File, GdsError] = {}

    def run(self) -> dict[File, GdsError]:
        """Returns the errors of the files that failed. After those of a server that is down, others are not tried."""
        entries = {file: self._statuses.entry(*file) for file in self._files}
        left = [file for file, entry in entries.items() if entry.status is not FileStatus.FINISHED]
        # So that files which always fail cannot keep the others from their turn.
        left.sort(key=lambda file: (self._servers[file], entries[file].failures))
        self._in_groups([file for file in left if not entries[file].stamp], Copier.measure_group, lambda _: True)
        measured = [file for file in left if file not in self._errors and self._statuses.entry(*file).stamp]
        self._in_groups(measured, Copier.copy_group, self._is_small)
        self._statuses.attempt.cancellation.check()
        return self._errors

    def _is_small(self, file: File) -> bool:
        return (size := self._statuses.entry(*file).size) is not None and size < SMALL_BYTES

    def _in_groups(
        self,
        files: list[File],
        step: Callable[[Copier, list[File]], dict[File, GdsError]],
        joins_others: Callable[[File], bool],
    ) -> None:
        attempt, container = self._statuses.attempt, self._statuses.attempt.context.container
        count = min(len(files), TransferLimits.of(container.limits).transfer_files)
        waiting, taking, in_turn = deque(files), threading.Lock(), _WhileComputing()
        in_a_row: Counter[tuple[str, ...]] = Counter()

        def take(most: int) -> list[File]:
            with taking:
                most, group = min(most, math.ceil(len(files) / count)), [waiting.popleft()] if waiting else []
                while waiting and len(group) < most and joins_others(group[0]) and joins_others(waiting[0]):
                    if self._servers[waiting[0]] != self._servers[group[0]]:
                        break
                    group.append(waiting.popleft())
                return group

        def work() -> None:
            most = 1
            with Copier(self._statuses, self._streams) as copier:
                while not attempt.cancellation.reason and (group := take(most)):
                    if in_a_row[servers := self._servers[group[0]]] >= _MOST_FAILURES:
                        continue
                    is_local = not any(servers)
                    with in_turn.held() if is_local and joins_others(group[0]) else nullcontext():
                        began = time.monotonic()
                        try:
                            errors = step(copier, group)
                        except Exception as raised:
                            errors = dict.fromkeys(group, to_public_error(raised))
                    in_time = int(len(group) * _GROUP_SECONDS / (time.monotonic() - began))
                    most = min(_GROUP_FILES, 8 * len(group), in_time)
                    if len(errors) < len(group):
                        in_a_row[servers] = 0
                    for file, error in errors.items():
                        if isinstance(error, NotTried):
                            with taking:
                                waiting.append(file)
                        else:
                            self._errors[file] = error
                        if not isinstance(error, CallerError | NotTried):
                            in_a_row[servers] += 1
                            most = 1

        workers = [threads.submit(work, "transfer", container.threads) for _ in range(count)]
        wait(workers)
        for worker in workers:
            worker.result()
