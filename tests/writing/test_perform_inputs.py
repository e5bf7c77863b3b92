"""A document with input streams, through `gds perform` and its Python twin."""

import io
import subprocess

import pytest

import gds
from tests.servers.process import GDS

TABLES = "create table a (id integer); create table b (id integer)"


def loads(*tables):
    document = gds.Document()
    for table in tables:
        document.sql_bulk_load_row_set(document.input_stream(f"for_{table}"), table, format="csv")
    return document


@pytest.fixture
def database(publish):
    return publish("sqlite", TABLES)


@pytest.fixture
def perform(database, tmp_path):
    def run(document, *arguments, **options):
        (tmp_path / "document.xml").write_text(str(document))
        command = [*GDS, "perform", database.site.factory, *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=60, **options)

    return run


def test_one_input_stream_is_standard_input(database, perform):
    done = perform(loads("a"), "document.xml", input="id\n1\n2\n")
    assert 'updateCount="2"' in done.stdout, done.stderr
    assert database.rows("select * from a") == [(1,), (2,)]


def test_several_input_streams_are_named(database, perform, tmp_path):
    (tmp_path / "b.csv").write_text("id\n2\n")
    refused = perform(loads("a", "b"), "document.xml", "--input", "for_b=b.csv", input="id\n1\n")
    assert (refused.returncode != 0, "for_a" in refused.stderr) == (True, True)
    done = perform(loads("a", "b"), "document.xml", "--input", "for_b=b.csv", "--input", "for_a=-", input="id\n1\n")
    assert done.returncode == 0, done.stderr
    assert database.rows("select * from a, b") == [(1, 2)]


def test_standard_input_cannot_be_both_the_document_and_its_stream(perform):
    refused = perform("", "-", input=str(loads("a")))
    assert (refused.returncode != 0, "--input" in refused.stderr) == (True, True)


def test_python_gives_the_inputs_by_name(database):
    with pytest.raises(gds.errors.BadDocument, match="for_b"):
        database.session.perform(loads("a", "b"), {"for_a": b"id\n1\n"})
    database.session.perform(loads("a", "b"), {"for_b": io.BytesIO(b"id\n2\n"), "for_a": b"id\n1\n"})
    assert database.rows("select * from a, b") == [(1, 2)]
