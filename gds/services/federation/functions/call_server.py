"""The server's end of `duckdb_macros`: makes the calls of web services that DuckDB's process asks for."""

import hashlib
import json
import socket
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from gds.core import threads
from gds.core.cancellation import Cancellation
from gds.core.settings import MEGABYTE
from gds.errors import LimitExceeded, Terminated, to_public_error
from gds.services.federation.functions.duckdb_macros import MAX_REQUEST_BYTES, Macro
from gds.services.federation.plan import Arguments, Function
from gds.services.federation.query_state import Evaluation
from gds.transport.sockets import cut


class _CallCache:
    """The results of one query's calls, kept on disk so that each is made only once. For a single thread."""

    def __init__(self, evaluation: Evaluation, file: Path, megabytes: int) -> None:
        self._evaluation, self._file, self._megabytes = evaluation, file, megabytes
        self._cache = sqlite3.connect(file)
        self._cache.executescript(
            "pragma journal_mode = off; pragma synchronous = off; create table made (call primary key, result)"
        )

    def results(self, function: Function, calls: Sequence[Arguments], cancellation: Cancellation) -> list[str | None]:
        digests = {call: hashlib.sha256(json.dumps([function.name, call]).encode()).digest() for call in calls}
        known: dict[Arguments, str | None] = {}
        for arguments, digest in digests.items():
            for (result,) in self._cache.execute("select result from made where call = ?", [digest]):
                known[arguments] = result
        new = [call for call in digests if call not in known]
        if len(new) > (left := function.most_calls - self._evaluation.calls.total()):
            raise LimitExceeded(
                f"{function.describe(new[left])} is past the query's {function.most_calls} (limits.function_calls).",
                hint="Filter out more rows first.",
            )
        self._evaluation.calls[function.name] += len(new)
        known.update(zip(new, function.call(new, cancellation), strict=True))
        self._cache.executemany("insert into made values (?, ?)", [(digests[call], known[call]) for call in new])
        if self._file.stat().st_size > self._megabytes * MEGABYTE:
            raise LimitExceeded(
                f"The results of the calls take more than {self._megabytes} MB (limits.spool_megabytes)."
            )
        return [known[call] for call in calls]

    def close(self) -> None:
        self._cache.close()


@contextmanager
def serve_calls(
    evaluation: Evaluation, channel: socket.socket, folder: Path, disk_megabytes: int
) -> Iterator[Sequence[Macro]]:
    """A call that fails makes the process fail, and is then what the block raises. No call outlasts it."""
    if not (functions := evaluation.plan.functions):
        yield ()
        return
    macros = [Macro(function.name, function.parameters, function.result_type) for function in functions]
    stop, ended = Cancellation(), Terminated("The query has ended.")

    def serve() -> None:
        try:
            with closing(_CallCache(evaluation, folder / "calls.sqlite", disk_megabytes)) as cache:
                _serve_connection(channel, evaluation, cache, stop)
        except Exception as error:
            # Before the process can notice, so that this is the reason that stands.
            stop.cancel(stop.reason or to_public_error(error))

    with stop.calling(lambda: cut(channel)), evaluation.cancellation.calling(lambda: stop.cancel(ended)):
        server = threads.start(serve, "functions")
        try:
            yield macros
        finally:
            stop.cancel(ended)
            server.wait()
            if stop.reason is not ended:
                stop.check()


def _serve_connection(connection: socket.socket, evaluation: Evaluation, cache: _CallCache, stop: Cancellation) -> None:
    # If the process has gone, its status says why.
    with suppress(ConnectionError), connection.makefile("rb") as requests:
        while (line := requests.readline(MAX_REQUEST_BYTES)).endswith(b"\n"):
            index, arguments = json.loads(line)
            results = cache.results(evaluation.plan.functions[index], list(map(tuple, arguments)), stop)
            connection.sendall(json.dumps(results).encode() + b"\n")
        if len(line) == MAX_REQUEST_BYTES:
            raise LimitExceeded(f"The arguments of a call take more than {MAX_REQUEST_BYTES // MEGABYTE} MB.")
