"""Small HTML tables, as which results and schemas show in a notebook."""

from collections.abc import Iterable, Sequence

from gds import markup

MOST_COLUMNS = 50
_MOST_CHARACTERS = 200
# Without these, a notebook would typeset what is between two dollar signs.
_CLASSES = "tex2jax_ignore mathjax_ignore"


def html_table(headings: Sequence[str], rows: Iterable[Sequence[str | None]], *notes: str) -> str:
    """None is NULL. The notes go below the table, with one for whatever this leaves out."""
    lines = [_row("th", headings), *(_row("td", row) for row in rows)]
    if len(headings) > MOST_COLUMNS:
        notes = (*notes, f"Only the first {MOST_COLUMNS} of {len(headings)} columns are shown.")
    table = f"<table><thead>{lines[0]}</thead><tbody>{''.join(lines[1:])}</tbody></table>"
    return f'<div class="{_CLASSES}">{table}<p>{" ".join(map(_text, filter(None, notes)))}</p></div>'


def _row(tag: str, cells: Sequence[str | None]) -> str:
    style = 'style="text-align: left; white-space: pre-wrap"'
    return f"<tr>{''.join(f'<{tag} {style}>{_text(cell)}</{tag}>' for cell in cells[:MOST_COLUMNS])}</tr>"


def _text(text: str | None) -> str:
    if text is None:
        return "<i>NULL</i>"
    more = f"<i>… ({len(text):,} characters)</i>" if len(text) > _MOST_CHARACTERS else ""
    return markup.escape(markup.visible(text[:_MOST_CHARACTERS])) + more
