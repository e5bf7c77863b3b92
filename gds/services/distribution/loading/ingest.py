"""Takes a sender's bytes through a consumption's transform into its table."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from gds.container.calls.data_service import DataService
from gds.container.jobs.context import JobContext
from gds.container.jobs.rules import JobRules
from gds.core.cancellation import Cancellation
from gds.errors import BadMessage, NotFound
from gds.rows import folded
from gds.services.distribution.delivery import Delivery
from gds.services.distribution.loading.payload import PayloadFormat
from gds.services.distribution.loading.table_load import TableLoad, TransferCounts
from gds.services.distribution.source_query import find_table
from gds.services.distribution.transform.rules import Transform

_TEXT_TYPE = re.compile("char|text|clob|enum", re.IGNORECASE)


@dataclass(frozen=True)
class Ingest:
    """One delivery as it arrives from a sender."""

    # Without its rows, which are the chunks.
    delivery: Delivery
    payload: PayloadFormat
    chunks: Iterator[bytes]
    sender: str
    cancellation: Cancellation

    def load(self, rules: JobRules, factory: str, context: JobContext) -> TransferCounts:
        delivery, key = self.delivery, tuple(rules.texts("key"))
        target, transform = TableLoad.of(rules), Transform.of(rules)
        with context.data_service(factory) as service:
            if not transform.queries and not (delivery.has_changes and delivery.is_whole):
                # The load reads the file, because it knows the types of the table's columns.
                delivery = _with_key(delivery, key)
                return target.load_file(delivery, self.chunks, self.payload, service, self.sender, self.cancellation)
            texts = self._text_columns(target.table, transform, service, context)
            rows = partial(self.payload.rows, self.chunks, context, self.cancellation, texts)
            given = replace(delivery, key=delivery.key or key, rows=rows)
            with transform.apply(given, context, self.cancellation) as transformed:
                return target.load(_with_key(transformed, key), service, self.sender, self.cancellation)

    def _text_columns(self, table: str, transform: Transform, service: DataService, context: JobContext) -> set[str]:
        """The file's columns that reach a text column of the table unchanged. No type may be inferred for those."""
        try:
            columns = find_table(service, table, self.cancellation).columns if self.payload.infers_kinds else ()
        except NotFound:
            return set()
        texts = {folded(column.name) for column in columns if _TEXT_TYPE.search(column.sql_type)}
        sources = transform.sources(context, self.cancellation) if texts else {}
        return {source for name in texts if (source := sources.get(name, name))}


def _with_key(delivery: Delivery, key: tuple[str, ...]) -> Delivery:
    if delivery.has_changes and key and delivery.key and {*map(folded, key)} != {*map(folded, delivery.key)}:
        raise BadMessage(
            f"The changes go by the key ({', '.join(delivery.key)}), and the consumption by ({', '.join(key)}).",
            hint="Alter the consumption's key.",
        )
    return replace(delivery, key=key or delivery.key)
