"""What we write, we read again: every awkward value, in every format, in chunks of any size."""

from dataclasses import replace

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gds
from gds.errors import BadInput, TransferFailed
from gds.rows import FLOATS, Column, Kind, Rows, schema_of
from gds.rows.formats.arrow import ARROW
from gds.rows.formats.base import WriteOptions
from gds.rows.formats.csv import CSV
from gds.rows.formats.jsonl import JSON_LINES
from gds.rows.formats.parquet import PARQUET
from gds.rows.formats.reading.batches import cells_to_array
from gds.rows.formats.webrowset import ROW_SET, WEB_ROW_SET
from tests.formats import awkward
from tests.formats.decoding import cells, decode, read, table, texts

FORMS = {
    "webrowset": (WEB_ROW_SET, WriteOptions()),
    "rowset": (ROW_SET, WriteOptions()),
    "csv": (CSV, WriteOptions()),
    "jsonl": (JSON_LINES, WriteOptions()),
    "arrow": (ARROW, WriteOptions()),
    "lossless": (ARROW, WriteOptions(lossless=True)),
    "parquet": (PARQUET, WriteOptions()),
}
each_form = pytest.mark.parametrize("form", FORMS)
CASES = [("pg", case) for case in awkward.POSTGRESQL] + [("lite", case) for case in awkward.SQLITE]
TEXTS = st.text(st.one_of(st.sampled_from('<>&]"\\,;|.\r\n\t x1\x1b\ufeff\u2028'), st.characters(codec="utf-8")))


def written(form, columns, *arrays):
    row_format, options = FORMS[form]
    batches = [pa.record_batch(list(arrays), schema=schema_of(columns))] if arrays else []
    return b"".join(row_format.encode(Rows(columns, iter(batches)), options))


def comparable(text, kind):
    return repr(float(text)) if text and kind in FLOATS else text, text and kind


@pytest.fixture(scope="module")
def sessions(start_module_site, postgres, make_sqlite):
    pg = postgres.url(postgres.create_database("create type mood as enum ('glad')"))
    site = start_module_site(resources={"pg": {"url": pg}, "lite": {"url": f"sqlite:///{make_sqlite('vacuum')}"}})
    with gds.connect(site.factory_of("pg")) as pg, gds.connect(site.factory_of("lite")) as lite:
        yield {"pg": pg, "lite": lite}


@pytest.mark.parametrize(("database", "case"), CASES, ids=[f"{db}:{case.sql}" for db, case in CASES])
def test_an_awkward_value_comes_back_from_every_format(sessions, database, case):
    rows = sessions[database].query(f"select {case.sql} as v").as_text()
    (batch,) = rows.batches
    ((original,),) = cells(replace(rows, batches=[batch]))
    for form, (row_format, _) in FORMS.items():
        is_typed = form in ("arrow", "parquet")
        if is_typed and case.arrow is awkward.DOES_NOT_FIT:
            continue
        ((found,),) = cells(decode(row_format, written(form, rows.columns, batch[0]), rows.columns, chunk=7))
        if (is_typed and isinstance(case.arrow, str)) or (form, original[1]) == ("csv", Kind.UNDECODABLE):
            assert found == (original[0], Kind.TEXT), form
        elif (form, case.type_name) == ("jsonl", "integer[]"):
            # Only a load into an array column makes an array of it.
            assert found == (case.json, Kind.TEXT)
        else:
            assert comparable(*found) == comparable(*original), form


@each_form
@given(data=st.data(), width=st.integers(1, 3), chunk=st.integers(1, 2000))
def test_any_text_comes_back(form, data, width, chunk):
    rows = data.draw(st.lists(st.tuples(*[st.none() | TEXTS] * width), min_size=1, max_size=5))
    columns = table(**{f"c{index}": "text" for index in range(width)})
    encoded = written(form, columns, *(pa.array(it, pa.string()) for it in zip(*rows, strict=True)))
    assert read(FORMS[form][0], encoded, columns, chunk=chunk, emptyRows="keep") == rows


@pytest.mark.parametrize("form", ["webrowset", "rowset", "jsonl", "lossless"])
@pytest.mark.parametrize("kind", [Kind.BIGINT, Kind.DOUBLE, Kind.TEXT, Kind.BINARY])
def test_values_keep_kinds_of_their_own(form, kind):
    mixed = [("7", "bigint"), ("2.5", "double"), ("7", "text"), ("\\x00", "binary"), ("\\xff", "undecodable")]
    values = cells_to_array([(text, None if own == kind else own) for text, own in mixed])
    encoded = written(form, [Column("v", kind, "ANY", loose=True)], values)
    assert [row[0] for row in cells(decode(FORMS[form][0], encoded, table(v=None)))] == mixed


def test_no_rows_of_json_lines_are_no_bytes_and_so_no_file():
    columns = table(id="integer")
    assert written("jsonl", columns) == b""
    with pytest.raises(BadInput, match="empty"):
        decode(JSON_LINES, b"", columns)


@pytest.mark.parametrize("form", [it for it in FORMS if it != "jsonl"])
def test_no_rows_are_no_rows(form):
    columns = table(id="integer", name="text")
    rows = decode(FORMS[form][0], written(form, columns), columns)
    assert ([(it.name, it.kind) for it in rows.columns], texts(rows)) == ([("id", "integer"), ("name", "text")], [])


@each_form
def test_many_batches_come_back_in_order(form):
    columns, count = table(id="bigint", note="text"), 30_000
    rows = [(str(n), f'line\n"{n}" ' * 5 if n % 7 else None) for n in range(count)]
    found = decode(FORMS[form][0], written(form, columns, *map(pa.array, zip(*rows, strict=True))), columns)
    batches = list(found.batches)
    assert texts(replace(found, batches=batches)) == rows
    assert max(batch.nbytes for batch in batches) < 3 << 20
    assert found.place(count - 1).startswith(f"Row {count}")


@pytest.mark.parametrize("form", ["webrowset", "rowset", "arrow", "lossless", "parquet"])
def test_a_stream_that_is_cut_anywhere_is_refused(form):
    whole = written(form, table(id="integer"), pa.array(["1", "2"])).removesuffix(b"\n")
    for size in [*range(0, len(whole), 13), *range(len(whole) - 40, len(whole))]:
        with pytest.raises(BadInput):
            read(FORMS[form][0], whole[:size])


@each_form
def test_a_sender_that_fails_after_its_last_byte_fails_the_rows(form):
    def chunks():
        yield written(form, table(id="integer"), pa.array(["1"]))
        raise TransferFailed("gone")

    with pytest.raises(TransferFailed):
        read(FORMS[form][0], chunks(), table(id="integer"))


@each_form
def test_only_unmistakable_starts_are_recognised(form):
    head = written(form, table(PAR1="text", ARROW1="text"), pa.array(["<RowSet>"]), pa.array(["x"]))[:1024]
    found = {it.decode for it, _ in FORMS.values() if it.recognises(head)}
    assert found == (set() if form in ("csv", "jsonl") else {FORMS[form][0].decode})
