"""The subscribe command: a subscription with recipients, one for a local folder, or one that ends with the command."""

import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import click

from gds.builder import suffixes
from gds.cli import progress, schedules
from gds.cli.delivery_folder import RECORD, DeliveryFolder, FolderRecord
from gds.cli.output import output_file
from gds.cli.tables import result_table
from gds.cli.terminal import printable, say
from gds.client.distribution import Distribution, Subscription
from gds.client.job import Job
from gds.client.link import HttpLink
from gds.client.pull import Delivery, Pull
from gds.client.schedule import Schedule
from gds.errors import BadInput, GdsError, NoSuchService, QueueFull, ServiceHasTerminated
from gds.soap import addresses
from gds.soap.compound import ALL_COMPOUND
from gds.soap.job_proxy import JobState
from gds.soap.proxies import Lease, ServiceProxy

# How long the site keeps the subscription of a command that was killed.
_LEASE_SECONDS = 900
_DAY_SECONDS = 86400
# How long the site keeps the subscription of a folder whose command is not running.
_FOLDER_SECONDS = 365 * _DAY_SECONDS
_FOR_A_TERMINAL = ("table", "csv", "jsonl")


@dataclass(frozen=True)
class SubscribedRows:
    """The rows that `gds subscribe` asks for."""

    factory: str
    sql: str | None
    table: str | None
    publication: str | None
    where: str | None
    changes: bool
    key: Sequence[str]
    name: str | None

    def subscribe(self) -> Subscription:
        """On demand, so that it publishes nothing before its readers are there."""
        arguments = vars(self).copy()
        return Distribution(arguments.pop("factory")).subscribe(**arguments, schedule=Schedule())

    def begin(self, subscription: Subscription, schedule: Schedule | None) -> tuple[JobState, Schedule]:
        if self.publication and not (schedule or self.changes):
            # Its publisher says when there is something new, even if the rows are the same.
            return subscription.run(), Schedule()
        schedule = schedule or Schedule(on_change=True)
        return subscription.alter(schedule=schedule), schedule


@dataclass(frozen=True)
class Recipients:
    """Where `gds subscribe --to` sends deliveries, and in what form."""

    addresses: Sequence[str]
    into: str | None
    mode: str | None
    format: str | None
    status_only: bool

    def check(self, rows: SubscribedRows, schedule: Schedule | None) -> None:
        if self.format == "table":
            raise click.BadParameter("the format table is for the terminal, not for --to")
        if not any(map(_is_factory, self.addresses)):
            if self.into or self.mode:
                raise click.BadParameter("--into and --mode are for a factory, and --to names none")
        elif not (self.into or rows.table):
            raise click.BadParameter("give --into TABLE for the factory in --to")
        # The second delivery would fail, long after the command has ended.
        elif not (self.mode or self.status_only or rows.changes or (schedule and schedule.at)):
            raise click.BadParameter(
                "all the rows will come again: give --changes, or --mode replace, upsert or append"
            )

    def attach(self, subscription: Subscription, table: str | None) -> Iterator[Job]:
        for address in dict.fromkeys(self.addresses):
            into, mode = (self.into or table, self.mode) if _is_factory(address) else (None, None)
            yield subscription.propagate(
                address, format=self.format, table=into, mode=mode, status_only=self.status_only
            )


def _is_factory(address: str) -> bool:
    return addresses.factory("") in address


def send(rows: SubscribedRows, schedule: Schedule | None, recipients: Recipients, wait: bool) -> None:
    recipients.check(rows, schedule)
    with rows.subscribe().dropped_on_error() as subscription:
        propagations = list(recipients.attach(subscription, rows.table))
        description = schedules.describe_with_end(*rows.begin(subscription, schedule))
        print(subscription.id, flush=True)
    say(description)
    if wait:
        for job in (subscription, *propagations):
            progress.wait(job, subscription)


def follow(rows: SubscribedRows, schedule: Schedule | None, row_format: str | None, status_only: bool) -> None:
    if (row_format := row_format or "table") not in _FOR_A_TERMINAL:
        raise click.BadParameter(f"without --to, the format is one of {', '.join(_FOR_A_TERMINAL)}")
    subscription = rows.subscribe()
    try:
        lease = Lease(ServiceProxy(HttpLink(subscription.http), subscription.id), _LEASE_SECONDS).keep()
        try:
            pull = subscription.pull()
            say(f"{schedules.describe(*rows.begin(subscription, schedule))} Ctrl-C ends it.")
            for delivery in pull.deliveries(progress.failure_reporter()):
                _print(delivery, row_format, status_only)
        finally:
            lease.release()
    finally:
        # If the site cannot be told, the lease runs out.
        with suppress(GdsError):
            subscription.drop()


@dataclass(frozen=True)
class FolderOutput:
    """Where `gds subscribe -o` writes deliveries, and in what form."""

    path: Path
    format: str
    status_only: bool
    # As typed, since `--at now` means another time at each start.
    schedule_options: Mapping[str, object]


