"""The commands that read and write data: find, schema, query, load, perform, and kept results."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gds.cli.commands.arguments import Ca, Format, Site, refuse_unknown_options

app = typer.Typer()

Factory = Annotated[str, typer.Argument(help="A factory's address, as `gds find` prints it, or a kept result's.")]
Factories = Annotated[
    list[str] | None,
    typer.Argument(metavar="[NAME=]FACTORY...", help="Each as `gds find` prints it, or a kept result's handle."),
]
Via = Annotated[str | None, typer.Option(help="A federation to join the factories, in place of this machine.")]
RowFormat = Annotated[
    Format | None, typer.Option(case_sensitive=False, help="By default from the file's suffix, or table.")
]
OutputFile = Annotated[Path | None, typer.Option("--output", "-o", help="Written whole, or not at all.")]
AsText = Annotated[
    list[str] | None, typer.Option(help="A column that arrow, parquet or xlsx has as text; true for all.")
]
Handle = Annotated[str, typer.Argument(help="A kept result's handle, as `gds query --detach` prints it.")]


class FileFormat(StrEnum):
    """A format that `gds load` reads."""

    CSV = "csv"
    TSV = "tsv"
    JSONL = "jsonl"
    WEBROWSET = "webrowset"
    ROWSET = "rowset"
    ARROW = "arrow"
    PARQUET = "parquet"
    XLSX = "xlsx"


class LoadMode(StrEnum):
    """How a table takes a file's rows."""

    APPEND = "append"
    UPSERT = "upsert"
    REPLACE = "replace"
    CHANGES = "changes"


@app.command()
def find(
    site: Site,
    words: Annotated[list[str] | None, typer.Argument(help="Parts of names, descriptions or comments.")] = None,
    resource: Annotated[str | None, typer.Option(help="Only the resource of this name.")] = None,
    dbms: Annotated[str | None, typer.Option(help="Only this system, such as PostgreSQL.")] = None,
    table: Annotated[str | None, typer.Option(help="Only resources with this table.")] = None,
    column: Annotated[str | None, typer.Option(help="Only resources with this column.")] = None,
    ca: Ca = None,
) -> None:
    """Search a site's registry for factories."""
    from gds.cli import views
    from gds.client import registry

    found = registry.find(site, *words or [], resource=resource, dbms=dbms, table=table, column=column)
    views.show_listings(found)


@app.command()
def schema(factories: Factories = None, via: Via = None, ca: Ca = None) -> None:
    """List the tables, columns and keys of one resource, or of several."""
    from gds.cli import sessions

    sessions.schema(sessions.QueryTarget(factories or [], via=via))


# SQL may start with a `--` comment.
@app.command(context_settings={"ignore_unknown_options": True})
def query(
    *,
    factories: Factories = None,
    sql: Annotated[str, typer.Argument(help="One query, with ? for each parameter.")],
    param: Annotated[list[str] | None, typer.Option(help="The value for the next ?.")] = None,
    format: RowFormat = None,
    output: OutputFile = None,
    as_text: AsText = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print a handle for `gds fetch`, and let it run.")] = False,
    keep: Annotated[str | None, typer.Option(help="How long a detached result is kept, such as 12h or 7d.")] = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Print its likely size and plan; do not run it.")
    ] = False,
    table: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]FILE", help="A file of yours to join, as a table.")
    ] = None,
    function: Annotated[
        list[str] | None, typer.Option(metavar="WSDL", help="A web service whose operations become SQL functions.")
    ] = None,
    via: Via = None,
    ca: Ca = None,
) -> None:
    """Run a query, and print or save its result. With several factories, their tables are NAME.TABLE."""
    from gds.cli import kept_results, sessions

    refuse_unknown_options([*(factories := factories or []), sql])
    sessions.check_is_sql(sql)
    target = sessions.QueryTarget(factories, table or [], function or [], via)
    if (estimate or detach) and not target.is_one_factory:
        raise typer.BadParameter("--estimate and --detach take one factory, and no --table, --function or --via")
    if estimate and (detach or format or output or as_text):
        raise typer.BadParameter("--estimate gives no result to keep, format or save")
    if detach and (format or output or as_text):
        raise typer.BadParameter("with --detach, give --format, --output and --as-text to `gds fetch`")
    if keep is not None and not detach:
        raise typer.BadParameter("--keep needs --detach")
    if estimate:
        sessions.estimate(factories[0], sql, param or [])
    elif detach:
        kept_results.detach(factories[0], sql, param or [], keep)
    else:
        sessions.query(target, sql, param or [], format and format.value, output, as_text or [])


@app.command()
def fetch(
    handle: Handle, format: RowFormat = None, output: OutputFile = None, as_text: AsText = None, ca: Ca = None
) -> None:
    """Wait for a kept result, and print or save it. Run again, it resumes the file."""
    from gds.cli import kept_results

    kept_results.fetch(handle, format and format.value, output, as_text or [])


