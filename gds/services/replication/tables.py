"""A job's tables: what is checked at its creation, and the steps of a run."""

from collections.abc import Iterator
from contextlib import contextmanager

from gds.builder import templates
from gds.container.calls.data_service import transaction
from gds.container.jobs.context import JobContext
from gds.container.jobs.rules import JobRules
from gds.core.cancellation import Cancellation
from gds.services.replication import copy_listing, full_copy
from gds.services.replication.checkpoint import ItemStatistics, ReplicationMode
from gds.services.replication.database import ReplicatedDatabase, name_of
from gds.services.replication.incremental import IncrementalCopy, unsubscribe
from gds.services.replication.pairs import check_consent, pair_tables
from gds.services.replication.refresh import recover
from gds.services.replication.run_state import ReplicationRun, suffix_at


def check(rules: JobRules, mode: ReplicationMode, context: JobContext, cancellation: Cancellation) -> None:
    with _databases(rules, context, cancellation) as (source, target):
        with transaction(target.service, context.container.limits, cancellation) as trial:
            trial.perform(templates.control("rollbackTransaction"))
        pairs = pair_tables(rules, mode, suffix_at(0, mode), source, target)
        check_consent(rules, target)
        with source.snapshot(len(pairs), context.container.limits):
            pass


def replicate(run: ReplicationRun) -> None:
    attempt, checkpoint = run.attempt, run.checkpoint
    if "table" not in attempt.rules:
        _forget(run)
        return
    if checkpoint.commit:
        with attempt.context.data_service(attempt.rules.required("target")) as service:
            recover(run, service)
    is_current = False
    while not is_current:
        with _databases(attempt.rules, attempt.context, attempt.cancellation) as (source, target):
            pairs = pair_tables(attempt.rules, run.mode, run.suffix, source, target)
            items = {pair.name: ItemStatistics(kind="table", source=name_of(pair.source)) for pair in pairs}
            checkpoint.keep("table", items)
            unsubscribe(run, [name for name in checkpoint.feeds if name not in checkpoint.items])
            if is_current := run.mode is not ReplicationMode.UPDATE:
                full_copy.copy(run, pairs, source, target)
            else:
                is_current = IncrementalCopy(run, pairs, source, target).advance()
            checkpoint.listing = checkpoint.listing or ""
            run.save()
            if is_current:
                copy_listing.publish(run, pairs, source.service.address, target.service)


def _forget(run: ReplicationRun) -> None:
    """The job may have had tables before it was altered."""
    run.checkpoint.commit = None
    run.checkpoint.keep("table", {})
    unsubscribe(run, list(run.checkpoint.feeds))
    if (handle := run.checkpoint.listing) is not None:
        attempt = run.attempt
        copy_listing.withdraw(attempt.context, attempt.path, attempt.rules.text("target"), handle, attempt.cancellation)
        run.checkpoint.listing = None


@contextmanager
def _databases(
    rules: JobRules, context: JobContext, cancellation: Cancellation
) -> Iterator[tuple[ReplicatedDatabase, ReplicatedDatabase]]:
    source, target = rules.required("source"), rules.required("target")
    with context.data_service(source) as reading, context.data_service(target) as writing:
        yield ReplicatedDatabase.of(reading, cancellation), ReplicatedDatabase.of(writing, cancellation)
