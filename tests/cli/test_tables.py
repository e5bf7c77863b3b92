"""Tables are drawn column by column. Here each is compared with one that is drawn cell by cell."""

import random

import pytest
from rich.cells import cell_len

from gds.cli.tables import result_table, table
from gds.cli.terminal import printable
from gds.soap import raw_results

PIECES = [*"ab \\]^-'", "NULL", *"é東😀\u0301\u200b\xad\xa0\u3000", "👩\u200d🔬", "❤\ufe0f", "\u200d", "x" * 90]
PIECES += [*"\0\n\r\t\x1b\x7f\x9b\u2028\u202e\u2066\ud83d\ude00"]


def cell_by_cell(headings, rows, right_aligned):
    lines = [list(map(printable, row)) for row in [headings, *rows]]
    widths = [min(max(map(cell_len, column)), 80) for column in zip(*lines[:1000], strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        blanks = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        pairs = enumerate(zip(line, blanks, strict=True))
        yield "  ".join(pad + cell if index in right_aligned else cell + pad for index, (cell, pad) in pairs).rstrip()


def texts(chance, count, pieces):
    some = chance.sample(pieces, chance.randint(1, 6))
    return ["".join(chance.choices(some, k=chance.randint(count % 2, 3 + row // 990))) for row in range(count)]


@pytest.mark.parametrize("count", [0, 1, 2, 7, 20, 998, 999, 1000, 2100])
def test_a_table_equals_one_drawn_cell_by_cell(count):
    for seed in range(100 if count < 100 else 3):
        chance = random.Random(seed)
        headings, *rows = zip(*(texts(chance, count + 1, PIECES) for _ in range(4)), strict=True)
        assert list(table(headings, rows, {1, 3})) == list(cell_by_cell(headings, rows, {1, 3}))


@pytest.mark.parametrize("header", [raw_results.HEADER, b""], ids=["raw", "soap"])
@pytest.mark.parametrize("count", [1, 6, 31, 1101])
def test_a_result_shows_each_value_for_what_it_is(session, monkeypatch, header, count):
    def shown(text):
        return "NULL" if text is None else f"'{text}'" if text in ("", "NULL") or text != text.strip(" ") else text

    monkeypatch.setattr(raw_results, "HEADER", header)
    for seed in range(10 if count < 100 else 1):
        chance = random.Random(seed)
        values = [text or chance.choice([None, ""]) for text in texts(chance, count, PIECES[:-2])]
        sql = f"select column1 as n, column2 as v from (values {', '.join(f'({n}, ?)' for n in range(count))})"
        rows = [(str(n), shown(text)) for n, text in enumerate(values)]
        *lines, last = "\n".join(result_table(session.query(sql, values))).split("\n")
        assert (lines, last.split()[0]) == (list(cell_by_cell(["n", "v"], rows, {0})), f"({count}")
