"""Results that a service keeps: starting a query that outlives its client, and coming back for its rows."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gds import markup
from gds.builder import suffixes
from gds.builder.document import Document
from gds.builder.values import ROW_OUTPUTS, AsText, Parameter, as_text_option, element_of
from gds.client.download import Backoff, DownloadSource
from gds.client.http import Ca, Credentials
from gds.client.link import HttpLink, service_address
from gds.errors import BadMessage, GdsError, IncompleteResult, ServiceUnreachable, TargetInvalid
from gds.soap import faults
from gds.soap.downloads import Download
from gds.soap.proxies import ServiceProxy

if TYPE_CHECKING:
    from gds.client.result import Result

# A database refuses bad SQL well within this time.
_SECONDS_FOR_A_REFUSAL = 1
_MAX_SECONDS = 30 * 365 * 86400


@dataclass(frozen=True)
class Progress:
    """The rows that the request has made so far, and the bytes of the file that have arrived."""

    rows: int
    is_complete: bool
    bytes: int = 0


Watcher = Callable[[Progress], None]


def detach(
    factory: str,
    sql: str,
    params: Sequence[Parameter] = (),
    *,
    keep: float | timedelta | None = None,
    token: str | None = None,
    ca: Ca = None,
) -> "KeptResult":
    """Start a query that runs on without us. Its result is kept for `keep` seconds from when it ends."""
    rows = (document := Document()).sql_query_statement(sql, params, format="arrow")
    document.deliver_to_resource(rows, keep_seconds=None if keep is None else _seconds(keep))
    with Credentials(token, ca).http() as http:
        service = ServiceProxy(HttpLink(http), service_address(factory))
        created = service.create(markup.parse(bytes(document)), trusts_handle=True)
    kept = KeptResult(created.handle, token=token, ca=ca)
    deadline = time.monotonic() + _SECONDS_FOR_A_REFUSAL
    try:
        while not (now := kept.progress()).is_complete and not now.rows and time.monotonic() < deadline:
            time.sleep(0.02)
    except ServiceUnreachable:
        # The query may be running, so its handle is worth more to the caller than this error.
        pass
    except BaseException:
        with suppress(GdsError):
            kept.destroy()
        raise
    return kept


def fetch(
    handle: str, path: str | os.PathLike[str], *, token: str | None = None, ca: Ca = None, **options: Any
) -> None:
    """Wait for a kept result and save it. See `KeptResult.fetch`."""
    KeptResult(handle, token=token, ca=ca).fetch(path, **options)


class KeptResult:
    """A result that a service keeps. Nothing renews it. For SQL, use `gds.connect(kept.handle)`."""

    def __init__(self, handle: str, *, retry_seconds: float = 120, token: str | None = None, ca: Ca = None) -> None:
        self.handle = service_address(handle).rstrip("/")
        self._retry_seconds = retry_seconds
        self._link = HttpLink(Credentials(token, ca).http())
        self._proxy = ServiceProxy(self._link, self.handle)

    def progress(self) -> Progress:
        """How far the request is. If it has failed, this raises its error."""
        progress, error = self._poll()
        if error:
            raise error
        return progress

    def wait(self, watcher: Watcher | None = None) -> int:
        """The count of rows, once the request has committed."""
        retries, pause = Backoff(self._retry_seconds), 0.01
        # An address at which nothing has ever answered is not worth waiting for.
        progress, failure = self._poll()
        while not failure:
            if watcher:
                watcher(progress)
            if progress.is_complete:
                return progress.rows
            time.sleep(pause := min(pause * 1.5, 1))
            try:
                progress, failure = self._poll()
                retries.note_progress()
            except GdsError as error:
                retries.pause_after(error)
        raise failure

    def page(self, offset: int, count: int, *, as_text: AsText = False) -> "Result":
        """At most `count` rows, after the first `offset`."""
        from gds.client.result import Result

        self.wait()
        reply = self._link.call_typed("KeptResult", self.handle, "getRows", offset=offset, count=count, lossless=True)
        chunks = [block._value_1 for block in reply.block]
        if reply.end is None or reply.end.bytes != sum(map(len, chunks)):
            raise IncompleteResult("The page broke off.")
        return Result(iter(chunks), as_text_option(as_text))

    def read(self, *, as_text: AsText = False, watcher: Watcher | None = None) -> "Result":
        """All the rows, as they arrive."""
        from gds.client.result import Result

        return Result(self.source("arrow", lossless=True, watcher=watcher).chunks(), as_text_option(as_text))

    def export(
        self, *, format: str = "csv", as_text: AsText = False, watcher: Watcher | None = None
    ) -> Iterator[bytes]:
        """The bytes of a file. They end without an error only if the file is whole."""
        return self.source(format, as_text=as_text, watcher=watcher).chunks()

    def fetch(
        self,
        path: str | os.PathLike[str],
        *,
        format: str | None = None,
        as_text: AsText = False,
        watcher: Watcher | None = None,
    ) -> None:
        """Save the whole result, or leave `path` as it was. A second call goes on from where the first stopped."""
        if not (format := format or suffixes.WRITTEN.get(Path(path).suffix.lower())):
            raise BadMessage(f"Give a format, or end the file's name in {', '.join(suffixes.WRITTEN)}.")
        self.source(format, as_text=as_text, watcher=watcher).save(Path(path))

    def keep(self, seconds: float | timedelta) -> datetime:
        """Have it end that long from now, or as near to that as the site allows. Returns when it will."""
        self._poll()
        return datetime.fromtimestamp(self._proxy.renew(self._proxy.now() + _seconds(seconds))[1], UTC)

    def destroy(self) -> None:
        """Remove it now, and stop its request if that is still running."""
        self._poll()
        self._proxy.destroy()

    def source(
        self, format: str, *, as_text: AsText = False, lossless: bool = False, watcher: Watcher | None = None
    ) -> DownloadSource:
        """Wait for the result, and say how to download it."""
        download = Download(element_of(format, ROW_OUTPUTS), as_text_option(as_text))
        rows = self.wait(watcher)
        return DownloadSource(
            self._link.http,
            self.handle,
            download,
            lossless,
            self._retry_seconds,
            lambda size: watcher(Progress(rows, True, size)) if watcher else None,
        )

    def _poll(self) -> tuple[Progress, GdsError | None]:
        try:
            status, rows, *fault = self._proxy.service_data("requestStatus", "rowsSoFar", "lastFault")
        except TargetInvalid:
            raise BadMessage(
                f"{self.handle} is not a kept result.",
                hint="`gds query FACTORY SQL --detach` prints the handle of one.",
            ) from None
        progress = Progress(int(rows.text or 0), status.text == "COMPLETED")
        return progress, faults.from_xml(fault[0][0]) if fault else None


def _seconds(duration: float | timedelta) -> float:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not 0 < seconds <= _MAX_SECONDS:
        raise BadMessage("The time to keep a result must be more than 0 s, and at most 30 years.")
    return seconds
