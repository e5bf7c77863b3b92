"""The `gds` command: its parts, its signals, and how it reports an error."""

import gc
import os
import signal
import sys
from functools import partial

import click

from gds.cli.commands import data, files, jobs, owner, sharing
from gds.cli.commands.arguments import Commands
from gds.cli.terminal import printable
from gds.core import threads
from gds.core.hosts import check_can_serve
from gds.errors import GdsError


@click.group(
    cls=Commands,
    commands={
        name: command for part in (owner, data, files, sharing, jobs) for name, command in part.app.commands.items()
    },
)
@click.version_option(package_name="grid-data-service", message="%(version)s", help="Print the version.")
@click.pass_context
def app(context: click.Context) -> None:
    """Publish databases as SOAP grid data services, and use them."""
    if context.invoked_subcommand in owner.app.commands.keys() - {"audit"}:
        check_can_serve(f"`gds {context.invoked_subcommand}`")


def _signal_again(ignored: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception that a signal raises inside a finalizer, and the command would then go on for ever."""
    if not isinstance(stop := ignored.exc_value, KeyboardInterrupt | SystemExit):
        sys.__unraisablehook__(ignored)
        return
    number = int(stop.code or 0) - 128 if isinstance(stop, SystemExit) else signal.SIGINT
    # On Windows, `kill` would end the process without unwinding it.
    send = signal.raise_signal if sys.platform == "win32" else partial(os.kill, os.getpid())
    threads.start_after(0.1, partial(send, number))


def main() -> None:
    sys.unraisablehook = _signal_again
    # Unwinding destroys the session and removes any half-written file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.getsignal(signal.SIGTERM))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        # On Windows, click would take the `$`, `%` and `*` of SQL for variables and patterns.
        app(prog_name="gds", windows_expand_args=False)
    except GdsError as error:
        sys.exit("\n".join(map(printable, f"Error: {error}".split("\n"))))
    except OSError as error:
        sys.exit(f"Error: {f'{error.filename}: ' if error.filename else ''}{error.strerror}.")
    finally:
        # Python would search every module's objects for cycles before it ends, which takes a tenth of a short command.
        gc.freeze()
