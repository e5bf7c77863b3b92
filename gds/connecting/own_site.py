"""A site in the client's own process, so that a user can federate without any owner's help."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from gds import configuration
from gds.client.http import Ca
from gds.ogsi import addresses
from gds.server import serving

_USER, _RESOURCE = "me", "federation"


@contextmanager
def own_site(sites: Iterable[str], ca: Ca) -> Iterator[tuple[str, str]]:
    """The factory of an empty federation that may reach those sites, and the only token that it accepts."""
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
    with (
        TemporaryDirectory(prefix="gds-") as folder,
        serving(configuration.validate(table, Path(folder)), Path(folder)) as site,
    ):
        container = site.container
        yield container.public_url + addresses.factory(_RESOURCE), container.access.users.add(_USER, None)
