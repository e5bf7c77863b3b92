"""A site in the client's own process, so that a user can federate without any owner's help."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from weakref import WeakSet

from gds.client.http import Ca, Credentials, Response
from gds.client.session import Session
from gds.errors import AddressRefused, Subcode
from gds.server import configuration
from gds.server.http_server import serving
from gds.soap import addresses

_USER, _RESOURCE = "me", "federation"


class _EmbeddedSession(Session):
    @contextmanager
    def _exchange(self, *arguments: Any, **options: Any) -> Iterator[Response]:
        try:
            with super()._exchange(*arguments, **options) as response:
                yield response
        except AddressRefused as error:
            # The guard asks for lines in a configuration that this site does not have.
            if error.subcode == Subcode.NO_REMOTE:
                error.hint = (
                    "This machine contacts only the sites of the factories and WSDL that you named. "
                    "Name one at that site too, or use --via a federation that has a remote for it."
                )
            raise


def _close_all() -> None:
    """One that is left open would keep Python from ending."""
    for session in list(_open):
        session.close()


_open: WeakSet[Session] = WeakSet()
os.register_at_fork(after_in_child=_open.clear)
# `atexit` is too late: by then Python has waited for the threads of a running query.
threading._register_atexit(_close_all)  # type: ignore[attr-defined]


def embedded_session(sites: Iterable[str], lifetime: float, ca: Ca) -> Session:
    """On an empty federation that may reach those sites, admits nobody else, and ends with the session."""
    # The user chose these addresses, and may reach them anyway.
    remote = {"users": [_USER], "networks": ["0.0.0.0/0", "::/0"]}
    trust = {"ca_dir": Path(ca).absolute()} if ca else {}
    table = {
        "server": {"port": 0},
        "resources": {_RESOURCE: {"federates": {}, "readers": [_USER]}},
        "remotes": {
            f"site{number}": {"url": url, **remote, **(trust if url.startswith("https") else {})}
            for number, url in enumerate(dict.fromkeys(sites))
        },
    }
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="gds-")))
        container = stack.enter_context(serving(configuration.validate(table, folder), folder)).container
        token = container.access.users.add(_USER, None)
        session = _EmbeddedSession(container.public_url + addresses.factory(_RESOURCE), lifetime, Credentials(token))
        session.ending.push(stack.pop_all())
    _open.add(session)
    return session
