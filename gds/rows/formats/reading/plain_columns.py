"""The fast path of inference. A column of plain numbers, dates or booleans is judged by its shapes, not its values."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import BATCH_VALUES, Kind
from gds.rows.batches import concat_group
from gds.rows.formats.reading.batches import Block
from gds.rows.formats.reading.normalization import PLAIN_NUMBER
from gds.rows.formats.reading.null_words import MARKERS
from gds.rows.formats.reading.patterns import doubtful_shapes, is_short, shapes
from gds.rows.formats.to_arrow import temporal
from gds.rows.formats.vectorized import strings

_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d:\d\d(\.\d{1,6})?"
_TEMPORAL = {
    Kind.DATE: _DAY,
    Kind.TIME: _CLOCK,
    Kind.TIMESTAMP: f"{_DAY}[T ]{_CLOCK}",
    Kind.INSTANT: rf"{_DAY}[T ]{_CLOCK}(Z|[-+]\d\d(:\d\d)?)",
}
_PLAIN = "|".join([PLAIN_NUMBER, *_TEMPORAL.values(), "(?i:true|false)|t|f", *map(re.escape, MARKERS), ""])


class PlainColumns:
    """A collector of each column's shapes. It gives up a column at the first value that its shape cannot stand for."""

    def __init__(self, indexes: Iterable[int]) -> None:
        self._shapes: dict[int, set[str]] = {index: set() for index in indexes}

    def observe(self, block: Block) -> Block:
        if self._shapes and len(block[0]):
            for index in self._others(block, list(self._shapes)):
                del self._shapes[index]
            if sum(map(len, self._shapes.values())) > BATCH_VALUES:
                self._shapes.clear()
        return block

    def samples(self) -> dict[int, pa.Array]:
        """For each plain column, its shapes. Its dates and times are all in the calendar."""
        return {index: strings(found) for index, found in self._shapes.items()}

    def _others(self, block: Block, indexes: list[int]) -> set[int]:
        """Adds the shapes of these columns, and returns those that are not plain."""
        if not is_short(values := concat_group(block, indexes)):
            others = {index for index in indexes if not is_short(block[index])}
            rest = [index for index in indexes if index not in others]
            return others | self._others(block, rest) if rest else others
        encoded, columns = shapes(values).dictionary_encode(), np.repeat(indexes, len(block[0]))
        found, each = encoded.dictionary, encoded.indices
        texts, others = found.to_pylist(), set()
        is_other = doubtful_shapes(found, _PLAIN)
        for kind, pattern in _TEMPORAL.items():
            if (is_it := pc.invert(doubtful_shapes(found, pattern))).true_count:
                try:
                    temporal(values.filter(is_it.take(each)), kind)
                except pa.ArrowInvalid:
                    is_other = pc.or_(is_other, is_it)
        are_others = is_other.to_pylist()
        for pair in pc.add(pa.array(columns * len(found)), each).unique().drop_null().to_pylist():
            index, shape = divmod(pair, len(texts))
            self._shapes[index].add(texts[shape])
            if are_others[shape]:
                others.add(index)
        return others
