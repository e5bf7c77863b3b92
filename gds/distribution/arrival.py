"""A delivery's way from a sender's bytes, through a consumption's shaping, into its table."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from gds import plugins
from gds.cancellation import Cancellation
from gds.distribution.loading import Loading, Moved
from gds.distribution.parcel import Parcel
from gds.distribution.shaping import Shaping
from gds.errors import BadMessage
from gds.formats import compression
from gds.formats.base import Reading
from gds.jobs.means import Means
from gds.jobs.rules import Rules
from gds.rows import Rows, folded


@dataclass(frozen=True)
class Arrival:
    # Without its rows, which are the chunks.
    parcel: Parcel
    row_format: str
    chunks: Iterator[bytes]
    sender: str
    cancellation: Cancellation

    def load(self, rules: Rules, factory: str, means: Means) -> Moved:
        parcel, loading, shaping, key = self.parcel, Loading.of(rules), Shaping.of(rules), tuple(rules.exact("key"))
        with means.data_service(factory) as service:
            if not shaping.queries and not (parcel.has_changes and parcel.is_whole):
                # The load reads the file, because it knows the types of the table's columns.
                parcel = _keyed(parcel, key)
                return loading.load_file(parcel, self.chunks, self.row_format, service, self.sender, self.cancellation)
            given = replace(parcel, key=parcel.key or key, rows=lambda: self._rows(means))
            with shaping.applied(given, means, self.cancellation) as shaped:
                return loading.load(_keyed(shaped, key), service, self.sender, self.cancellation)

    @contextmanager
    def _rows(self, means: Means) -> Iterator[Rows]:
        """They can be read only once."""
        name, options = ("csv", {"delimiter": "\t"}) if self.row_format == "tsv" else (self.row_format, {})
        reading = Reading(means.spool, means.container.limits, self.cancellation, options)
        rows = plugins.load("formats", name).decode(compression.plain(self.chunks, reading), reading)
        try:
            yield rows
        finally:
            if isinstance(rows.batches, Generator):
                rows.batches.close()


def _keyed(parcel: Parcel, key: tuple[str, ...]) -> Parcel:
    if parcel.has_changes and key and parcel.key and {*map(folded, key)} != {*map(folded, parcel.key)}:
        raise BadMessage(
            f"The changes go by the key ({', '.join(parcel.key)}), and the consumption by ({', '.join(key)}).",
            hint="Alter the consumption's key.",
        )
    return replace(parcel, key=key or parcel.key)
