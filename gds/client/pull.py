"""Fetches a subscription's deliveries. Each comes again until it is acknowledged."""

import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from gds import markup
from gds.builder.values import AsText, as_text_option
from gds.client import rules
from gds.client.download import DownloadSource
from gds.client.job import RETRY_SECONDS, Job, Watcher, check_is_live
from gds.soap.downloads import Download

if TYPE_CHECKING:
    from gds.client.result import Result


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """One delivery of a subscription. Its rows can be fetched any number of times until it is acknowledged."""

    id: str
    number: int
    name: str
    published: datetime
    # Whether its first column is gds_change, and whether it stands for all the rows.
    has_changes: bool
    is_whole: bool
    key: tuple[str, ...]
    inserts: int
    updates: int
    deletes: int
    pull: "Pull" = field(repr=False, compare=False)

    def read(self, *, as_text: AsText = False) -> "Result":
        """Its rows, as they arrive."""
        from gds.client.result import Result

        return Result(self._source(lossless=True).chunks(), as_text_option(as_text))

    def export(self) -> Iterator[bytes]:
        """The bytes of a file in the consumption's format. They end without an error only if the file is whole."""
        return self._source(lossless=False).chunks()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save that file whole, or leave `path` as it was."""
        self._source(lossless=False).save(Path(path))

    def acknowledge(self) -> None:
        """The site forgets it."""
        self.pull.oldest(after=self.number)

    def _source(self, lossless: bool) -> DownloadSource:
        return DownloadSource(
            self.pull.http, self.pull.id, Download(str(self.number)), lossless, RETRY_SECONDS, lambda _: None
        )


class Pull(Job):
    """A consumption of a subscription. Keep its id, and `gds.Pull(id)` goes on where you stopped."""

    def __iter__(self) -> Iterator[Delivery]:
        return self.deliveries()

    def deliveries(self, watcher: Watcher | None = None, *, idle_seconds: float = math.inf) -> Iterator[Delivery]:
        """Asking for the next one acknowledges the last, so one whose handling raises comes again.

        They end when the subscription is complete or none has come for `idle_seconds`, and raise if it is halted.
        """
        subscription = Job(self.id.rpartition("/")[0], self.http)
        pause, idle_since = 0.02, time.monotonic()
        while True:
            # First, so that all it published before this state is in the queue.
            state = self._retrying(subscription.state, watcher)
            if watcher:
                watcher(state)
            if delivery := self._retrying(self.oldest, watcher):
                yield delivery
                self._retrying(delivery.acknowledge, watcher)
                pause, idle_since = 0.02, time.monotonic()
                continue
            check_is_live(state)
            if state.status == "COMPLETED" or time.monotonic() - idle_since >= idle_seconds:
                return
            time.sleep(pause := min(pause * 1.2, 1))

    def oldest(self, *, after: int | None = None) -> Delivery | None:
        """The oldest delivery that waits, once those up to the number `after` are acknowledged."""
        reply = self._factory.call(rules.to_xml("getData", {"id": self.id, "after": after, "count": 0}))
        if (node := markup.child(reply, "delivery")) is None:
            return None
        text = {markup.local_name(child): child.text or "" for child in node}
        return Delivery(
            id=text["deliveryId"],
            number=int(text["number"]),
            name=text.get("name", ""),
            published=datetime.fromisoformat(text["published"]),
            has_changes=text.get("hasChanges") == "true",
            is_whole=text.get("isWhole") == "true",
            key=tuple(key.text or "" for key in markup.children(node, "key")),
            inserts=int(text.get("inserts", 0)),
            updates=int(text.get("updates", 0)),
            deletes=int(text.get("deletes", 0)),
            pull=self,
        )
