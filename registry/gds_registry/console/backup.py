"""The console's part in a restore."""

from gds.container.backup.features import BackupFeature, Restoration
from gds_registry.console.state_tables import sign_ins


class SignIns(BackupFeature):
    """Everyone signs in again, because a browser may have signed out since the backup."""

    def restore(self, restoration: Restoration) -> None:
        restoration.state.execute(sign_ins.delete())