def collect(rows: SubscribedRows, schedule: Schedule | None, output: FolderOutput, wait: bool) -> None:
    """The subscription outlives the command, and the same command takes it up again."""
    if output.format == "table":
        raise click.BadParameter("the format table is for the terminal, not for a folder")
    options = {**vars(rows), "key": list(rows.key), "format": output.format, "status_only": output.status_only}
    with DeliveryFolder.locked(output.path) as folder:
        pull = _pull_of(folder, rows, options | {**output.schedule_options})
        subscription = Subscription(pull.id.rpartition("/")[0], pull.http)
        try:
            if not ((state := subscription.state()).runs_asked or state.next_run):
                say(schedules.describe(*rows.begin(subscription, schedule)))
            _store_all(subscription, pull, folder, output, wait)
        except (NoSuchService, ServiceHasTerminated) as error:
            hint = f"The folder's subscription is gone. To start a new one, delete {folder.path / RECORD}."
            raise error.replace(hint=hint) from None
        except KeyboardInterrupt:
            job = f"{addresses.site_of(pull.id)} {progress.short_id(subscription.id)}"
            say(f"Deliveries wait at the site until you run this command again. `gds jobs {job} drop` ends them.")
            raise


def _pull_of(folder: DeliveryFolder, rows: SubscribedRows, options: Mapping[str, object]) -> Pull:
    if not folder.record:
        with rows.subscribe().dropped_on_error() as subscription:
            folder.remember(FolderRecord(options, (pull := subscription.pull(format=str(options["format"]))).id))
        return pull
    if differing := [name for name, value in options.items() if folder.record.options.get(name) != value]:
        raise BadInput(
            f"{folder.path} belongs to a subscription with another {' and '.join(differing)}.",
            hint=f"Repeat the options that are in {folder.path / RECORD}, or choose another folder.",
        )
    # The token goes only to the site that the user has named, whoever has written in the folder.
    return Pull(
        addresses.site_of(rows.factory) + addresses.SERVICES + folder.record.pull.partition(addresses.SERVICES)[2]
    )


def _store_all(
    subscription: Subscription, pull: Pull, folder: DeliveryFolder, output: FolderOutput, wait: bool
) -> None:
    report, next_renewal, has_made_room = progress.failure_reporter(), 0.0, False

    def watch(update: JobState | GdsError) -> None:
        nonlocal next_renewal
        report(update)
        if isinstance(update, JobState) and time.time() >= next_renewal:
            with suppress(GdsError):
                for job in (subscription, pull):
                    ServiceProxy(HttpLink(job.http), job.id).extend(_FOLDER_SECONDS)
                next_renewal = time.time() + _DAY_SECONDS

    suffix = ".json" if output.status_only else suffixes.for_format(output.format)
    while True:
        try:
            if wait:
                # Whatever has stopped it, what is in its queue comes first.
                with suppress(GdsError):
                    subscription.wait(watch)
            for delivery in pull.deliveries(watch, idle_seconds=0 if wait else math.inf):
                status = f"{_status(delivery)}\n".encode() if output.status_only else None
                file, has_made_room = folder.store(delivery, suffix, status), True
                say(_summary(delivery))
                print(printable(str(file)), flush=True)
            return
        except QueueFull:
            if not has_made_room:
                raise
            say("The queue was full, and the subscription had paused. It goes on now.")
            has_made_room = False
            subscription.start()


def _summary(delivery: Delivery) -> str:
    counts = f"{delivery.inserts:,} inserted, {delivery.updates:,} updated, {delivery.deletes:,} deleted"
    start = f"Delivery {delivery.number}, {schedules.local_time(delivery.published)}: "
    return start + (counts if delivery.has_changes else f"{delivery.inserts:,} rows")


def _status(delivery: Delivery) -> str:
    facts = {name: value for name, value in vars(delivery).items() if name != "pull"}
    return json.dumps(facts, default=datetime.isoformat)


def _print(delivery: Delivery, row_format: str, status_only: bool) -> None:
    """The next delivery is asked for, and so this one acknowledged, only after the return."""
    if status_only:
        print(_status(delivery) if row_format == "jsonl" else _summary(delivery), flush=True)
        return
    say(_summary(delivery))
    with output_file(None) as file:
        file.writelines(_encoded(delivery, row_format))


def _encoded(delivery: Delivery, row_format: str) -> Iterator[bytes]:
    from gds.rows.formats import csv, jsonl
    from gds.rows.formats.base import WriteOptions

    result = delivery.read()
    if row_format == "table":
        return (f"{line}\n".encode() for line in result_table(result))
    chunks = (csv.encode if row_format == "csv" else jsonl.encode)(result.as_text(), WriteOptions(ALL_COMPOUND))
    # Changes go on under the header of the last delivery that had all the rows.
    if row_format == "csv" and not delivery.is_whole:
        next(chunks)
    return chunks
