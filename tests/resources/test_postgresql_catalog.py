import json

import pytest

from gds.rows import Column, Kind

SCRIPT = """
    create type rating as enum ('G', 'R', ' NC-17', '', E'\\x01'); alter type rating add value 'PG' after 'G';
    create domain mild as rating; create domain milder as mild; create domain price as numeric(5, 2);
    create table film (plain rating, deep milder, many milder[], prices price[], seen timestamp(3), title text);
    create table parent (n int); create table hidden () inherits (parent); create table child () inherits (hidden);
    create table whole (n int) partition by list (n); create table part partition of whole default;
    grant select on film, parent, child, whole, part to reader;
"""
RATINGS = ("G", "PG", "R", " NC-17", "", "\x01")


@pytest.fixture(scope="module")
def site(start_module_site, postgres):
    return start_module_site(postgres.url(postgres.create_database(SCRIPT)))


def test_the_schema_lists_an_enums_labels_in_their_order(session):
    (film,) = (table for table in session.schema() if table.name == "film")
    assert [column.labels for column in film.columns] == [RATINGS, RATINGS, (), (), (), ()]


def test_a_result_has_the_labels_and_modifiers_of_its_types(session):
    assert list(session.query("select * from film").columns) == [
        Column("plain", Kind.TEXT, "rating", labels=RATINGS),
        Column("deep", Kind.TEXT, "rating", labels=RATINGS),
        Column("many", Kind.TEXT, "milder[]", element_labels=RATINGS, declared_type="rating[]"),
        Column("prices", Kind.TEXT, "price[]", declared_type="numeric(5,2)[]"),
        Column("seen", Kind.TIMESTAMP, "timestamp", declared_type="timestamp(3)"),
        Column("title", Kind.TEXT, "text"),
    ]


def test_labels_add_no_key_to_the_metadata_that_older_clients_read_whole():
    field = Column("r", Kind.TEXT, "rating", labels=RATINGS).field()
    keys = ["name", "kind", "type_name", "precision", "scale", "loose", "refuses_null"]
    assert list(json.loads(field.metadata[b"gds.column"])) == keys
    older = field.with_metadata({"gds.column": field.metadata[b"gds.column"]})
    assert Column.from_field(older) == Column("r", Kind.TEXT, "rating")


def test_the_schema_tells_inheritance_from_partitioning(session):
    found = {it.name: (it.has_children, it.is_partitioned, it.is_partition, it.ancestors) for it in session.schema()}
    assert found == {
        "film": (False, False, False, ()),
        "parent": (True, False, False, ()),
        "child": (False, False, False, (("public", "parent"),)),
        "whole": (False, True, False, ()),
        "part": (False, False, True, (("public", "whole"),)),
    }
