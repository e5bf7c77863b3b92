"""Column types that encrypt a value if it holds a caller's secret. `gds.container.state.keys` gives them their keys."""

import base64

from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from sqlalchemy import Dialect, LargeBinary, Text, TypeDecorator

from gds.container.state.credentials import has_secret
from gds.errors import ServerUnavailable

# Then come the key's name, a colon, and the ciphertext in base64.
_PREFIX = b"encrypted:"


class Keyring:
    """The data keys that this server has, by name. The names sort by age, and the oldest key encrypts."""

    def __init__(self) -> None:
        self.keys: dict[str, bytes] = {}

    def to_store(self, value: bytes) -> bytes:
        """AES-SIV gives equal values equal ciphertexts, so an encrypted column can still be a primary key."""
        if not (has_secret(value.decode(errors="replace")) or value.startswith(_PREFIX)):
            return value
        name = min(self.keys, default="")
        return prefix_for(name) + base64.b64encode(self._cipher(name).encrypt(value, None))

    def from_store(self, value: bytes) -> bytes:
        if not value.startswith(_PREFIX):
            return value
        name, _, ciphertext = value.removeprefix(_PREFIX).partition(b":")
        return self._cipher(name.decode()).decrypt(base64.b64decode(ciphertext), None)

    def _cipher(self, name: str) -> AESSIV:
        if name not in self.keys:
            raise missing_key()
        return AESSIV(self.keys[name])


def prefix_for(key_name: str) -> bytes:
    """How the values that this key has encrypted begin."""
    return b"%s%s:" % (_PREFIX, key_name.encode())


def missing_key() -> ServerUnavailable:
    return ServerUnavailable(
        "What the site has stored holds a secret, and this server lacks the key that encrypts it.",
        hint="The owner can start a server whose state_dir has the file private_key of that time.",
    )


def keyring_of(dialect: Dialect) -> Keyring:
    """Each engine has a dialect object of its own, which is all that SQLAlchemy shows to a column type."""
    keyring: Keyring = vars(dialect).setdefault("gds_keyring", Keyring())
    return keyring


class SecretBinary(TypeDecorator[bytes]):
    """A binary column whose value is encrypted if it holds a secret."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: bytes | None, dialect: Dialect) -> bytes | None:
        return value and keyring_of(dialect).to_store(value)

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> bytes | None:
        return value and keyring_of(dialect).from_store(value)


class SecretText(TypeDecorator[str]):
    """A text column whose value is encrypted if it holds a secret."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and keyring_of(dialect).to_store(value.encode()).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and keyring_of(dialect).from_store(value.encode()).decode()
