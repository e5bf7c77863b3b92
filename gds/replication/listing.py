"""Tells the target which of its tables are a job's copies. The target lists them in its registries."""

from collections.abc import Sequence
from contextlib import suppress

from gds.cancellation import Cancellation
from gds.errors import NoSuchService, ServiceHasTerminated, TransferFailed
from gds.jobs.means import Means
from gds.markup import OGSI, TYPES, add, element
from gds.ogsi import lifetime
from gds.reaching.data_service import DataService
from gds.replication.pairs import Pair
from gds.replication.run import Run


def publish(run: Run, pairs: Sequence[Pair], source: str, target: DataService) -> None:
    """It takes the place of the job's last listing, and lapses when the job would."""
    copies = element(TYPES("copies"), attributes={"job": run.job, "copyOf": source})
    for item in (run.memory.items[it.name] for it in pairs):
        if item.as_of is not None:
            facts = {"heldIn": item.target, "original": item.source, "asOf": lifetime.spell(item.as_of)}
            add(copies, TYPES("copy"), *(element(TYPES("of"), it) for it in item.fragments), attributes=facts)
    end = element(OGSI("terminationTime"), attributes={OGSI("after"): lifetime.spell(run.ends)})
    request = element(OGSI("createService"), end, element(OGSI("creationParameters"), copies))
    created = target.link.call(target.address, request, run.attempt.cancellation)
    # Only its name is taken, so that no reply can lead a token to another address.
    if not (name := (created.findtext("{*}locator/{*}handle") or "").strip().rpartition("/")[2]):
        raise TransferFailed(f"{target.address} did not list the copies.")
    run.memory.listing = f"{target.address}/{name}"
    run.save()


def destroy(means: Means, handle: str, cancellation: Cancellation) -> None:
    with suppress(NoSuchService, ServiceHasTerminated):
        means.link(handle).call(handle, element(OGSI("destroy")), cancellation)
