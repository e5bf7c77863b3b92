"""The commands for a site's owner: demo, init, serve, check, audit and user."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from gds.cli.commands.arguments import Ca

app = typer.Typer()

Config = Annotated[Path, typer.Option(help="The site's CONFIG.toml.")]
UserName = Annotated[str, typer.Argument(help="The name that the configuration knows the user by.")]


@app.command()
def demo() -> None:
    """Start a site on the sample database, walk through the main job, and stop."""
    from gds.cli import demo

    demo.demo()


@app.command()
def init(
    source: Annotated[str, typer.Argument(help="A SQLite file, or a database URL whose login sees the tables.")],
    config: Annotated[Path, typer.Option(help="The file to write, which must be new.")] = Path("site.toml"),
    name: Annotated[str | None, typer.Option(help="The resource's name. By default, the database's.")] = None,
    table: Annotated[list[str] | None, typer.Option(help="A table that every user sees. By default, all.")] = None,
    private: Annotated[
        list[str] | None, typer.Option(metavar="TABLE=USER,...", help="A table that only these users see.")
    ] = None,
    user: Annotated[list[str] | None, typer.Option(help="A user who reads, or anyone.")] = None,
    writer: Annotated[list[str] | None, typer.Option(help="A user who also writes to the tables they see.")] = None,
    allow_view: Annotated[
        list[str] | None, typer.Option(help="A view that may show its readers what it selects from a private table.")
    ] = None,
    make_passwords: Annotated[
        bool, typer.Option("--make-passwords", help="Put random ones in the SQL, and in a file that only you can read.")
    ] = False,
) -> None:
    """Write a starting configuration, and print the least grants that it needs. It changes no database."""
    from gds.cli import init

    pairs = [word.rpartition("=") for word in private or []]
    if not all(map(all, pairs)):
        raise typer.BadParameter("write --private as TABLE=USER or TABLE=USER,USER")
    hidden = [(name, list(map(str.strip, users.split(",")))) for name, _, users in pairs]
    choice = init.TableChoice(table or [], hidden, user or [], writer or [], allow_view or [])
    init.init(source, config, name, choice, make_passwords)


@app.command()
def serve(
    source: Annotated[
        str | None,
        typer.Argument(
            help="CONFIG.toml, a database URL, a SQLite file, xml:FOLDER or files:FOLDER. Without it, the sample."
        ),
    ] = None,
    host: Annotated[str | None, typer.Option(help="The address to listen on. The default is 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(help="The default is 8080; 0 takes a free port.")] = None,
) -> None:
    """Publish databases until interrupted."""
    # Arrow reads this when it is imported. Its usual allocator keeps the memory of threads that have ended.
    if (sys.platform, os.uname().machine) == ("linux", "x86_64"):
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")
        # By default each thread has an arena of its own, where what it frees is of no use to the others.
        os.environ.setdefault("JE_ARROW_MALLOC_CONF", "narenas:1")
    from gds.cli import serve

    serve.serve(source, host, port)


@app.command()
def check(
    config: Annotated[Path, typer.Argument(help="The site's CONFIG.toml.")],
    user: Annotated[str | None, typer.Option("--as", help="List all that this user, or anyone, can reach.")] = None,
) -> None:
    """Check settings and logins, and print the SQL that mends a login. It changes nothing."""
    from gds.cli import check

    check.check(config, user)


@app.command()
def audit(
    site: Annotated[str | None, typer.Argument(help="The site's address, with an owner's GDS_TOKEN.")] = None,
    config: Annotated[Path | None, typer.Option(help="The site's CONFIG.toml, in place of its address.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user's requests.")] = None,
    resource: Annotated[str | None, typer.Option(help="Only requests to this resource.")] = None,
    outcome: Annotated[str | None, typer.Option(help="Such as completed, failed, denied or cut-off.")] = None,
    since: Annotated[str | None, typer.Option(help="A time such as 2030-01-31T12:00Z, or 12h for ago.")] = None,
    until: Annotated[str | None, typer.Option(help="The same, for the end.")] = None,
    limit: Annotated[int | None, typer.Option(min=0, help="How many; 0 for all. A table's default is 50.")] = None,
    jsonl: Annotated[bool, typer.Option("--jsonl", help="Print whole records, as JSON Lines.")] = False,
    document: Annotated[int | None, typer.Option(min=1, max=10**17, help="Print this record's document.")] = None,
    ca: Ca = None,
) -> None:
    """List who asked for what and what went where, the latest first."""
    from gds.cli import audit

    if not (source := site or config) or (site and config):
        raise typer.BadParameter("give the site's address or --config, but not both")
    if document:
        audit.show_document(source, document)
    else:
        audit.show(source, audit.filter_for(user, resource, outcome, since, until), limit, jsonl)


user = typer.Typer(help="Give, list and revoke users' tokens.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(user, name="user")


@user.command()
def add(
    name: UserName,
    config: Config,
    expires: Annotated[str | None, typer.Option(help="From now, such as 90d. By default, never.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="End the user's present token.")] = False,
) -> None:
    """Print a new token for a user. It cannot be shown again."""
    from gds.cli import durations, users

    users.add(config, name, None if expires is None else durations.seconds_in(expires), replace)


@user.command("list")
def list_users(config: Config) -> None:
    """List the users, and the state of their tokens."""
    from gds.cli import users

    users.show(config)


@user.command()
def revoke(name: UserName, config: Config) -> None:
    """Shut a user out at once, and stop their running requests."""
    from gds.cli import users

    users.revoke(config, name)
