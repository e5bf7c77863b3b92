"""The TLS that a URL or its option file asks for.

The driver has such options too, but checks no host name without a CA, and lets any of the URL's cancel all the file's.
"""

import configparser
import ssl
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pymysql.optionfile import Parser
from sqlalchemy.util import asbool

from gds.errors import BadSetting

OPTIONS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(["ssl_ca", "ssl_cert", "ssl_key"], str),
    **dict.fromkeys(["ssl_disabled", "ssl_verify_cert", "ssl_verify_identity"], asbool),
}
_FILE_OPTIONS = ("ca", "capath", "cert", "key", "password", "cipher")
_MODES: dict[str, dict[str, bool]] = {
    "DISABLED": {},
    "PREFERRED": {},
    "REQUIRED": {"ssl_required": True},
    "VERIFY_CA": {"ssl_verify_cert": True, "ssl_verify_identity": False},
    "VERIFY_IDENTITY": {"ssl_verify_identity": True},
}


class Tls:
    """The TLS settings of one URL."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        """`options` are all of the URL's. They overrule the file's one by one."""
        own = {name: value for name, value in options.items() if name in OPTIONS}
        self._is_off = own.pop("ssl_disabled", False)
        if self._is_off and (asked := [name for name, value in own.items() if value]):
            raise BadSetting(f"The URL has both ssl_disabled and {asked[0]}.", hint="Remove one.")
        if own.get("ssl_verify_identity") and own.get("ssl_verify_cert") is False:
            raise BadSetting("ssl_verify_identity cannot hold with ssl_verify_cert=false.", hint="Remove one.")
        file = options.get("read_default_file")
        self._given = given = (_from_file(Path(file).expanduser()) if file else {}) | own
        if given.get("ssl_key") and not given.get("ssl_cert"):
            raise BadSetting("ssl_key is given without ssl_cert.")
        has_ca = bool(given.get("ssl_ca") or given.get("ssl_capath"))
        self._checks_chain = given.get("ssl_verify_cert", has_ca)
        # Anyone can get a certificate that the system's authorities have signed, for some name.
        self._checks_name = given.get("ssl_verify_identity", self._checks_chain and not has_ca)

    def for_driver(self) -> dict[str, Any]:
        """The files are read for each connection, so that they can be renewed."""
        given = self._given
        if self._is_off or not any(given.values()):
            return {"ssl_disabled": self._is_off}
        context = ssl.create_default_context(cafile=given.get("ssl_ca"), capath=given.get("ssl_capath"))
        # The certificates that MySQL makes for itself do not pass Python 3.13's strict check.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.check_hostname = self._checks_name
        context.verify_mode = ssl.CERT_REQUIRED if self._checks_chain or self._checks_name else ssl.CERT_NONE
        if given.get("ssl_cert"):
            context.load_cert_chain(given["ssl_cert"], given.get("ssl_key"), given.get("ssl_password"))
        if given.get("ssl_cipher"):
            context.set_ciphers(given["ssl_cipher"])
        return {"ssl": context}


def _from_file(path: Path) -> dict[str, Any]:
    parser: Any = Parser()
    try:
        parser.read_string(path.read_text())
    except (OSError, UnicodeError, configparser.Error) as error:
        # A parser's message quotes the line, which can be a password.
        cause = error.strerror if isinstance(error, OSError) else "it is malformed"
        raise BadSetting(f"The read_default_file {path} cannot be read: {cause}.") from None
    written = parser.items("client") if parser.has_section("client") else []
    # An option without a value is a switch that is on.
    found = {name: "1" if value is None else parser.get("client", name) for name, value in written}
    given: dict[str, Any] = {f"ssl_{name}": found[f"ssl-{name}"] for name in _FILE_OPTIONS if found.get(f"ssl-{name}")}
    if (mode := found.get("ssl-mode", "PREFERRED").upper()) not in _MODES:
        raise BadSetting(f"In {path}, ssl-mode cannot be '{mode}'.")
    verifies = found.get("ssl-verify-server-cert", "0").lower() in ("1", "on", "true")
    if verifies or given.keys() & {"ssl_ca", "ssl_capath"}:
        given["ssl_verify_identity"] = True
    return given | _MODES[mode]
