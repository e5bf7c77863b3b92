"""Arguments that commands of several kinds take."""

import os
import re
import signal
from collections.abc import Sequence
from pathlib import Path

import click

PATH = click.Path(path_type=Path)
_OPTION = re.compile(r"(--?[a-z][\w-]*)(=.*)?", re.IGNORECASE)


class Commands(click.Group):
    """A group that lists its commands in the order in which they were added."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            # click's own status for it is 1, as for any failure.
            ctx.exit(128 + signal.SIGINT)


def choice(*words: str) -> click.Choice[str]:
    return click.Choice(list(map(str, words)), case_sensitive=False)


def _trust(_: click.Context, __: click.Parameter, ca: Path | None) -> None:
    if ca:
        os.environ["GDS_CA"] = str(ca)


ca_option = click.option(
    "--ca", type=PATH, callback=_trust, expose_value=False, help="The certificate of the CA to trust, for https."
)
site_argument = click.argument("site", help="The site's address, such as http://127.0.0.1:8080.")
FORMATS = choice("table", "csv", "webrowset", "rowset", "jsonl", "arrow", "parquet", "xlsx")


def refuse_unknown_options(words: Sequence[str]) -> None:
    """The parser lets them pass where a command takes SQL, which may start with a `--` comment."""
    for option in filter(None, map(_OPTION.fullmatch, words)):
        raise click.BadParameter(f"there is no option {option[1]}")
