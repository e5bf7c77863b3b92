"""The commands for the files of a folder, and the documents of an XML collection."""

from collections.abc import Sequence
from typing import Any

import click

from gds.cli.commands.arguments import FORMATS, Commands, ca_option, choice

app = Commands()

_factory_argument = click.argument("factory", help="A folder's or XML collection's factory, as `gds find` prints it.")
_path_argument = click.argument("path", help="A file or directory at the site.")
_to_argument = click.argument("to", help="Its new path. With a final slash, the directory to put it in.")
_replace_option = click.option("--replace", is_flag=True, help="Overwrite files that are already there.")


@app.group(cls=Commands)
def files() -> None:
    """List, download, upload, move and remove a resource's files."""


@files.command()
@_factory_argument
@click.argument("path", default="", help="A directory or file. By default, the root.")
@click.option("--recursive", "-r", is_flag=True, help="Also what is in its directories.")
@click.option("--format", type=FORMATS, help="By default, table.")
@ca_option
def ls(factory: str, path: str, recursive: bool, format: str | None) -> None:
    """List files."""
    from gds.cli import files

    files.ls(factory, path, recursive, format)


@files.command()
@_factory_argument
@_path_argument
@click.option("--output", "-o", metavar="LOCAL", help="Where to save it. By default, standard output.")
@ca_option
def get(factory: str, path: str, output: str | None) -> None:
    """Download a file or a directory, whole or not at all. Run it again to resume."""
    from gds.cli import files

    files.get(factory, path, output)


@files.command()
@_factory_argument
@click.argument("local", help="A file or folder of yours; - for standard input.")
@click.argument("path", help="Its path at the site.")
@_replace_option
@click.option("--links", type=choice("refuse", "follow", "skip"), default="refuse", help="For symbolic links in it.")
@click.option("--skip-hidden", is_flag=True, help="Leave out names that start with a dot, which a site cannot hold.")
@ca_option
def put(factory: str, local: str, path: str, replace: bool, links: Any, skip_hidden: bool) -> None:
    """Upload a file or a folder, whole or not at all."""
    from gds.cli import files

    files.put(factory, local, path, replace, links, skip_hidden)


@files.command()
@_factory_argument
@_path_argument
@_to_argument
@_replace_option
@ca_option
def mv(factory: str, path: str, to: str, replace: bool) -> None:
    """Move or rename a file or a directory."""
    from gds.client.files import Files

    with Files(factory) as site:
        site.mv(path, to, replace=replace)


@files.command()
@_factory_argument
@_path_argument
@_to_argument
@_replace_option
@ca_option
def cp(factory: str, path: str, to: str, replace: bool) -> None:
    """Copy a file or a directory, within the site."""
    from gds.client.files import Files

    with Files(factory) as site:
        site.cp(path, to, replace=replace)


@files.command()
@_factory_argument
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", help="Files or directories at the site.")
@click.option("--recursive", "-r", is_flag=True, help="Also directories that are not empty.")
@ca_option
def rm(factory: str, paths: Sequence[str], recursive: bool) -> None:
    """Remove files or directories: all of them, or none."""
    from gds.client.files import Files

    with Files(factory) as site:
        site.rm(*paths, recursive=recursive)
