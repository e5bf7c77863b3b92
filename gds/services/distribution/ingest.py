"""A delivery's way from a sender's bytes, through a consumption's shaping, into its table."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gds.container.calls.data_service import DataService
from gds.container.jobs.context import JobContext
from gds.container.jobs.rules import JobRules
from gds.core.cancellation import Cancellation
from gds.errors import BadMessage, NotFound
from gds.rows import folded
from gds.services.distribution.delivery import Delivery
from gds.services.distribution.payload import PayloadFormat
from gds.services.distribution.source import table_at
from gds.services.distribution.table_load import TableLoad, TransferCounts
from gds.services.distribution.transform import Transform

_TEXT_TYPE = re.compile("char|text|clob|enum", re.IGNORECASE)


@dataclass(frozen=True)
class Ingest:
    # Without its rows, which are the chunks.
    parcel: Delivery
    form: PayloadFormat
    chunks: Iterator[bytes]
    sender: str
    cancellation: Cancellation

    def load(self, rules: JobRules, factory: str, context: JobContext) -> TransferCounts:
        parcel, loading, shaping, key = self.parcel, TableLoad.of(rules), Transform.of(rules), tuple(rules.texts("key"))
        with context.data_service(factory) as service:
            if not shaping.queries and not (parcel.has_changes and parcel.is_whole):
                # The load reads the file, because it knows the types of the table's columns.
                parcel = _keyed(parcel, key)
                return loading.load_file(parcel, self.chunks, self.form, service, self.sender, self.cancellation)
            texts = self._texts(loading.table, shaping, service, context)
            given = replace(
                parcel,
                key=parcel.key or key,
                rows=lambda: self.form.rows(self.chunks, context, self.cancellation, texts),
            )
            with shaping.applied(given, context, self.cancellation) as shaped:
                return loading.load(_keyed(shaped, key), service, self.sender, self.cancellation)

    def _texts(self, table: str, shaping: Transform, service: DataService, context: JobContext) -> set[str]:
        """The file's columns that reach a text column of the table as they are. No type must respell those."""
        try:
            columns = table_at(service, table, self.cancellation).columns if self.form.infers_kinds else ()
        except NotFound:
            return set()
        texts = {folded(it.name) for it in columns if _TEXT_TYPE.search(it.sql_type)}
        sources = shaping.sources(context, self.cancellation) if texts else {}
        return {source for it in texts if (source := sources.get(it, it))}


def _keyed(parcel: Delivery, key: tuple[str, ...]) -> Delivery:
    if parcel.has_changes and key and parcel.key and {*map(folded, key)} != {*map(folded, parcel.key)}:
        raise BadMessage(
            f"The changes go by the key ({', '.join(parcel.key)}), and the consumption by ({', '.join(key)}).",
            hint="Alter the consumption's key.",
        )
    return replace(parcel, key=key or parcel.key)
