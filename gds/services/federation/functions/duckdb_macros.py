"""Web service functions in DuckDB's process, which has no network and so asks the server for their results.

A request is a line of JSON: a function's index and the arguments of some calls. The reply is a line of their results.
"""

import json
import secrets
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gds.core import template
from gds.resources.duckdb import values
from gds.resources.sql.names import quote_name
from gds.rows import BATCH_BYTES, Kind

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# They bound what the server holds at once.
_CALLS_PER_REQUEST = 64
MAX_REQUEST_BYTES = 32 * BATCH_BYTES


@dataclass(frozen=True)
class Macro:
    """The signature of one function."""

    name: str
    parameters: Sequence[Kind]
    sql_type: str


def register(macros: Sequence[Macro], connection: "DuckDBPyConnection") -> None:
    if not macros:
        return
    with template.channel() as channel:
        client: Any = _CallClient(channel.makefile("rwb"))
    # With side effects, DuckDB runs it after other filters, and copies it into no condition.
    options: Any = {"type": "arrow", "null_handling": "special", "side_effects": True}
    for index, macro in enumerate(macros):
        # The caller's SQL cannot name it. DuckDB casts the text that it returns to the type that it declares.
        hidden_name = f"gds_call_{secrets.token_hex(8)}"
        is_binary = macro.sql_type == "BLOB"
        returns = values.TEXT if is_binary else macro.sql_type
        connection.create_function(hidden_name, client.results, ["INTEGER", "VARCHAR[]"], returns, **options)
        names = [f"argument_{n}" for n, _ in enumerate(macro.parameters, 1)]
        texts = (
            values.to_text(f"cast({name} as blob)", kind) if kind is Kind.BINARY else f"cast({name} as varchar)"
            for name, kind in zip(names, macro.parameters, strict=True)
        )
        call = f"{hidden_name}({index}, [{', '.join(texts)}])"
        result = f"unhex({call}[3:])" if is_binary else call
        connection.execute(f"create macro {quote_name(macro.name)}({', '.join(names)}) as {result}")


class _CallClient:
    def __init__(self, channel: Any) -> None:
        self._channel, self._lock = channel, threading.Lock()

    def results(self, indexes: pa.Array, arguments: pa.Array) -> pa.Array:
        calls = list(map(tuple, arguments.to_pylist()))
        known: dict[tuple[str, ...], str | None] = {}
        for chunk in _chunked(call for call in dict.fromkeys(calls) if None not in call):
            with self._lock:
                self._channel.write(json.dumps([indexes[0].as_py(), chunk]).encode() + b"\n")
                self._channel.flush()
                known.update(zip(chunk, json.loads(self._channel.readline()), strict=True))
        return pa.array(map(known.get, calls), pa.string())


def _chunked(calls: Iterable[tuple[str, ...]]) -> Iterator[list[tuple[str, ...]]]:
    chunk, size = [], 0
    for call in calls:
        chunk.append(call)
        size += sum(map(len, call))
        if len(chunk) == _CALLS_PER_REQUEST or size > BATCH_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
