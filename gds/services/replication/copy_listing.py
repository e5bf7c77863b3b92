"""Tells the target which of its tables are a job's copies. The target lists them in its registries."""

from collections.abc import Sequence
from contextlib import suppress

from gds.container.calls.data_service import DataService
from gds.container.calls.link import Link
from gds.container.jobs.context import JobContext
from gds.core.cancellation import Cancellation
from gds.errors import NoSuchService, ServiceHasTerminated, TransferFailed
from gds.markup import OGSI, TYPES, Element, add, element
from gds.services.replication.pairs import TablePair
from gds.services.replication.run import ReplicationRun, mark_of
from gds.soap import addresses, lifetime


def publish(run: ReplicationRun, pairs: Sequence[TablePair], source: str, target: DataService) -> None:
    """It takes the place of the job's last listing, and lapses when the job would."""
    copies = element(TYPES("copies"), attributes={"job": mark_of(run.attempt.path), "copyOf": source})
    for item in (run.memory.items[it.name] for it in pairs):
        if item.as_of is not None:
            facts = {"heldIn": item.target, "original": item.source, "asOf": lifetime.spell(item.as_of)}
            add(copies, TYPES("copy"), *(element(TYPES("of"), it) for it in item.fragments), attributes=facts)
    run.memory.listing = _create(target.link, target.address, copies, run.ends, run.attempt.cancellation)
    run.save()


def withdraw(context: JobContext, job: str, target: str, handle: str, cancellation: Cancellation) -> None:
    link = context.link(target := target.rstrip("/"))
    with suppress(NoSuchService, ServiceHasTerminated):
        if handle:
            link.call(handle, element(OGSI("destroy")), cancellation)
            return
    # We may not have heard of the last listing. An empty one takes its place.
    nothing = element(TYPES("copies"), attributes={"job": mark_of(job), "copyOf": ""})
    handle = _create(link, target, nothing, context.container.clock() + 60, cancellation)
    link.call(handle, element(OGSI("destroy")), cancellation)


def _create(link: Link, factory: str, copies: Element, ends: float, cancellation: Cancellation) -> str:
    end = element(OGSI("terminationTime"), attributes={OGSI("after"): lifetime.spell(ends)})
    request = element(OGSI("createService"), end, element(OGSI("creationParameters"), copies))
    created = link.call(factory, request, cancellation)
    if not (handle := addresses.below(factory, created.findtext("{*}locator/{*}handle"))):
        raise TransferFailed(f"{factory} did not list the copies.")
    return handle
