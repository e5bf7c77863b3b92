"""The command that makes, lists and revokes shared links."""

from collections.abc import Sequence

import click

from gds.cli.commands.arguments import Commands, ca_option, choice
from gds.cli.durations import seconds_in
from gds.soap.data_addresses import BYTES, FORMATS

app = Commands()


@app.command()
@click.argument("factory", help="A factory's address. To list or revoke, the site's will do.")
@click.option("--sql", help="Share this query's rows, as they are at each use.")
@click.option("--table", help="Share this table.")
@click.option("--path", help="Share this file, or this folder with all below it.")
@click.option("--request", help="Share the result of this published request.")
@click.option("--param", multiple=True, help="The value for the next ?, or NAME=VALUE for a request.")
@click.option("--format", type=choice(*FORMATS, BYTES), help="By default, csv.")
@click.option("--as-text", multiple=True, help="A column to have as text; true for all.")
@click.option("--name", help="What a download of the rows is called.")
@click.option("--for", "duration", metavar="DURATION", help="How long it lasts, such as 12h or 90d. Usually 30d.")
@click.option("--list", "lists", is_flag=True, help="List your links. An owner sees everyone's.")
@click.option("--revoke", metavar="LINK", help="End a link, given as its address or its id.")
@ca_option
def share(
    factory: str,
    sql: str | None,
    table: str | None,
    path: str | None,
    request: str | None,
    param: Sequence[str],
    format: str | None,
    as_text: Sequence[str],
    name: str | None,
    duration: str | None,
    lists: bool,
    revoke: str | None,
) -> None:
    """Print a link that reads one query, table, file or folder, with your rights and no token."""
    from gds.builder.values import Untyped
    from gds.cli import terminal
    from gds.client import sharing

    if sum(given is not None for given in (sql, table, path, request, revoke, lists or None)) != 1:
        raise click.UsageError("Give exactly one of --sql, --table, --path, --request, --list and --revoke.")
    if (lists or revoke is not None) and (param or format or as_text or name or duration):
        raise click.UsageError("--list and --revoke take no other options.")
    if lists:
        _list(factory)
    elif revoke is not None:
        sharing.revoke_link(factory, revoke)
    else:
        link = sharing.share(
            factory,
            sql=sql,
            table=table,
            path=path,
            request=request,
            parameters=list(map(Untyped, param)) if request is None else _named(param),
            format=format,
            as_text=as_text,
            name=name,
            seconds=None if duration is None else seconds_in(duration),
        )
        print(link.address, flush=True)
        what = f"{link.kind} {link.reads} and all below it" if link.kind == "folder" else link.kind
        terminal.say(f"Anyone who has this link can read the {what} until {link.expires:%Y-%m-%d %H:%M} UTC.")


def _named(parameters: Sequence[str]) -> dict[str, str]:
    if not all("=" in parameter for parameter in parameters):
        raise click.BadParameter("with --request, write --param NAME=VALUE")
    return dict(parameter.split("=", 1) for parameter in parameters)


def _list(address: str) -> None:
    from gds.cli import tables, terminal
    from gds.client import sharing

    links = sharing.shared_links(address)
    rows = [
        (
            link.id,
            link.maker or "",
            link.resource,
            link.name,
            f"{link.expires:%Y-%m-%d %H:%M}",
            " ".join(link.reads.split()),
        )
        for link in links
    ]
    print(*tables.table(["id", "maker", "resource", "name", "expires (UTC)", "reads"], rows), sep="\n")
    for link in links:
        if link.suspended:
            terminal.say(f"{link.id} does not work at present. {link.suspended}")
