"""Prepared statements on PyMySQL's connection, which by itself speaks only the text protocol.

As text, the server rounds a FLOAT to six digits, and gives neither a statement's columns before it runs nor a
procedure's OUT parameters. This is the only module that uses the driver's private parts.
"""

import os
import socket
import ssl
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, cast

import pymysql
from pymysql.constants import COMMAND, FIELD_TYPE
from pymysql.protocol import EOFPacketWrapper, FieldDescriptorPacket, OKPacketWrapper

Value = int | float | Decimal | str | bytes | None
Field = Any

# CLIENT_PS_MULTI_RESULTS, without which a server keeps OUT parameters to itself.
OUT_PARAMETERS = 1 << 18
_ARE_OUT_PARAMETERS = 0x1000
_RESET_CONNECTION = 0x1F
# A packet's length, its number in the top byte, and then its first byte, which is 0 in a row.
_PACKET_START = struct.Struct("<IB")
_BUFFER_BYTES = 256 << 10


@dataclass(frozen=True)
class Prepared:
    """A statement that the server has prepared."""

    id: int
    columns: Sequence[Field]
    parameters: int


class _Driver(pymysql.Connection):
    def _create_ssl_ctx(self, options: dict[str, object]) -> Any:
        """With no options nothing is verified, yet the driver would spend 30 ms reading the system's certificates."""
        if options:
            return super()._create_ssl_ctx(options)  # type: ignore[misc]
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


class MariaDbConnection:
    """A PyMySQL connection with prepared statements. It raises the driver's errors."""

    def __init__(self, **options: Any) -> None:
        seconds = options["connect_timeout"]
        self._driver = cast(Any, _Driver(**options, conv={}, autocommit=None, read_timeout=seconds))
        self._driver._read_timeout = None
        self._driver._rfile.close()
        self._driver._rfile = self._driver._sock.makefile("rb", _BUFFER_BYTES)
        # Another thread can shut this down while the driver closes its own.
        self.socket = socket.socket(fileno=os.dup(self._driver._sock.fileno()))
        self.id: int = self._driver.thread_id()
        self.product = "MariaDB" if "MariaDB" in self._driver.get_server_info() else "MySQL"
        # Of the last statement.
        self.warnings = self.matched = 0
        self.summary = b""
        # Whether the server is still at work on a prepared statement.
        self.busy = False
        self._more = False
        # For the `watchdog`: the number and the server of a connection that may get a guard, and that guard.
        self.last_active = time.monotonic()
        self.to_guard: tuple[int, list[str]] | None = None
        self.guard: MariaDbConnection | None = None

    @property
    def is_open(self) -> bool:
        return bool(self._driver.open)

    def run(self, sql: str | bytes) -> Sequence[tuple[Any, ...]]:
        """A statement of our own. Its values are text, or bytes."""
        self.last_active = time.monotonic()
        self._driver.query(sql)
        self.warnings = self._driver._result.warning_count
        return self._driver._result.rows or ()

    def send(self, sql: str) -> None:
        """A last statement, whose answer nobody reads."""
        self._driver._execute_command(COMMAND.COM_QUERY, sql)

    def reset(self) -> None:
        """Roll back, and forget variables, locks and prepared statements."""
        self._driver._execute_command(_RESET_CONNECTION, b"")
        self._driver._read_ok_packet()

    def prepare(self, sql: str) -> Prepared:
        self.busy = True
        self._driver._execute_command(COMMAND.COM_STMT_PREPARE, sql)
        number, columns, parameters = self._packet().read_struct("<xIHH")
        for _ in range(parameters and parameters + 1):
            self._packet()
        fields = [self._driver._read_packet(FieldDescriptorPacket) for _ in range(columns)]
        if fields:
            self._packet()
        self.busy = False
        return Prepared(number, fields, parameters)

    def forget(self, prepared: Prepared) -> None:
        self._driver._execute_command(COMMAND.COM_STMT_CLOSE, struct.pack("<I", prepared.id))

    def execute(self, prepared: Prepared, values: Sequence[Value]) -> Iterator[tuple[list[Field], Iterator[bytes]]]:
        """Each result set, as its fields and its packed rows. Rows that are left unread are skipped."""
        request = struct.pack("<IBI", prepared.id, 0, 1)
        if values:
            nulls = sum(1 << index for index, value in enumerate(values) if value is None)
            types, data = zip(*map(_packed, values), strict=True)
            request += nulls.to_bytes((len(values) + 7) // 8, "little")
            request += struct.pack(f"<B{len(types)}H", 1, *types) + b"".join(data)
        self.busy = self._more = True
        self.matched = 0
        self._driver._execute_command(COMMAND.COM_STMT_EXECUTE, request)
        while self._more:
            if (first := self._packet()).is_ok_packet():
                done: Any = OKPacketWrapper(first)
                self.matched, self.warnings, self._more = done.affected_rows, done.warning_count, done.has_next
                self.summary = done.message
                continue
            count = first.read_length_encoded_integer()
            fields = [self._driver._read_packet(FieldDescriptorPacket) for _ in range(count)]
            start: Any = EOFPacketWrapper(self._packet())
            yield fields, (rows := self._rows())
            for _ in rows:
                pass
            # MySQL does not say that more follows a procedure's OUT parameters, though it always does.
            self._more = self._more or bool(start.server_status & _ARE_OUT_PARAMETERS)
        self.busy = False

    def close(self) -> None:
        self.socket.close()
        if self._driver.open:
            self._driver.close()
        if guard := self.guard:
            # With a QUIT waiting to be read, the server would take the client to be still there.
            guard._driver._force_close()
            guard.close()

    def _rows(self) -> Iterator[bytes]:
        while (data := (packet := self._packet()).get_all_data())[0] == 0:
            yield data
            yield from self._buffered_rows()
        end: Any = EOFPacketWrapper(packet)
        self.warnings, self._more = end.warning_count & 0xFFFF, end.has_next

    def _buffered_rows(self) -> list[bytes]:
        """The whole rows that have arrived. The driver reads the next packet, and checks its number against theirs."""
        rows: list[bytes] = []
        # The driver meets the failure again, and reports it.
        with suppress(OSError):
            data, at, unpack = self._driver._rfile.peek(), 0, _PACKET_START.unpack_from
            size = len(data)
            while at + 4 < size:
                header, first = unpack(data, at)
                end = at + 4 + (header & 0xFFFFFF)
                if first or end > size:
                    break
                rows.append(data[at + 4 : end])
                at = end
            self._driver._rfile.read(at)
            self._driver._next_seq_id = (self._driver._next_seq_id + len(rows)) % 256
        return rows

    def _packet(self) -> Any:
        self.last_active = time.monotonic()
        try:
            return self._driver._read_packet()
        except pymysql.Error:
            self.busy = False
            raise


def _packed(value: Value) -> tuple[int, bytes]:
    match value:
        case None:
            return FIELD_TYPE.NULL, b""
        case int() if -(2**63) <= value < 2**63:
            return FIELD_TYPE.LONGLONG, struct.pack("<q", value)
        case float():
            return FIELD_TYPE.DOUBLE, struct.pack("<d", value)
        case bytes():
            return FIELD_TYPE.BLOB, _counted(value)
        case str():
            return FIELD_TYPE.VAR_STRING, _counted(value.encode())
    return FIELD_TYPE.NEWDECIMAL, _counted(format(Decimal(value), "f").encode())


def _counted(data: bytes) -> bytes:
    return (bytes([len(data)]) if len(data) < 251 else struct.pack("<BQ", 254, len(data))) + data
