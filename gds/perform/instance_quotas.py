"""Holds each user to their share of sessions and kept results, over all the site's resources."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy

from gds.container.access.caller import Caller
from gds.container.ogsi.container import Container
from gds.container.state.instances import MARK_BYTES
from gds.container.state.tables import instances
from gds.errors import SiteBusy


@contextmanager
def one_more(container: Container, caller: Caller, content: bytes, setting: str, what: str) -> Iterator[None]:
    """The block makes an instance whose content begins so. It counts against the user's share of `setting`."""
    quotas = container.quotas
    if (share := quotas.share(setting)) == quotas.total(setting):
        yield
        return
    held = sqlalchemy.select(sqlalchemy.func.count()).where(
        instances.c.owner == caller.name, instances.c.mark == content[:MARK_BYTES]
    )
    with quotas.counting, container.state.exclusively(f"instances of {caller.name}"):
        with container.state.transaction() as state:
            count = state.execute(held).scalar_one()
        if count >= share.most:
            raise SiteBusy(
                f"The limit of {share.most} {what} for one user is reached ({share.source}).",
                hint="Destroy those that you no longer use." if caller.name else "Callers without a token share it.",
            )
        yield
