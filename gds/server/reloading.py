"""Watches a running site's files, and puts their changes in force: its settings, and its certificate."""

import logging
import ssl
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gds.container.site import Site
from gds.core.settings import Server, Settings
from gds.core.timer import Periodic
from gds.errors import BadSetting, to_public_error
from gds.server import configuration

# None for a file that cannot be read.
Contents = dict[Path, bytes | None]

_SECONDS_BETWEEN_READINGS = 0.5
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 1, 60

log = logging.getLogger(__name__)


@contextmanager
def following_files(site: Site, tls: ssl.SSLContext | None) -> Iterator[None]:
    """`tls` is the listener's context. Each watcher has a thread, as a database may take long to refuse a login."""
    watchers = [_settings_watcher(site), *([_certificate_watcher(site, tls)] if tls else [])]
    with ExitStack() as stack:
        for watcher in watchers:
            stack.enter_context(Periodic(site.container.timer, _SECONDS_BETWEEN_READINGS, watcher.poll, "reload"))
        yield


def tls_context(server: Server) -> ssl.SSLContext | None:
    if not server.tls_cert:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(server.tls_cert, server.tls_key, password="")
    except OSError as error:
        raise BadSetting(
            f"server.tls_cert: cannot use {server.tls_cert}: {error.strerror}.",
            hint="Give a PEM certificate, and its own PEM key, without a passphrase, in tls_key.",
        ) from None
    return context


class _FileWatcher:
    """Applies the contents of some files whenever they have changed.

    A failure is logged once and tried again, since its cause may lie elsewhere, as in a database that is down.
    """

    def __init__(
        self, paths: Callable[[], Iterable[Path | None]], apply: Callable[[Contents], None], failure: str
    ) -> None:
        """`failure` is the line for the log, with %s for the cause."""
        self._paths, self._apply, self._failure = paths, apply, failure
        self._seen = self._read()
        self.tried = dict(self._seen)
        # What the last try failed with, and when the next is due, by the monotonic clock.
        self._error: str | None = None
        self._retry_at = self._pause = 0.0

    def poll(self) -> None:
        # A file that is being saved may be half written, so it must read the same twice.
        before, self._seen = self._seen, self._read()
        if self._seen != before:
            return
        if self._seen != self.tried:
            self._error, self._pause = None, _FIRST_RETRY_SECONDS
        elif not self._error or time.monotonic() < self._retry_at:
            return
        self.tried = self._seen
        try:
            self._apply(self._seen)
        except Exception as cause:
            if (error := str(to_public_error(cause))) != self._error:
                log.error(self._failure, error)
            self._error, self._retry_at = error, time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_RETRY_SECONDS)
        else:
            self._error = None

    def _read(self) -> Contents:
        return {path: _content_of(path) for path in self._paths() if path}


def _content_of(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def _settings_watcher(site: Site) -> _FileWatcher:
    first = site.settings

    def paths() -> Iterator[Path | None]:
        yield from (first.file, site.settings.server.grid_mapfile)
        for resource in site.settings.resources.values():
            yield from resource.requests

    def read_leniently(contents: Contents) -> Settings | None:
        """A variable or a file that is missing, perhaps until a restart, must hold up no withdrawal of a right."""
        with suppress(BadSetting):
            return configuration.reread(first, contents[first.file], is_lenient=True)[0] if first.file else None
        return None

    def apply(contents: Contents) -> None:
        if site.container.is_draining:
            return
        try:
            settings, waiting = configuration.reread(first, contents[first.file]) if first.file else (site.settings, [])
        except BadSetting:
            site.container.access.restrict(read_leniently(contents))
            raise
        site.reload(settings)
        log.warning("The changed settings are in force.")
        if waiting:
            log.warning("These changes need a restart: %s.", ", ".join(waiting))
        if closed := site.container.access.deleted_lists:
            log.warning(
                "These have lost their lists of users, and admit nobody until a restart: %s.", ", ".join(closed)
            )

    watcher = _FileWatcher(paths, apply, "The changed settings are not in force: %s")
    if first.file:
        # The file may have changed while the site was starting.
        watcher.tried[first.file] = first.content
    return watcher


def _certificate_watcher(site: Site, listening: ssl.SSLContext) -> _FileWatcher:
    current = listening

    def choose(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        """OpenSSL calls it in every handshake, whether or not the client names a server."""
        connection.context = current

    def apply(contents: Contents) -> None:
        nonlocal current
        server = site.settings.server
        current = tls_context(server) or current
        site.container.lease.announce_certificate(server)
        log.warning("New connections get the certificate that is now in %s.", server.tls_cert)

    listening.sni_callback = choose
    return _FileWatcher(
        lambda: (site.settings.server.tls_cert, site.settings.server.tls_key),
        apply,
        "The old certificate stays in use: %s",
    )
