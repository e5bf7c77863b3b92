"""Keeps a restore from bringing back a link that was revoked after the backup."""

from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from gds.container.backup.features import BackupFeature, Restoration
from gds.server.data.sharing.state_tables import shared_links as links


class LinksBackup(BackupFeature):
    """A link outlives a restore only if the replaced state shows that nobody has revoked it."""

    def restore(self, restoration: Restoration) -> None:
        state, live = restoration.state, set[str]()
        with suppress(DBAPIError):
            live.update(restoration.replaced.scalars(select(links.c.id)) if restoration.replaced else ())
        saved = set(state.scalars(select(links.c.id).where(links.c.expires > restoration.now)))
        for link_id in saved - live:
            state.execute(links.delete().where(links.c.id == link_id))
        if ended := len(saved - live):
            restoration.notes.append(
                f"Shared links that may have been revoked since the backup, and so have been ended: {ended}."
            )
        if lost := len(live - saved):
            restoration.notes.append(f"Shared links that the backup does not have, and that no longer work: {lost}.")
