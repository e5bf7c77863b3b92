"""What keeps sessions right after a restore."""

from gds import markup
from gds.container.backup.features import BackupFeature, Restoration
from gds.services.session.record import RESTORED
from gds.services.session.state_tables import session_status
from gds.soap import faults


class Sessions(BackupFeature):
    """A caller may have sent a request or begun a transaction since the backup, which must not seem to stand."""

    def restore(self, restoration: Restoration) -> None:
        error = restoration.error("How a later request ended is not known.", "Send it again under its requestId.")
        fault = markup.serialise(faults.to_xml(error, "", restoration.now))
        restoration.state.execute(session_status.update().values(status=RESTORED, last_fault=fault))
