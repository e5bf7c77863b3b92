"""The calls of one query. Their results wait on disk, so that each is made once however many there are."""

import hashlib
import json
import sqlite3
from collections.abc import Sequence
from pathlib import Path

from gds.core.cancellation import Cancellation
from gds.core.settings import MEGABYTE
from gds.errors import LimitExceeded
from gds.services.federation.evaluation import Evaluation
from gds.services.federation.functions.base import Arguments, Function


class Calls:
    """For the thread that makes it."""

    def __init__(self, evaluation: Evaluation, file: Path, megabytes: int) -> None:
        self._evaluation, self._file, self._megabytes = evaluation, file, megabytes
        self._made = sqlite3.connect(file)
        self._made.executescript(
            "pragma journal_mode = off; pragma synchronous = off; create table made (call primary key, result)"
        )

    def results(self, function: Function, calls: Sequence[Arguments], cancellation: Cancellation) -> list[str | None]:
        digests = {it: hashlib.sha256(json.dumps([function.name, it]).encode()).digest() for it in calls}
        known: dict[Arguments, str | None] = {}
        for arguments, digest in digests.items():
            for (result,) in self._made.execute("select result from made where call = ?", [digest]):
                known[arguments] = result
        new = [it for it in digests if it not in known]
        if len(new) > (left := function.most_calls - self._evaluation.calls.total()):
            raise LimitExceeded(
                f"{function.describe(new[left])} is past the query's {function.most_calls} (limits.function_calls).",
                hint="Filter out more rows first.",
            )
        self._evaluation.calls[function.name] += len(new)
        known.update(zip(new, function.call(new, cancellation), strict=True))
        self._made.executemany("insert into made values (?, ?)", [(digests[it], known[it]) for it in new])
        if self._file.stat().st_size > self._megabytes * MEGABYTE:
            raise LimitExceeded(
                f"The results of the calls take more than {self._megabytes} MB (limits.spool_megabytes)."
            )
        return [known[it] for it in calls]

    def close(self) -> None:
        self._made.close()
