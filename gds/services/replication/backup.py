"""What keeps copies right after a restore."""

from gds.container.backup.features import BackupFeature, Restoration
from gds.services.replication.checkpoint import Checkpoint
from gds.services.replication.service import Replication


class Replications(BackupFeature):
    """A run that was under way may have made its new copies since. Those stay, and it begins again under a new time.

    The rest needs nothing: a refresh is numbered by the clock, and a run compares each copy with its stored digest.
    """

    def restore(self, restoration: Restoration) -> None:
        for row, _ in restoration.jobs(Replication.noun):
            checkpoint = Checkpoint.read(row.memo).model_copy(update={"run": 0})
            restoration.change_job(row.path, memo=checkpoint.model_dump_json())
