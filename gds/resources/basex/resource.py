"""One database of a BaseX server: `basex://LOGIN:PASSWORD@HOST:PORT/DATABASE`."""

import logging
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import starmap

from sqlalchemy import URL

from gds import markup
from gds.core import threads
from gds.core.cancellation import Cancellation
from gds.errors import BadExpression, BadSetting, GdsError, TimeLimitExceeded, ValueDoesNotFit
from gds.resources.base import Origin, Product, about_write_url, parse_url
from gds.resources.basex import xquery
from gds.resources.basex.protocol import BaseXError, BaseXLogin, connected
from gds.resources.basex.tree import BaseXTree
from gds.resources.sandbox.xpath import resource
from gds.resources.tree.store import XmlResource

log = logging.getLogger(__name__)

_PORT = 1984
_FORM = "Write basex://LOGIN:PASSWORD@HOST:PORT/DATABASE."
_ACCOUNT = """
let $user := user:list-details()[@name = user:current()]
let $granted := $user/database[@permission != 'none'] ! (@permission, @pattern)
return (db:system()//version, $user/@permission, $granted) ! string()
"""
_STOP = "for $job in jobs:list-details()[contains(@reads, $label)] return (jobs:stop($job/@id), 'stopped')"
# The protocol's codes of types.
_NODES = {9: "text", 10: "processing-instruction", 11: "element", 12: "document", 13: "document", 15: "comment"}
_NAMED = {14: "attribute", 16: "namespace"}
_ATOMS = {7: "function", 30: "map", 31: "array", 77: "boolean"} | dict.fromkeys(range(48, 65), "number")


class BaseX(XmlResource):
    """The resource `basex://`, which also runs XQuery."""

    def __init__(self, origin: Origin) -> None:
        url, self._reader = _parse(origin.url)
        self._database = str(url.database)
        version = self._check_login(origin, self._reader, "read")
        self._admin = self._admin_of(origin, url)
        writer = None
        if origin.write_url:
            try:
                write_url, writer = _parse(origin.write_url)
                if (writer.host, writer.port, write_url.database) != (url.host, self._reader.port, url.database):
                    raise BadSetting("It names another database than url.")
                self._check_login(origin, writer, "write")
            except GdsError as error:
                raise about_write_url(error) from None
        tree = BaseXTree(origin, self._database, self._reader, writer)
        tree.find((), Cancellation())
        super().__init__(origin, tree, Product("BaseX", version, "BaseX client protocol"))

    @contextmanager
    def query(self, text: str, variables: Mapping[str, str], cancellation: Cancellation) -> Iterator[Iterator[bytes]]:
        """A `resource` element for each item of a caller's XQuery."""
        xquery.checked(text)
        label, is_running = f"gds{secrets.token_hex(16)}", False
        # The list of jobs shows no query's text, but it shows its locks.
        text += f"\n, (# basex:lock {label} #) {{ () }}"
        try:
            with connected(self._reader, self.origin.limits, cancellation) as connection:
                connection.command("SET SERIALIZER indent=no,binary=no")
                connection.command(f"OPEN {self._database}")
                is_running = True
                yield starmap(_resource, connection.query(text, variables))
                is_running = False
        except BaseXError as refusal:
            is_running = False
            if refusal.is_timeout:
                raise TimeLimitExceeded("BaseX stopped the query, as it does at its own TIMEOUT.") from None
            where = f"Line {refusal.line} of the XQuery" if refusal.line else "The XQuery failed"
            raise BadExpression(f"{where}: {refusal.reason}") from None
        finally:
            if is_running and self._admin:
                threads.start(partial(self._stop, self._admin, label), "basex-stop", daemon=False)

    def _stop(self, admin: BaseXLogin, label: str) -> None:
        """BaseX notices a closed connection only when it next writes. A query becomes a job once it is parsed."""
        too_slow = TimeLimitExceeded("BaseX does not answer.")
        try:
            with (
                Cancellation().or_after(10, too_slow) as in_time,
                connected(admin, self.origin.limits, in_time) as connection,
            ):
                # The list of jobs changes while it is read, so neither a refusal nor one stop settles it.
                for pause in (0, 0.1, 0.4):
                    time.sleep(pause)
                    with suppress(BaseXError):
                        list(connection.texts(_STOP, label=label))
                time.sleep(1)
                list(connection.texts(_STOP, label=label))
        except (GdsError, BaseXError) as error:
            log.warning("Cannot stop a cancelled query on BaseX: %s", error)

    def _check_login(self, origin: Origin, login: BaseXLogin, wanted: str) -> str:
        """Returns the server's version."""
        version, *permissions = _account(origin, login)
        if not version.startswith("9.7"):
            raise BadSetting(f"The server is BaseX {version}, and only BaseX 9.7 is supported.")
        if permissions != ["none", wanted, self._database]:
            others = [database for database in permissions[2::2] if database != self._database]
            commands = [
                f"GRANT none TO {login.name}",
                *(f"DROP USER {login.name} ON {database}" for database in others),
            ]
            commands.append(f"GRANT {wanted} ON {self._database} TO {login.name}")
            raise BadSetting(
                f"The login '{login.name}' must have the permission '{wanted}' on {self._database} and no other. "
                "With more, callers could reach other databases or the server's files.",
                hint=f"On a login made for this, run: {'; '.join(commands)}",
            )
        return version

    def _admin_of(self, origin: Origin, url: URL) -> BaseXLogin | None:
        if not (given := url.query.get("admin")):
            log.warning(
                "A cancelled XQuery runs on in %s until it next writes or BaseX's TIMEOUT ends it, because only an "
                "administrator can stop it. To have it stopped at once, end the url with ?admin=LOGIN:PASSWORD.",
                self._database,
            )
            return None
        name, _, password = str(given).partition(":")
        admin = BaseXLogin(self._reader.host, self._reader.port, name, password)
        if _account(origin, admin)[1] != "admin":
            raise BadSetting(f"The login '{name}' is no administrator, so it cannot stop queries.")
        return admin


def _parse(text: str) -> tuple[URL, BaseXLogin]:
    url = parse_url(text)
    if not (url.host and url.username and url.password and re.fullmatch(r"[\w.+-]+", url.database or "")):
        raise BadSetting("The BaseX URL lacks a login, a password, a host or a plain database name.", hint=_FORM)
    if url.query.keys() - {"admin"}:
        raise BadSetting("The only option of a BaseX URL is ?admin=LOGIN:PASSWORD.")
    return url, BaseXLogin(url.host, url.port or _PORT, url.username, url.password)


def _account(origin: Origin, login: BaseXLogin) -> list[str]:
    try:
        with connected(login, origin.limits, Cancellation()) as connection:
            return list(connection.texts(_ACCOUNT))
    except BaseXError as refusal:
        raise BadSetting(f"BaseX does not say what the login may do: {refusal.reason}") from None


def _resource(code: int, item: str) -> bytes:
    if found := markup.FORBIDDEN.search(item):
        raise ValueDoesNotFit(f"The result holds U+{ord(found[0]):04X}, which XML cannot carry.")
    if code in _NODES:
        return resource(item, type=_NODES[code])
    if code in _NAMED:
        name, _, quoted = item.partition("=")
        return resource(quoted[1:-1], type=_NAMED[code], name=name.removeprefix("xmlns:"))
    return resource(markup.escape(item), type=_ATOMS.get(code, "string"))
