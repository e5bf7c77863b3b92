"""Loads into the tables and types that only PostgreSQL has."""

import io
from dataclasses import replace

import pytest

from gds.core.cancellation import Cancellation
from gds.errors import GdsError, SqlError, TableNotEmpty, ValueDoesNotFit
from gds.resources.sql.statement import TableName
from gds.rows import Column, Kind
from tests import calls
from tests.servers.programs import lacking
from tests.writing.documents import load

pytestmark = pytest.mark.slow

FAMILY = """
    create table parent (id int primary key, v text); create table child () inherits (parent);
    insert into child values (1, 'child');
"""
PARTITIONED = """
    create table whole (id int primary key, v text, up int references whole on delete cascade) partition by hash (id);
    create table part partition of whole for values with (modulus 1, remainder 0); insert into whole values (1, 'old');
"""


@pytest.fixture
def system():
    return "postgresql"


def send(db, table, text, **options):
    return db.session.load(table, io.BytesIO(text.encode()), format="csv", **options)


def load_query(db, sql, table, options, *cascade_to):
    named = "".join(f"<cascadeTo>{name}</cascadeTo>" for name in cascade_to)
    loading = load(table, options).replace("</loadIntoTable>", f"{named}</loadIntoTable>")
    db.session.perform(calls.document(calls.query(sql, output="webRowSetStream"), loading))


def test_a_load_leaves_the_tables_that_inherit_from_its_own(publish, system):
    db = publish(system, FAMILY)
    load_query(db, "select 1 id, 'first' v", "parent", 'ifEmpty="true"')
    with pytest.raises(TableNotEmpty):
        load_query(db, "select 2 id, 'second' v", "parent", 'ifEmpty="true"')
    for mode, text, own in [
        ("replace", "id,v\n1,replaced\n", [(1, "replaced")]),
        ("upsert", "id,v\n1,upserted\n", [(1, "upserted")]),
        ("changes", "gds_change,id,v\ndelete,1,\n", []),
    ]:
        send(db, "parent", text, mode=mode)
        assert (db.rows("table only parent"), db.rows("table child")) == (own, [(1, "child")])


@pytest.mark.parametrize("mode", ["replace", "upsert"])
def test_a_parent_that_sends_its_rows_to_a_child_only_takes_appends(publish, system, mode):
    routing = """create function route() returns trigger language plpgsql as
                 'begin insert into child values (new.*); return null; end';
                 create trigger route before insert on parent for each row execute function route()"""
    db = publish(system, FAMILY + routing)
    with pytest.raises(SqlError, match="inherit"):
        send(db, "parent", "id,v\n1,new\n", mode=mode)
    assert send(db, "parent", "id,v\n2,new\n") == 1
    assert db.rows("table child") == [(1, "child"), (2, "new")]


def test_a_partitioned_table_is_all_its_partitions(publish, system):
    db = publish(system, PARTITIONED)
    with pytest.raises(TableNotEmpty):
        load_query(db, "select 2 id", "whole", 'ifEmpty="true"')
    send(db, "whole", "id,v\n2,new\n3,new\n", mode="replace")
    send(db, "whole", "gds_change,id,v\ndelete,3,\n", mode="changes")
    assert db.rows("table part") == [(2, "new", None)]


def test_a_replace_must_name_every_table_that_it_would_reach(publish, system):
    script = """
        create table line (id int primary key, whole int references part on delete cascade) partition by list (id);
        create table lines partition of line default; create table note (line int references line on delete set null);
        insert into line values (1, 1); insert into note values (1);
        create view of_whole as table whole; create view of_parent as table parent;
    """
    db = publish(system, FAMILY + PARTITIONED + script)
    for table, named, reached in [
        ("whole", [], "line"),
        ("whole", ["line"], "note"),
        ("of_whole", ["note"], "line"),
        ("of_parent", [], "child"),
    ]:
        with pytest.raises(SqlError, match=f"would also change '{reached}'"):
            load_query(db, "select 2 id", table, 'mode="replace"', *named)
    load_query(db, "select 2 id", "whole", 'mode="replace"', "line", "note")
    assert db.rows("select (select count(*) from line), line from note") == [(0, None)]


@pytest.mark.parametrize("when", ["immediate", "deferred"])
def test_a_deferrable_key_takes_upserts_and_changes(publish, system, when):
    script = f"""create table t (id int primary key deferrable initially {when}, v text check (v <> 'bad'), kept text);
                 insert into t values (1, 'old', 'kept'), (2, 'old', 'kept')"""
    db = publish(system, script)
    assert send(db, "t", "id,v\n1,a\n3,b\n3,c\n1,d\n", mode="upsert") == 4
    send(db, "t", "id\n2\n4\n", mode="upsert")
    send(db, "t", "gds_change,id,v\ndelete,4,\nupdate,2,e\ninsert,5,f\n", mode="changes")
    with pytest.raises(GdsError, match="Row 2"):
        send(db, "t", "id,v\n6,good\n1,bad\n", mode="upsert")
    assert db.rows("table t order by id") == [(1, "d", "kept"), (2, "e", "kept"), (3, "c", None), (5, "f", None)]


@pytest.fixture
def with_postgis(publish, system, postgres):
    if not postgres.execute("select 1 from pg_available_extensions where name = 'postgis'"):
        if postgres.programs:
            pytest.skip("PostGIS is tested on Debian's server")
        lacking("PostGIS, from the package postgresql-15-postgis-3")
    return publish(system, "reset role; create extension postgis; set role writer")


