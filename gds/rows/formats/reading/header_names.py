"""Names the columns of a CSV file or a sheet, whose headings may be blank or repeated."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gds.rows import column_names, text_and_strays, utf8
from gds.rows.formats.base import ReadContext
from gds.rows.formats.reading.batches import Items, SpilledBlocks
from gds.rows.formats.reading.column_types import RawTable, with_kinds


def names_by_position(headings: Sequence[str | None], context: ReadContext) -> dict[int, str]:
    """The columns to read. For a new table, one with no heading has an empty name until its values are known."""
    if context.expected is None:
        # Nobody sees the blanks around a heading, so they do not go into a new table.
        return {position: (heading or "").strip() for position, heading in enumerate(headings)}
    given = [heading or "" for heading in headings]
    names = column_names.for_table(given, context.expected)
    context.notes.extend(column_names.renaming_notes(given, names))
    return {position: name for position, name in enumerate(names) if name.strip()}


def with_names(table: RawTable, names: Mapping[int, str], context: ReadContext, *, may_widen: bool = False) -> Items:
    """As `with_kinds`. The blocks have a column for each of `names`, which grows with them if it `may_widen`."""
    if context.expected is not None:
        yield from with_kinds(table, context)
    elif all(names.values()) and not may_widen:
        yield from with_kinds(replace(table, names=_usable(names, list(names), context)), context)
    else:
        with context.spool.file() as file:
            spilled, filled = SpilledBlocks(file, context.cancellation), set()
            for block in table.blocks:
                spilled.add([block])
                for (position, name), values in zip(names.items(), block, strict=False):
                    if not name and utf8(text_and_strays(values)[0]).strip():
                        filled.add(position)
            positions = sorted(position for position, name in names.items() if name or position in filled)
            context.blank_columns.extend(names.keys() - positions)
            indexes = {position: index for index, position in enumerate(names)}
            selected = [indexes[position] for position in positions]
            spilled.width, spilled.selected = len(names), selected
            named = replace(
                table,
                names=_usable(names, positions, context),
                blocks=spilled,
                allows_null_words=lambda index: table.allows_null_words(selected[index]),
            )
            yield from with_kinds(named, context)


def _usable(names: Mapping[int, str], positions: Sequence[int], context: ReadContext) -> list[str]:
    headings = [names.get(position, "") for position in range(max(positions, default=0) + 1)]
    usable, kept = column_names.unique_names(headings), set(positions)
    chosen = [name if position in kept else "" for position, name in enumerate(usable)]
    context.notes.extend(column_names.renaming_notes(headings, chosen))
    return [chosen[position] for position in positions]
