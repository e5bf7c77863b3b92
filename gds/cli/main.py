"""The `gds` command: its parts, its signals, and how it reports an error."""

import gc
import os
import signal
import sys

import click

from gds.cli.commands import data, jobs, owner
from gds.cli.commands.arguments import Commands
from gds.cli.terminal import printable
from gds.core import threads
from gds.errors import GdsError


@click.group(cls=Commands, commands={**owner.app.commands, **data.app.commands, **jobs.app.commands})
@click.version_option(package_name="grid-data-service", message="%(version)s", help="Print the version.")
def app() -> None:
    """Publish databases as SOAP grid data services, and use them."""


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
    finally:
        # Python would search every module's objects for cycles before it ends, which takes a tenth of a short command.
        gc.freeze()
