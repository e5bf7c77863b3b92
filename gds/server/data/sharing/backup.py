"""Keeps a restore from bringing back a link that was revoked or shortened after the backup."""

from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from gds.container.backup.features import BackupFeature, Restoration
from gds.server.data.sharing.state_tables import shared_links as links


class LinksBackup(BackupFeature):
    """A link outlives a restore only if the replaced state shows that nobody has revoked it."""

    def restore(self, restoration: Restoration) -> None:
        state, live = restoration.state, dict[str, float]()
        unexpired = select(links.c.id, links.c.expires).where(links.c.expires > restoration.now)
        with suppress(DBAPIError):
            if restoration.replaced:
                live = {link.id: link.expires for link in restoration.replaced.execute(unexpired)}
        saved = set(state.scalars(unexpired))
        for link_id in saved:
            change = links.update().values(expires=live[link_id]) if link_id in live else links.delete()
            state.execute(change.where(links.c.id == link_id))
        if ended := len(saved - live.keys()):
            restoration.notes.append(
                f"Shared links that may have been revoked since the backup, and so have been ended: {ended}."
            )
        if lost := len(live.keys() - saved):
            restoration.notes.append(f"Shared links that the backup does not have, and that no longer work: {lost}.")
