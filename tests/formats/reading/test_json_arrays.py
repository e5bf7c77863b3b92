"""JSON that is one array of objects, and objects that are too long to parse whole."""

import io
import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gds
from gds.errors import BadInput, LimitExceeded
from gds.rows.formats.csv import CSV
from gds.rows.formats.jsonl import JSON_LINES
from gds.rows.formats.reading import jsonl_values
from tests.formats.decoding import cells, decode, read, table
from tests.formats.workbooks import workbook

pytestmark = pytest.mark.slow

TEXT = st.text('a"\\[]{},: \n\x01é\U0001f438', max_size=30)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-999, 999) | st.just(1.5) | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
)
OBJECTS = st.fixed_dictionaries({"a": VALUES}, optional={"b": VALUES})


@given(st.lists(OBJECTS, min_size=1, max_size=4), st.sampled_from([None, 2]), st.integers(1, 50))
def test_an_array_gives_the_rows_that_its_objects_give_as_lines(objects, indent, chunk):
    lines = "\n".join(map(json.dumps, objects))
    array = json.dumps(objects, indent=indent)
    assert cells(decode(JSON_LINES, array, chunk=chunk)) == cells(decode(JSON_LINES, lines))


@pytest.mark.parametrize("chunk", [1, 1000])
def test_a_row_of_an_array_is_known_by_its_line(chunk):
    rows = decode(JSON_LINES, '\ufeff\r\n[\r\n {\r\n "a": 1},\r\n\r\n{"a":2}]\r\n', chunk=chunk)
    assert [rows.place(0), rows.place(1)] == ["Row 1 (line 3)", "Row 2 (line 6)"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[{"a":1},\n2]', "Line 2 .* an object"),
        ('[{"a":1},]', "an object"),
        ('[{"a":1}{"a":2}]', "',' or ']'"),
        ('[{"a":1}]\n[{"a":2}]', "Line 2 .* nothing after"),
        ('[{"a":1},\n{"a":\n[}]]', "Line 3 .* Expecting value"),
    ],
)
def test_a_wrong_array_is_refused(text, cause):
    with pytest.raises(BadInput, match=cause):
        read(JSON_LINES, text)


def test_an_array_that_is_cut_anywhere_is_refused():
    text = '[{"a":"}]\\""}, {"a":[{}]}]'
    for end in range(1, len(text)):
        with pytest.raises(BadInput, match="cut short"):
            read(JSON_LINES, text[:end])


def test_an_empty_array_is_no_rows_and_no_bytes_are_no_file():
    assert read(JSON_LINES, " [ ]\n", table(a="text")) == []
    for nothing in ("", "\ufeff \n"):
        with pytest.raises(BadInput, match="is empty"):
            read(JSON_LINES, nothing, table(a="text"))


def test_json_is_not_taken_for_csv():
    for text in ('[{"a": 1, "b": 2}]', '\ufeff[\n  {\n "a": 1, "b": 2}\n]', '{"a":1,"b":2}\n'):
        assert read(CSV, text) == [("1", "2")]
    for text in ("[1,2]", '[["a","b"],[1,2]]', '["a"]'):
        with pytest.raises(BadInput, match="must have an object"):
            read(CSV, text)
    for header in ("[id],[name]", "[1],[2]", "{a},{b}"):
        assert read(CSV, f"{header}\n1,2\n") == [("1", "2")]


def members(line, piece_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsonl_values, "PIECE_BYTES", piece_bytes)
        try:
            found = jsonl_values.members(line)
        except ValueError:
            return None
    return [(key, it.decode() if type(it) is bytearray else it) for key, it in found]


@given(OBJECTS, st.booleans(), st.sampled_from([None, 1]), st.integers(13, 60))
def test_an_object_in_pieces_is_the_same_as_whole(row, is_ascii, indent, piece_bytes):
    line = json.dumps(row, ensure_ascii=is_ascii, indent=indent).encode()
    assert members(line, piece_bytes) == members(line, len(line)) is not None


def test_a_damaged_object_in_pieces_is_judged_as_the_whole_is():
    line = b'{"a":[1, [2,{"b":[]}],{"c":"\\ud83d\\ude00","d":{"e":1,"f":null}}, "long enough for two pieces"],"g":1}'
    for at in range(len(line)):
        for other in (b"", b",", b"]", b"}", b'"', b" ", b"\\"):
            damaged = line[:at] + other + line[at + 1 :]
            assert members(damaged, 16) == members(damaged, 1000), damaged


def test_keys_of_any_length_are_refused():
    with pytest.raises(LimitExceeded, match="names of the columns"):
        read(JSON_LINES, "".join(f'{{"{number:0100000}":1}}\n' for number in range(11)))


@pytest.mark.parametrize(
    "content", [b"id,name\n1,a\n", b'[{"id":1,"name":"a"}]', workbook(["id", "name"], [1, "a"])], ids=range(3)
)
def test_the_one_file_of_a_zip_is_loaded(start_site, make_sqlite, content):
    url = f"sqlite:///{make_sqlite('create table t (id integer, name text)')}"
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in {"d/": b"", "d/t": content, "d/.DS_Store": b"x", "__MACOSX/d/._t": b"x"}.items():
            archive.writestr(name, data)
    with gds.connect(start_site(resources={"d": {"url": url, "write_url": url}}).factory) as session:
        assert session.load("t", io.BytesIO(file.getvalue()), format="xlsx" if b"PK" in content else "csv") == 1
        assert b"".join(session.export("select * from t")) == b"id,name\n1,a\n"
