"""Reads the file of rows that publishData or deliverData brings."""

import hashlib
import json
from collections.abc import Collection, Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial

from gds import markup
from gds.builder.values import ROW_INPUTS, ROW_OUTPUTS
from gds.container.jobs.context import JobContext
from gds.core import plugins
from gds.core.cancellation import Cancellation
from gds.core.limits.decoders import DecoderSlots
from gds.errors import BadMessage, nearest
from gds.markup import Element
from gds.rows import Rows
from gds.rows.formats import compression
from gds.rows.formats.base import Format, ReadContext, detect_format
from gds.rows.formats.reading.inputs import decode_input
from gds.rows.formats.reading.options import NAMES


@dataclass(frozen=True)
class PayloadFormat:
    """The format of such a file, with its reading options."""

    # One of ROW_INPUTS.
    format: str
    # As the attributes of a row input.
    options: Mapping[str, str]

    @classmethod
    def of(cls, name: str, request: Element | None = None) -> "PayloadFormat":
        if (name := "webrowset" if name.lower() in ("", "xml") else name.lower()) not in ROW_INPUTS:
            raise BadMessage(f"There is no format '{name[:60]}'.", hint=nearest(name, ROW_INPUTS))
        parts = () if request is None else markup.children(request, "reading")
        options = {markup.local_name(option): option.text or "" for part in parts for option in part}
        for unknown in options.keys() - NAMES:
            raise BadMessage(f"There is no option '{unknown[:60]}'.", hint=nearest(unknown, NAMES))
        return cls(name, options)

    @property
    def infers_kinds(self) -> bool:
        return self.format in ("csv", "tsv", "jsonl", "xlsx")

    @property
    def asks_for_kinds(self) -> bool:
        """Whether its sender has said that its text stands for dates or numbers."""
        says_how = any(name in self.options for name in ("dateOrder", "decimalMark", "timeZone"))
        return says_how or self.options.get("asText", "").strip() == "false"

    def digest_with(self, *facts: object) -> str:
        """A digest by which a retry is recognised. The facts include a checksum of the file."""
        return short_digest(json.dumps([self.format, self.options, *facts], sort_keys=True))

    @contextmanager
    def rows(
        self,
        chunks: Iterator[bytes],
        context: JobContext,
        cancellation: Cancellation,
        texts: Collection[str] = (),
        *,
        keeps_spellings: bool = False,
    ) -> Iterator[Rows]:
        """Decode the rows as a load would. `texts` and `keeps_spellings` are as in `ReadContext`."""
        name, implied = ("csv", {"delimiter": "\t"}) if self.format == "tsv" else (self.format, {})
        options, limits = {**implied, **self.options}, context.container.limits
        formats: dict[str, Format] = {known: plugins.load("formats", known) for known in (name, *ROW_OUTPUTS)}
        slots = DecoderSlots(context.container.quotas, context.caller.name, cancellation)
        with ExitStack() as held:
            reserve = cache(partial(held.enter_context, slots.memory()))
            reading = ReadContext(
                context.spool,
                limits,
                cancellation,
                options,
                texts=texts,
                keeps_spellings=keeps_spellings,
                reserve_memory=reserve,
                process_place=slots.process,
            )
            found, chunks = detect_format(compression.decompress_if_needed(chunks, reading), formats.values())
            rows = decode_input(found or formats[name], chunks, reading)
            if isinstance(rows.batches, Generator):
                held.callback(rows.batches.close)
            yield rows


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
