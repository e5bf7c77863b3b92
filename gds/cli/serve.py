"""`gds serve`: runs a site as this process, until a signal stops it."""

import gc
import logging
import resource
import signal
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory

from gds.container.audit import logs
from gds.container.ogsi.shutdown import drain
from gds.server import configuration
from gds.server.http_server import serving
from gds.soap import addresses

_STOPPING = (signal.SIGINT, signal.SIGTERM)
# The most that every macOS allows. Its default is 256, and Linux's 1,024: fewer than a site's connections need.
_OPEN_FILES = 10_240


def serve(source: str | None, host: str | None, port: int | None) -> None:
    given = {key: value for key, value in (("host", host), ("port", port)) if value is not None}
    _allow_open_files()
    with ExitStack() as stack:
        scratch = stack.enter_context(TemporaryDirectory(prefix="gds-"))
        settings, folder = configuration.load(source, given, Path(scratch))
        logs.to_standard_error(settings.server.log)
        site = stack.enter_context(serving(settings, folder))
        # spyne collects garbage every second, which would look through all that has been imported.
        gc.freeze()
        # Unlike an Event, it is safe to use in a handler that interrupts its reader.
        signals: SimpleQueue[int] = SimpleQueue()
        for number in _STOPPING:
            signal.signal(number, lambda number, _: signals.put(number))
        address = site.container.public_url
        lines = [f"Console   {address}/", f"Registry  {address}{addresses.REGISTRY}"]
        lines += [f"Factory   {address}{addresses.factory(name)}" for name in settings.resources]
        lines.append(f"WS-DAIR   {address}{addresses.WS_DAIR}")
        print(*lines, sep="\n", flush=True)
        # A signal that lands on another thread does not wake this one.
        while not _is_signalled(signals, 0.2):
            pass
        seconds = site.settings.server.drain_seconds
        if any(instance.is_busy for instance in site.container.held_instances()):
            logging.warning("Running requests have %g s to finish. A second signal stops them at once.", seconds)
        drain(site.container, seconds, partial(_is_signalled, signals))
        # What remains is to cancel and clean up. One more signal cuts that short too.
        for number in _STOPPING:
            signal.signal(number, signal.SIG_DFL)


def _allow_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))


def _is_signalled(signals: SimpleQueue[int], seconds: float) -> bool:
    try:
        return bool(signals.get(timeout=seconds))
    except Empty:
        return False
