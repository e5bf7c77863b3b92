"""The commands for a site's owner: demo, init, serve, check, audit, backup, restore and user."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import click

from gds.cli.commands.arguments import PATH, Commands, ca_option

app = Commands()

_config_option = click.option("--config", type=PATH, required=True, help="The site's CONFIG.toml.")
_user_name_argument = click.argument("name", help="The name that the configuration knows the user by.")


@app.command()
def demo() -> None:
    """Start a site on the sample database, walk through the main job, and stop."""
    from gds.cli import demo

    demo.demo()


@app.command()
@click.argument("source", help="A database URL whose login sees the tables, a SQLite file, files:FOLDER or xml:FOLDER.")
@click.option("--config", type=PATH, default="site.toml", show_default=True, help="The file to write, or to add to.")
@click.option("--name", help="The resource's name. By default, the database's.")
@click.option("--table", multiple=True, help="A table that every user sees. By default, all that are not private.")
@click.option("--private", multiple=True, metavar="TABLE=USER,...", help="A table that only these users see.")
@click.option("--user", multiple=True, help="A user who reads, or anyone.")
@click.option("--writer", multiple=True, help="A user who also writes to the tables they see.")
@click.option(
    "--allow-view", multiple=True, help="A view that may show its readers what it selects from a private table."
)
@click.option(
    "--make-passwords", is_flag=True, help="Put random ones in the SQL, and in a file that only you can read."
)
def init(
    source: str,
    config: Path,
    name: str | None,
    table: Sequence[str],
    private: Sequence[str],
    user: Sequence[str],
    writer: Sequence[str],
    allow_view: Sequence[str],
    make_passwords: bool,
) -> None:
    """Write a resource or its new users into a file, and print the grants they need. It changes no database."""
    from gds.cli import init, new_logins

    pairs = [word.rpartition("=") for word in private]
    if not all(map(all, pairs)):
        raise click.BadParameter("write --private as TABLE=USER or TABLE=USER,USER")
    hidden = [(name, list(map(str.strip, users.split(",")))) for name, _, users in pairs]
    choice = new_logins.TableChoice(table, hidden, user, writer, allow_view)
    init.init(source, config, name, choice, make_passwords)


@app.command()
@click.argument(
    "source",
    required=False,
    help="CONFIG.toml, a database URL, a SQLite file, xml:FOLDER or files:FOLDER. Without it, the sample.",
)
@click.option("--host", help="The address to listen on. The default is 127.0.0.1.")
@click.option("--port", type=int, help="The default is 8080; 0 takes a free port.")
def serve(source: str | None, host: str | None, port: int | None) -> None:
    """Publish databases until interrupted."""
    from gds.cli import server_memory

    server_memory.configure()
    from gds.cli import serve

    serve.serve(source, host, port)


@app.command()
@click.argument("config", type=PATH, help="The site's CONFIG.toml.")
@click.option("--as", "user", help="List all that this user, or anyone, can reach.")
def check(config: Path, user: str | None) -> None:
    """Check settings and logins, and print the SQL that mends a login. It changes nothing."""
    from gds.cli import check

    check.check(config, user)


@app.command()
@click.argument("site", required=False, help="The site's address, with an owner's GDS_TOKEN.")
@click.option("--config", type=PATH, help="The site's CONFIG.toml, in place of its address.")
@click.option("--user", help="Only this user's requests.")
@click.option("--resource", help="Only requests to this resource.")
@click.option("--outcome", help="Such as completed, failed, denied or cut-off.")
@click.option("--since", help="A time such as 2030-01-31T12:00Z, or 12h for ago.")
@click.option("--until", help="The same, for the end.")
@click.option("--no-polls", is_flag=True, help="Leave out the requests in which a job only read.")
@click.option("--limit", type=click.IntRange(min=0), help="How many; 0 for all. A table's default is 50.")
@click.option("--jsonl", is_flag=True, help="Print whole records, as JSON Lines.")
@click.option("--document", type=click.IntRange(min=1, max=10**17), help="Print this record's document.")
@ca_option
def audit(
    site: str | None,
    config: Path | None,
    user: str | None,
    resource: str | None,
    outcome: str | None,
    since: str | None,
    until: str | None,
    no_polls: bool,
    limit: int | None,
    jsonl: bool,
    document: int | None,
) -> None:
    """List who asked for what and what went where, the latest first."""
    from gds.cli import audit

    if not (source := site or config) or (site and config):
        raise click.BadParameter("give the site's address or --config, but not both")
    if document:
        audit.show_document(source, document)
    else:
        audit.show(source, audit.filter_for(user, resource, outcome, since, until, not no_polls), limit, jsonl)


@app.command()
@click.argument("file", type=PATH, help="The archive to write, or - for standard output.")
@_config_option
def backup(file: Path, config: Path) -> None:
    """Save the site's state as one archive. The site may be running."""
    from gds.cli import backup

    backup.backup(config, None if str(file) == "-" else file)


@app.command()
@click.argument("file", type=PATH, help="An archive from `gds backup`, or - for standard input.")
@_config_option
@click.option("--replace", is_flag=True, help="Move the present state aside, if there is one.")
@click.option("--files-only", is_flag=True, help="Leave the shared state database, which another server has restored.")
@click.option(
    "--tokens",
    type=click.Choice(["keep", "revoke"]),
    help="For tokens that may have been revoked since the backup. Needed if the present state is lost.",
)
def restore(
    file: Path, config: Path, replace: bool, files_only: bool, tokens: Literal["keep", "revoke"] | None
) -> None:
    """Bring back the state in an archive. The site must be stopped."""
    from gds.cli import backup

    backup.restore(config, None if str(file) == "-" else file, replace, files_only, tokens)


user = Commands("user", help="Give, list and revoke users' tokens.")
app.add_command(user)


@user.command()
@_user_name_argument
@_config_option
@click.option("--expires", help="From now, such as 90d. By default, never.")
@click.option("--replace", is_flag=True, help="End the user's present token.")
def add(name: str, config: Path, expires: str | None, replace: bool) -> None:
    """Print a new token for a user. It cannot be shown again."""
    from gds.cli import durations, users

    users.add(config, name, None if expires is None else durations.seconds_in(expires), replace)


@user.command("list")
@_config_option
def list_users(config: Path) -> None:
    """List the users, and the state of their tokens."""
    from gds.cli import users

    users.show(config)


@user.command()
@_user_name_argument
@_config_option
def revoke(name: str, config: Path) -> None:
    """Shut a user out at once, and stop their running requests."""
    from gds.cli import users

    users.revoke(config, name)
