"""Makes the keys that encrypt callers' secrets, and passes them between a site's servers.

Each state folder has a private key, which never leaves it. The database holds each data key once for each folder,
encrypted so that only that folder's private key opens it.
"""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from sqlalchemy import Column, Connection, Table, func, select, type_coerce
from sqlalchemy.dialects import postgresql

from gds.container.state.credentials import has_secret
from gds.container.state.encryption import SecretBinary, SecretText, keyring_of, prefix_for
from gds.container.state.tables import all_metadata, data_keys, instances
from gds.core import disk
from gds.core.timer import Periodic, Timer
from gds.errors import BadSetting, GdsError

_SECONDS_BETWEEN_EXCHANGES = 0.5
# For AES-256 in SIV mode.
_KEY_BYTES = 64


class KeyExchange:
    """One server's private key, by which it stores and shares data keys."""

    def __init__(self, folder: Path) -> None:
        self._private = _private_key(folder)
        self._public = self._private.public_key().public_bytes_raw().hex()
        self._rows_seen = 0

    def load(self, connection: Connection) -> None:
        """At the start. A new folder makes a data key, so that it needs no other server to be running."""
        keyring = keyring_of(connection.dialect)
        self._receive(connection)
        if not keyring.keys:
            is_first = not connection.scalar(select(func.count()).select_from(data_keys))
            name, key = f"{time.time_ns():016x}{secrets.token_hex(4)}", secrets.token_bytes(_KEY_BYTES)
            connection.execute(data_keys.insert().values(self._row(self._public, name, key)))
            keyring.keys = {name: key}
            if is_first:
                _encrypt_old_rows(connection)

    @contextmanager
    def exchanging(self, transaction: Callable[[], AbstractContextManager[Connection]]) -> Iterator[None]:
        """While the block runs, and as it ends, give our keys to every other folder, and take those given to us."""

        def exchange() -> None:
            with suppress(GdsError):
                with transaction() as connection:
                    rows = self._exchange(connection)
                self._rows_seen = rows

        exchange()
        try:
            # The state is opened before a site and its timer, and also without one.
            with Periodic(Timer(), _SECONDS_BETWEEN_EXCHANGES, exchange, "keys"):
                yield
        finally:
            exchange()

    def _exchange(self, connection: Connection) -> int:
        """Returns how many rows there were. None is ever deleted, so the same number means no news."""
        count = connection.execute(select(func.count()).select_from(data_keys)).scalar_one()
        if count != self._rows_seen:
            self._receive(connection)
            given = {(row.recipient, row.name) for row in connection.execute(data_keys.select())}
            for recipient in sorted({recipient for recipient, _ in given}):
                for name, key in sorted(keyring_of(connection.dialect).keys.items()):
                    if (recipient, name) not in given:
                        row = self._row(recipient, name, key)
                        connection.execute(postgresql.insert(data_keys).values(row).on_conflict_do_nothing())
        return count

    def _receive(self, connection: Connection) -> None:
        rows = connection.execute(data_keys.select().where(data_keys.c.recipient == self._public))
        keyring_of(connection.dialect).keys = {
            row.name: self._shared_with(row.sender).decrypt(row.encrypted, None) for row in rows
        }

    def _row(self, recipient: str, name: str, key: bytes) -> dict[str, object]:
        encrypted = self._shared_with(recipient).encrypt(key, None)
        return {"recipient": recipient, "name": name, "sender": self._public, "encrypted": encrypted}

    def _shared_with(self, public_key: str) -> AESSIV:
        secret = self._private.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(public_key)))
        return AESSIV(HKDF(SHA256(), _KEY_BYTES, None, b"gds data key").derive(secret))


def undecryptable(connection: Connection) -> set[str]:
    """The paths of the instances that need a key that this server lacks, with all that share a root with them."""
    roots: set[str] = set()
    for name in set(connection.scalars(select(data_keys.c.name))) - keyring_of(connection.dialect).keys.keys():
        for table, column in _secret_columns():
            if "path" in table.c and not table.info.get("read_on_demand"):
                prefix = prefix_for(name) if isinstance(column.type, SecretBinary) else prefix_for(name).decode()
                paths = select(table.c.path).where(func.substr(column, 1, len(prefix)) == prefix).correlate(None)
                roots.update(connection.scalars(select(instances.c.root).where(instances.c.path.in_(paths))))
    return set(connection.scalars(select(instances.c.path).where(instances.c.root.in_(roots)))) if roots else set()


def _secret_columns() -> Iterator[tuple[Table, Column[Any]]]:
    for table in (table for metadata in all_metadata() for table in metadata.tables.values()):
        yield from ((table, column) for column in table.columns if isinstance(column.type, SecretBinary | SecretText))


def _private_key(folder: Path) -> X25519PrivateKey:
    if not (file := folder / "private_key").exists():
        (part := file.with_suffix(".new")).touch(mode=0o600)
        part.write_bytes(X25519PrivateKey.generate().private_bytes_raw())
        disk.sync(part)
        part.rename(file)
        disk.sync(folder)
    try:
        return X25519PrivateKey.from_private_bytes(file.read_bytes())
    except ValueError:
        raise BadSetting(
            f"server.state_dir: {file} is damaged.",
            hint="Restore it from a backup. Or remove it, and lose what it has encrypted.",
        ) from None


def _encrypt_old_rows(connection: Connection) -> None:
    """Those of version 0.1.0. A migration cannot do this, since `gds user` runs it on machines that have no key."""
    for table, column in _secret_columns():
        # A primary key is matched as it is stored, which is still in the clear.
        keys = [type_coerce(key, getattr(key.type, "impl_instance", key.type)) for key in table.primary_key]
        for row in connection.execute(select(*keys).where(column.is_not(None))).all():
            this = [key == value for key, value in zip(keys, row, strict=True)]
            value = connection.execute(select(column).where(*this)).scalar_one()
            if has_secret(value if isinstance(value, str) else value.decode(errors="replace")):
                connection.execute(table.update().where(*this).values({column: value}))
