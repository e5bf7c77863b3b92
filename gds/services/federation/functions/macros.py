"""Functions in DuckDB's process, which has no network and so asks the server for their results.

A question is a line of JSON: a function's index and the arguments of some calls. Its answer is a line of their results.
"""

import json
import os
import secrets
import socket
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gds.resources.duckdb import values
from gds.rows import BATCH_BYTES, Kind

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# They bound what the server holds at once.
_CALLS_OF_A_QUESTION = 64
LONGEST_QUESTION = 32 * BATCH_BYTES


@dataclass(frozen=True)
class Macro:
    name: str
    parameters: Sequence[Kind]
    sql_type: str


@dataclass(frozen=True)
class Macros:
    macros: Sequence[Macro] = ()
    # The server's Unix socket.
    path: Path = Path()

    def offer(self, connection: "DuckDBPyConnection") -> None:
        if not self.macros:
            return
        with socket.socket(socket.AF_UNIX) as wire, briefly(self.path) as address:
            wire.connect(address)
            asking: Any = _Asking(wire.makefile("rwb"))
        # With side effects, DuckDB runs it after other filters, and copies it into no condition.
        options: Any = {"type": "arrow", "null_handling": "special", "side_effects": True}
        for index, macro in enumerate(self.macros):
            # The caller's SQL cannot name it. DuckDB casts the text that it returns to the type that it declares.
            asker = f"gds_call_{secrets.token_hex(8)}"
            is_binary = macro.sql_type == "BLOB"
            returns = values.TEXT if is_binary else macro.sql_type
            connection.create_function(asker, asking.results, ["INTEGER", "VARCHAR[]"], returns, **options)
            names = [f"argument_{n}" for n, _ in enumerate(macro.parameters, 1)]
            texts = (
                values.spelled(f"cast({name} as blob)", kind) if kind is Kind.BINARY else f"cast({name} as varchar)"
                for name, kind in zip(names, macro.parameters, strict=True)
            )
            call = f"{asker}({index}, [{', '.join(texts)}])"
            result = f"unhex({call}[3:])" if is_binary else call
            connection.execute(f"create macro {values.quoted(macro.name)}({', '.join(names)}) as {result}")


@contextmanager
def briefly(path: Path) -> Iterator[str]:
    """A socket's address has at most 107 bytes."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


class _Asking:
    def __init__(self, wire: Any) -> None:
        self._wire, self._lock = wire, threading.Lock()

    def results(self, indexes: pa.Array, arguments: pa.Array) -> pa.Array:
        calls = list(map(tuple, arguments.to_pylist()))
        known: dict[tuple[str, ...], str | None] = {}
        for some in _portions(it for it in dict.fromkeys(calls) if None not in it):
            with self._lock:
                self._wire.write(json.dumps([indexes[0].as_py(), some]).encode() + b"\n")
                self._wire.flush()
                known.update(zip(some, json.loads(self._wire.readline()), strict=True))
        return pa.array(map(known.get, calls), pa.string())


def _portions(calls: Iterable[tuple[str, ...]]) -> Iterator[list[tuple[str, ...]]]:
    portion, size = [], 0
    for call in calls:
        portion.append(call)
        size += sum(map(len, call))
        if len(portion) == _CALLS_OF_A_QUESTION or size > BATCH_BYTES:
            yield portion
            portion, size = [], 0
    if portion:
        yield portion