@app.command()
def keep(
    handle: Handle, duration: Annotated[str, typer.Argument(help="From now, such as 12h or 7d.")], ca: Ca = None
) -> None:
    """Set how much longer a result is kept."""
    from gds.cli import kept_results

    kept_results.keep(handle, duration)


@app.command()
def watch(
    handle: Annotated[str, typer.Argument(help="A session's or kept result's address, or a site's for its registry.")],
    names: Annotated[list[str], typer.Argument(help="Service data, such as requestStatus or entry.")],
    min_interval: Annotated[float, typer.Option(min=0, help="The least seconds between messages.")] = 0,
    max_interval: Annotated[float | None, typer.Option(help="Seconds after which a message is repeated.")] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="The port to listen on.")] = 8090,
    public_url: Annotated[str | None, typer.Option(help="Where the site reaches that, through a proxy.")] = None,
    ca: Ca = None,
) -> None:
    """Print service data as a line of JSON, now and whenever it changes."""
    from gds.cli import watch
    from gds.client.sink import Sink

    watch.watch(handle, names, Sink(port, host, public_url=public_url), min_interval, max_interval)


@app.command()
def discard(handle: Handle, ca: Ca = None) -> None:
    """Remove a kept result, and stop its query."""
    from gds.client.kept_results import KeptResult

    KeptResult(handle).destroy()


@app.command(context_settings={"ignore_unknown_options": True})
def update(
    factory: Factory,
    sql: Annotated[str, typer.Argument(help="One statement that writes, with ? for each parameter.")],
    param: Annotated[list[str] | None, typer.Option(help="The value for the next ?.")] = None,
    request_id: Annotated[str | None, typer.Option(help="Under one id, it is applied only once.")] = None,
    ca: Ca = None,
) -> None:
    """Run an INSERT, UPDATE, DELETE or the like, and print its count of rows."""
    from gds.builder.values import Untyped
    from gds.client.connect import connect

    with connect(factory) as session:
        print(session.update(sql, list(map(Untyped, param or [])), request_id=request_id))


@app.command()
def load(
    factory: Factory,
    table: Annotated[str, typer.Argument(help="The table's name.")],
    file: Annotated[str, typer.Argument(help="The file; - for standard input.")],
    create: Annotated[bool, typer.Option("--create", help="Make the table from the file's columns.")] = False,
    mode: Annotated[LoadMode | None, typer.Option(case_sensitive=False, help="The default is append.")] = None,
    key: Annotated[list[str] | None, typer.Option(help="A column of the new table's primary key.")] = None,
    format: Annotated[
        FileFormat | None, typer.Option(case_sensitive=False, help="By default from the file's suffix; csv for -.")
    ] = None,
    request_id: Annotated[str | None, typer.Option(help="Under one id, it is applied only once.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Of text that is not UTF-8, such as windows-1252.")] = None,
    delimiter: Annotated[str | None, typer.Option(help="The character between fields, or tab.")] = None,
    header_row: Annotated[int | None, typer.Option(min=1, help="The line or row that names the columns.")] = None,
    no_header: Annotated[
        bool, typer.Option("--no-header", help="The first row is data, and columns go by position.")
    ] = False,
    sheet: Annotated[str | None, typer.Option(help="A workbook's sheet, by name or position.")] = None,
    decimal_mark: Annotated[str | None, typer.Option(help="A point or a comma.")] = None,
    date_order: Annotated[str | None, typer.Option(help="dmy or mdy, for dates like 03/04/2024.")] = None,
    time_zone: Annotated[str | None, typer.Option(help="Of instants with no offset. The default is UTC.")] = None,
    empty_rows: Annotated[str | None, typer.Option(help="skip, or keep as rows of NULLs.")] = None,
    null_text: Annotated[str | None, typer.Option(help="Text that stands for NULL, such as NA.")] = None,
    as_text: Annotated[list[str] | None, typer.Option(help="A column to read as text; true for all.")] = None,
    ca: Ca = None,
) -> None:
    """Load a file into a table, all or nothing, and print its count of rows."""
    from gds.cli import sessions

    options = {
        "create": create,
        "mode": mode and mode.value,
        "key": key or [],
        "request_id": request_id,
        "charset": encoding,
        "delimiter": delimiter,
        "header": False if no_header else None,
        "header_row": header_row,
        "sheet": sheet,
        "decimal_mark": decimal_mark,
        "date_order": date_order,
        "time_zone": time_zone,
        "empty_rows": empty_rows,
        "null_text": null_text,
        "as_text": as_text,
    }
    sessions.load(factory, table, file, format and format.value, options)


@app.command()
def perform(
    factory: Factory,
    document: Annotated[typer.FileBinaryRead, typer.Argument(help="A perform document; - for standard input.")],
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="A file for one result, or a folder/ for several.")
    ] = None,
    input: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]FILE", help="What an inputStream is sent. For only one, the default is -."),
    ] = None,
    ca: Ca = None,
) -> None:
    """Run a perform document to its end, and print or save its results."""
    from gds.cli import sessions

    if output and output.endswith("/"):
        Path(output).mkdir(exist_ok=True)
    sessions.perform(factory, document, Path(output) if output else None, input or [])
