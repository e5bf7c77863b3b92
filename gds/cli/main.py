"""The `gds` command: its parts, its signals, and how it reports an error."""

import os
import signal
import sys
from importlib import metadata
from typing import Annotated

import typer

from gds.cli.commands import data, jobs, owner
from gds.cli.terminal import printable
from gds.core import threads
from gds.errors import GdsError

app = typer.Typer(
    help="Publish databases as SOAP grid data services, and use them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for part in (owner, data, jobs):
    app.add_typer(part.app)


def _show_version(asked: bool) -> None:
    if asked:
        print(metadata.version("grid-data-service"))
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


def _signal_again(ignored: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception that a signal raises inside a finalizer, and the command would then go on for ever."""
    if not isinstance(stop := ignored.exc_value, KeyboardInterrupt | SystemExit):
        sys.__unraisablehook__(ignored)
        return
    number = int(stop.code or 0) - 128 if isinstance(stop, SystemExit) else signal.SIGINT
    threads.start_after(0.1, lambda: os.kill(os.getpid(), number))


def main() -> None:
    sys.unraisablehook = _signal_again
    # Unwinding destroys the session and removes any half-written file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.getsignal(signal.SIGTERM))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="gds")
    except GdsError as error:
        sys.exit("\n".join(map(printable, f"Error: {error}".split("\n"))))
    except OSError as error:
        sys.exit(f"Error: {f'{error.filename}: ' if error.filename else ''}{error.strerror}.")