def test_geometry_loads_as_by_copy_and_keeps_its_type(with_postgis):
    db = with_postgis
    db.session.update("create table t (id int primary key, g geometry(Point, 4326), far geography(Point))")
    send(db, "t", "id,g,far\n1,SRID=4326;POINT(1 2),POINT(3 4)\n")
    send(db, "t", "id,g\n2,POINT(1 2)\n", mode="upsert")
    for misfit in ("SRID=3857;POINT(1 2)", '"LINESTRING(0 0,1 1)"'):
        with pytest.raises(ValueDoesNotFit, match=r"Row 2.*'g'"):
            send(db, "t", f"id,g\n3,\n4,{misfit}\n")
    load_query(db, "select * from t", "copied", 'create="true"')
    assert db.rows("select st_asewkt(g) from copied") == [("SRID=4326;POINT(1 2)",)] * 2
    assert types_of(db, "copied") == ["integer", "geometry(Point,4326)", "geography(Point,4326)"]


def types_of(db, table):
    sql = f"select format_type(atttypid, atttypmod) from pg_attribute where attrelid = '{table}'::regclass"
    return [name for (name,) in db.rows(f"{sql} and attnum > 0 order by attnum")]


SAME = {
    "bit(3)": "101",
    "bit(1)": "1",
    "bit varying(5)": "10",
    "interval day to second(2)": "1 day 0.25 s",
    "interval year": "2 years",
    "character(3)": "a",
    "character varying": "a",
    "numeric(3,-2)": "1200",
    "time(0) without time zone": "01:02",
    "time(1) with time zone": "01:02+03",
    "timestamp(3) with time zone": "2020-01-02",
    "numeric(5,2)[]": "{1.5}",
    "character varying(4)[]": "{a}",
    "bit(2)[]": "{10}",
    "rating": "G",
    "rating[]": "{PG}",
    '"A ""b"";"': "it''s",
}
ENUMS = """create type rating as enum ('G', 'R'); alter type rating add value 'PG' before 'R'; commit;
           create type "A ""b"";" as enum ('it''s', '%s');"""
LABELS = "select typname, enumlabel from pg_enum join pg_type t on t.oid = enumtypid order by 1, enumsortorder"


def copy(source, sql, target, table):
    stream = source.session.perform(calls.document(calls.query(sql, output="arrowStream", options='lossless="true"')))
    target.session.load(table, io.BytesIO(*stream.values()), format="arrow", create=True)


def test_a_copy_has_its_sources_types(publish, system):
    values = ", ".join(f"'{value}'::{name} c{at}" for at, (name, value) in enumerate(SAME.items()))
    script = f"""{ENUMS} create domain flags as bit(4); create domain mild as rating;
                 create table t as select {values}, '1010'::flags f, '{{1010}}'::flags[] fs, 'G'::mild m"""
    source, target = publish(system, script), publish(system)
    for table in ("first", "second"):
        copy(source, "select * from t", target, table)
        assert types_of(target, table) == [*SAME, "bit(4)", "bit(4)[]", "rating"]
        assert target.rows(f"select t::text from {table} t") == source.rows("select t::text from t")
    assert target.rows(LABELS) == source.rows(LABELS)


@pytest.mark.parametrize("other", ["type rating as enum ('G', 'R', 'PG')", "table rating (n int)"])
def test_another_type_of_an_enums_name_is_refused(publish, system, other):
    with pytest.raises(SqlError, match=r"rating.*labels"):
        copy(publish(system, ENUMS), "select 'G'::rating", publish(system, f"create {other}"), "t")


def test_an_enum_with_further_labels_serves_a_new_table(publish, system):
    target = publish(system, f"{ENUMS}; alter type rating add value 'U' after 'G'")
    copy(publish(system, ENUMS), "select 'G'::rating r", target, "t")
    assert target.rows("select r < 'U' from t") == [(True,)]


def test_a_sources_type_is_never_taken_for_sql(make_database, open_url, system):
    db = make_database(system, "create table kept (n int); reset role; create schema closed")
    declared = [
        "int); drop table kept; --",
        "bit(3) default pg_sleep(60)",
        "bit(3), extra int",
        "bit((select 3))",
        "bit(0)",
        "setof bit(3)",
        "closed.thing(3)",
        "bytea",
        "record",
        "bit\0",
        "bit\ud800",
    ]
    columns = [Column(f"c{at}", Kind.TEXT, "absent", declared_type=text) for at, text in enumerate(declared)]
    columns += [Column("comment", Kind.TEXT, "bit", declared_type="bit(3) -- )"), Column("odd", Kind.TEXT, "a\ud800")]
    database = open_url(**db.settings)
    writes = database.begin(Cancellation())
    writes.create(TableName(None, "t"), columns, [], Cancellation())
    writes.commit(Cancellation())
    assert types_of(db, "t") == ["text"] * len(declared) + ["bit(3)", "text"]
    enum = Column("e", Kind.TEXT, "e", labels=("a",))
    for wrong in (replace(enum, type_name="e as enum (); drop table kept; --"), replace(enum, labels=("\0",))):
        writes = database.begin(Cancellation())
        with pytest.raises(SqlError):
            writes.create(TableName(None, "u"), [wrong], [], Cancellation())
        writes.abort()
    assert db.rows("table kept") == []
