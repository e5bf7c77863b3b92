"""The commands for jobs that move data: subscribe, replicate, transfer and jobs."""

from enum import StrEnum
from typing import Annotated

import typer

from gds.cli.commands.arguments import Ca, Format, Site, refuse_unknown_options

app = typer.Typer()

At = Annotated[str | None, typer.Option(help="Run once: now, 15:00 or 2030-01-31T15:00.")]
Cron = Annotated[str | None, typer.Option(help="Run on a schedule, such as '30 2 * * 1-5' or @daily.")]
OnChange = Annotated[bool, typer.Option("--on-change", help="Run now, and whenever the source has changed.")]
Every = Annotated[str | None, typer.Option(help="The pause between two polls for a change, such as 30s.")]
TimeZone = Annotated[str | None, typer.Option(help="Of --at and --cron, such as Europe/London. By default, yours.")]
Name = Annotated[str | None, typer.Option(help="A name by which `gds jobs` knows the job.")]
Pairs = Annotated[
    str | None,
    typer.Option("--list", metavar="FILE", help="A source URL and a target URL on each line; - for standard input."),
]
Wait = Annotated[bool, typer.Option("--wait", help="Show its progress until the first run is over.")]


class Refresh(StrEnum):
    """How a replication brings a copy up to date."""

    REPLACE = "replace"
    UPDATE = "update"
    NEW_COPY = "new-copy"


class TableMode(StrEnum):
    """How a recipient's table takes a delivery of all the rows."""

    APPEND = "append"
    UPSERT = "upsert"
    REPLACE = "replace"


# SQL may start with a `--` comment.
@app.command(context_settings={"ignore_unknown_options": True})
def subscribe(
    factory: Annotated[str, typer.Argument(help="A factory's address, as `gds find` prints it.")],
    sql: Annotated[str | None, typer.Argument(help="One query. Or give --table or --publication.")] = None,
    table: Annotated[str | None, typer.Option(help="All of this table.")] = None,
    publication: Annotated[str | None, typer.Option(help="A publication's name or id.")] = None,
    changes: Annotated[bool, typer.Option("--changes", help="Only inserts, updates and deletes.")] = False,
    key: Annotated[list[str] | None, typer.Option(help="A column that identifies a row; by default the key.")] = None,
    where: Annotated[str | None, typer.Option(help="Only the rows that meet this SQL condition.")] = None,
    at: At = None,
    cron: Cron = None,
    on_change: OnChange = False,
    every: Every = None,
    time_zone: TimeZone = None,
    to: Annotated[
        list[str] | None, typer.Option(metavar="RECIPIENT", help="A URL, a mail address, a factory or a consumption.")
    ] = None,
    into: Annotated[str | None, typer.Option(metavar="TABLE", help="The table of a factory in --to.")] = None,
    mode: Annotated[TableMode | None, typer.Option(case_sensitive=False, help="How that table takes all rows.")] = None,
    format: Annotated[Format | None, typer.Option(case_sensitive=False, help="Of files, mail or the output.")] = None,
    status_only: Annotated[bool, typer.Option("--status-only", help="Tell of deliveries, without rows.")] = False,
    name: Name = None,
    wait: Annotated[bool, typer.Option("--wait", help="Until each recipient has the first delivery.")] = False,
    ca: Ca = None,
) -> None:
    """Have rows sent whenever they change, or on a schedule. Without --to, print them until interrupted."""
    from gds.cli import schedules
    from gds.cli.subscribe import Recipients, SubscribedRows, follow, send

    refuse_unknown_options([factory, sql or ""])
    if [sql, table, publication].count(None) != 2:
        raise typer.BadParameter("give one of SQL, --table and --publication")
    if not to and (into or mode or wait):
        raise typer.BadParameter("--into, --mode and --wait need a recipient: give --to")
    rows = SubscribedRows(factory, sql, table, publication, where, changes, key or [], name)
    schedule = schedules.schedule(at, cron, on_change, every, time_zone)
    if to:
        recipients = Recipients(to, into, mode and mode.value, format and format.value, status_only)
        send(rows, schedule, recipients, wait)
    else:
        follow(rows, schedule, format and format.value, status_only)


