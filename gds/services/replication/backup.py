"""What keeps copies right after a restore."""

from gds.container.backup.features import BackupFeature, Restoration
from gds.services.replication.checkpoint import Checkpoint
from gds.services.replication.service import Replication


class Replications(BackupFeature):
    """A run may have committed since the backup, so a new copy may already exist.

    The rest needs nothing: a refresh is numbered by the clock, and a run compares each copy with its stored digest.
    """

    def restore(self, restoration: Restoration) -> None:
        for row, _ in restoration.jobs(Replication.noun):
            checkpoint = Checkpoint.read(row.memo).model_copy(update={"in_doubt": restoration.taken})
            restoration.change_job(row.path, memo=checkpoint.model_dump_json())