@app.command()
def replicate(
    site: Site,
    source: Annotated[
        str | None, typer.Argument(help="A factory, or a resource of SITE by name. Without --table, a file's URL.")
    ] = None,
    target: Annotated[str | None, typer.Argument(help="The same, for the copy.")] = None,
    table: Annotated[list[str] | None, typer.Option(help="A table to copy. One that is missing is made.")] = None,
    into: Annotated[str | None, typer.Option(metavar="TABLE", help="The name of one table's copy.")] = None,
    key: Annotated[list[str] | None, typer.Option(help="A column that identifies a row; by default the key.")] = None,
    fragment: Annotated[
        str | None, typer.Option(metavar="TABLE.FRAGMENT", help="What one table's copy holds of the global schema.")
    ] = None,
    pairs: Pairs = None,
    mode: Annotated[
        Refresh, typer.Option(case_sensitive=False, help="update sends only changes; new-copy keeps the old ones.")
    ] = Refresh.REPLACE,
    at: At = None,
    cron: Cron = None,
    on_change: OnChange = False,
    every: Every = None,
    time_zone: TimeZone = None,
    name: Name = None,
    wait: Wait = False,
    ca: Ca = None,
) -> None:
    """Have a site copy tables or files, once or on a schedule. Prints the job's id."""
    from gds.cli import copy_jobs, schedules
    from gds.client.jobs import Jobs, TableCopy

    if (into or fragment) and len(table or []) != 1:
        raise typer.BadParameter("--into and --fragment are for one --table")
    if key and not table:
        raise typer.BadParameter("--key needs --table")
    schedule = schedules.schedule(at, cron, on_change, every, time_zone)
    if not table:
        files = copy_jobs.file_pairs(source, target, pairs, "To copy between databases, give --table.")
        job = Jobs(site).replicate_files(files, mode=mode.value, schedule=schedule, name=name)
    elif source and target and not pairs:
        tables = [TableCopy(original, into, key or (), fragment) for original in table]
        job = Jobs(site).replicate(source, target, tables, mode=mode.value, schedule=schedule, name=name)
    else:
        raise typer.BadParameter("with --table, give SOURCE and TARGET, and no --list")
    copy_jobs.report(job, schedule, wait)


@app.command()
def transfer(
    site: Site,
    source: Annotated[str | None, typer.Argument(metavar="[SOURCE_URL]", help="Under a remote of the site.")] = None,
    target: Annotated[str | None, typer.Argument(metavar="[TARGET_URL]", help="Under one that it may write.")] = None,
    pairs: Pairs = None,
    streams: Annotated[int | None, typer.Option(min=1, help="Parallel streams between GridFTP servers.")] = None,
    name: Name = None,
    wait: Annotated[bool, typer.Option("--wait", help="Show its progress until it is over.")] = False,
    ca: Ca = None,
) -> None:
    """Have a site move files, resuming after failures and checking each. Prints the job's id."""
    from gds.cli import copy_jobs
    from gds.client.jobs import Jobs

    files = copy_jobs.file_pairs(source, target, pairs, "The site moves files between its remotes.")
    copy_jobs.report(Jobs(site).transfer(files, streams=streams, name=name), None, wait)


class Action(StrEnum):
    """What `gds jobs` does with a job."""

    SHOW = "show"
    START = "start"
    STOP = "stop"
    RUN = "run"
    CANCEL = "cancel"
    DROP = "drop"
    RENEW = "renew"
    ALTER = "alter"
    WAIT = "wait"


@app.command()
def jobs(
    site: Annotated[str, typer.Argument(help="The site's address. A job's id can stand for both site and job.")],
    job: Annotated[str | None, typer.Argument(help="A job's id, the start of its last part, or its name.")] = None,
    action: Annotated[Action, typer.Argument(case_sensitive=False, help="What to do with the job.")] = Action.SHOW,
    duration: Annotated[
        str | None, typer.Option("--for", help="For renew, such as 90d. By default, as long as the site allows.")
    ] = None,
    at: At = None,
    cron: Cron = None,
    on_change: OnChange = False,
    on_demand: Annotated[bool, typer.Option("--on-demand", help="Run only when asked.")] = False,
    every: Every = None,
    time_zone: TimeZone = None,
    wait: Annotated[bool, typer.Option("--wait", help="After start or run, wait for the run.")] = False,
    privileges: Annotated[bool, typer.Option("--privileges", help="List what your jobs may read and write.")] = False,
    in_full: Annotated[bool, typer.Option("--all", help="Show every file and table of a job.")] = False,
    jsonl: Annotated[bool, typer.Option("--jsonl", help="Print jobs' states as JSON Lines.")] = False,
    ca: Ca = None,
) -> None:
    """List your jobs at a site, or show or steer one. alter sets its schedule."""
    from gds.cli import jobs, schedules
    from gds.client.jobs import Jobs, is_id

    if is_id(site) and action is Action.SHOW and job in (None, *Action):
        job, action = site, Action(job or action)
    schedule = schedules.schedule(at, cron, on_change, every, time_zone, on_demand)
    if (schedule is not None) != (action is Action.ALTER):
        raise typer.BadParameter("JOB alter goes with one of --at, --cron, --on-change and --on-demand")
    if duration is not None and action is not Action.RENEW:
        raise typer.BadParameter("--for goes with JOB renew")
    if wait and action not in (Action.START, Action.RUN, Action.WAIT):
        raise typer.BadParameter("--wait goes with JOB start or run")
    if privileges and (job is not None or jsonl):
        raise typer.BadParameter("--privileges takes no job and no --jsonl")
    if jsonl and action is not Action.SHOW:
        raise typer.BadParameter(f"{action} prints nothing for --jsonl")
    if in_full and (job is None or jsonl or action is not Action.SHOW):
        raise typer.BadParameter("--all goes with JOB alone")
    if privileges:
        jobs.show_privileges(Jobs(site).privileges())
    elif job is None:
        jobs.show_all(Jobs(site).states(), jsonl)
    elif action is Action.SHOW:
        jobs.show_one(Jobs(site).find(job), jsonl, in_full)
    else:
        jobs.act(Jobs(site).find(job), action.value, schedule, duration, wait)
