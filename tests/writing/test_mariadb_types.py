"""The types and tables that only MariaDB and MySQL have."""

import io
from decimal import Decimal

import pyarrow as pa
import pymysql
import pytest

from gds.core.cancellation import Cancellation
from gds.errors import ValueDoesNotFit
from gds.resources.sql.statement import Statement, TableName
from gds.rows import Column, Kind
from tests.calls import document, query
from tests.resources.querying import collected
from tests.writing.documents import fed, update
from tests.writing.test_round_trips import FORMATS, carry, exported

pytestmark = pytest.mark.slow

TYPES = "select column_name, column_type from information_schema.columns where table_schema = database()"


@pytest.fixture(params=["mariadb", "mysql"])
def system(request):
    return request.param


def types_of(db, table):
    return db.rows(f"{TYPES} and table_name = '{table}' order by ordinal_position")


FIXED = """
    create table t (id int, f float(10,2), d double(10,2), long_f float(20,10), long_d double(30,25));
    insert into t values (1, 1234567.25, 1.14, 0.1, 0.1), (2, 12345678, -0.01, 1, 1e-9), (3, 0.1, 1.5, null, null);
"""


def test_a_float_with_fixed_decimals_has_the_digits_that_the_server_shows(publish, system):
    db = publish(system, FIXED)
    for columns, table in [("f, d, long_f, long_d", "t"), ("f, d", "(select max(f) f, min(d) d from t) m")]:
        shown = db.rows(f"select {', '.join(f'cast({it} as char)' for it in columns.split(','))} from {table}")
        found = db.session.query(f"select {columns} from {table}", as_text=True).table()
        without_zeros = [tuple(text and text.rstrip("0").removesuffix(".") for text in row) for row in shown]
        assert [tuple(row.values()) for row in found.to_pylist()] == without_zeros
    assert list(db.session.query("select pi()")) == [(3.141592653589793,)]


def test_those_digits_survive_every_format(publish, system):
    source = publish(system, f"{FIXED} create view v as select id, f, d from t; create table back like t")
    target = publish("postgresql", "create table t (id int, f numeric(10,2), d numeric(10,2))")
    expected = [("1234567.25", "1.14"), ("12345678", "-0.01"), ("0.1", "1.5")]
    for row_format in FORMATS:
        carry(source, "v", target, "t", row_format, mode="replace")
        assert target.rows("select f, d from t order by id") == [tuple(map(Decimal, row)) for row in expected]
        carry(source, "t", source, "back", row_format, mode="replace")
        assert exported(source, "back") == exported(source, "t"), row_format


OWN_TYPES = {
    "bit(8)": "5",
    "bit(1)": "1",
    r"enum('z', 'it''s \\ (a), b', 'Why')": "2",
    "set('b', 'a')": "'a,b'",
    "year": "2024",
    "boolean": "7",
    "tinyint": "-128",
    "tinyint unsigned": "255",
    "smallint unsigned": "65535",
    "mediumint": "-8388608",
    "mediumint unsigned": "16777215",
    "int unsigned": "4294967295",
    "bigint unsigned": "18446744073709551615",
    "float(10,2)": "1234567.25",
    "double(12,3)": "1.14",
    "json": """'{"b":  1.0, "a": []}'""",
    "geometry": "st_geomfromtext('LINESTRING(0 0, 1 1)')",
    "point": "point(1, 2)",
    "geometrycollection": "st_geomfromtext('GEOMETRYCOLLECTION(POINT(1 1))')",
    "binary(2)": "x'0100'",
    "varbinary(9)": "x'ff'",
    "time(3)": "'10:00:00.5'",
    "datetime": "'2024-02-29 10:00:00'",
    "timestamp(2) null": "'2024-02-29 10:00:00.25'",
}
ONLY_MARIADB = {"uuid": "uuid()", "inet6": "'::1'", "enum('🐸', '?')": "1", "set('a', '🐸')": "3"}


def test_a_copy_has_the_same_types(publish, system):
    cases = OWN_TYPES | (ONLY_MARIADB if system == "mariadb" else {})
    columns = ", ".join(f"c{n} {sql_type}" for n, sql_type in enumerate(cases))
    db = publish(system, f"create table t ({columns}); insert into t values ({', '.join(cases.values())})")
    carry(db, "t", db, "copy", "lossless", create=True, key=["c0", "c2"])
    assert types_of(db, "copy") == types_of(db, "t")
    assert exported(db, "copy") == exported(db, "t")
    assert db.rows("select c0 + 0, c2 + 0 from copy") == [(5, 2)]
    json = f"c{list(cases).index('json')}"
    assert list(db.session.query(f"select cast(json_object('v', {json}) as char) from copy")) == db.rows(
        f"select cast(json_object('v', {json}) as char) from t"
    )


def test_bit_strings_stay_so_between_mariadb_and_postgresql(publish, system):
    ours = publish(system, "create table t (f bit(8)); insert into t values (5)")
    theirs = publish("postgresql", "create table t (f bit(8), long bit(65)); insert into t values (5::bit(8), null)")
    carry(theirs, "t", ours, "copy", "lossless", create=True)
    assert (types_of(ours, "copy"), ours.rows("select f + 0 from copy")) == (
        [("f", "bit(8)"), ("long", "longtext")],
        [(5,)],
    )
    carry(ours, "t", theirs, "copy", "lossless", create=True)
    assert theirs.rows("select pg_typeof(f)::text, f::int from copy") == [("bit", 5)]


def test_a_sources_type_is_never_run_as_sql(publish, system):
    db = publish(system)
    odd = "a'), extra int, more enum('\\"
    columns = [
        Column("a", Kind.TEXT, "BIT", declared_type="bit(8), extra int"),
        Column("b", Kind.TEXT, "SET", declared_type="set('a'), extra set('b')"),
        Column("c", Kind.TEXT, "ENUM", labels=(odd,)),
        Column("d", Kind.BINARY, "GEOMETRY", declared_type="point, extra int"),
    ]
    schema, data = pa.schema([column.field() for column in columns]), io.BytesIO()
    with pa.ipc.new_stream(data, schema.with_metadata(lossless_metadata(db))) as writer:
        writer.write_batch(pa.record_batch([[None], [None], [odd], [None]], schema=schema))
    db.session.load("made", io.BytesIO(data.getvalue()), format="arrow", create=True)
    assert [(name, sql_type[:4]) for name, sql_type in types_of(db, "made")] == [
        ("a", "long"),
        ("b", "long"),
        ("c", "enum"),
        ("d", "geom"),
    ]
    assert db.rows("select c from made") == [(odd,)]


def lossless_metadata(db):
    request = document(query("select 1", output="arrowStream", options='lossless="true"'))
    return pa.ipc.open_stream(db.session.perform(request)["rows"]).schema.metadata or {}


def test_an_enums_labels_are_in_the_schema_and_in_results(make_database, open_url, system):
    db = make_database(system, "create table t (e enum('G', 'PG', 'NC-17'), other enum('y', 'x'), s set('a'))")
    database, ratings = open_url(db.settings["url"]), ("G", "PG", "NC-17")
    assert [column.labels for column in database.tables(Cancellation())[0].columns] == [ratings, ("y", "x"), ()]

    def labels(sql):
        return collected(database, Statement((sql,))).columns[0].labels

    assert labels("select E as rating from t as films") == ratings
    assert labels("select e from (select other as e from t) t") in [(), ("y", "x")]
    assert labels("with t as (select other as e from t) select e from t") in [(), ("y", "x")]


@pytest.mark.parametrize("collation", ["utf8mb4_general_ci", "utf8mb4_bin"])
def test_an_emoji_is_a_label_like_any_other(publish, system, collation):
    """The server lists it as `?`. To the first collation, all emoji are equal."""
    db = publish(system, f"create table t (e enum('🐸', 'why?'), s set('a', 'b🐸')) collate {collation}")
    db.session.load("t", pa.table({"e": ["🐸", "why?"], "s": ["a,b🐸", ""]}))
    for column, value in [("e", "🐙"), ("e", "?"), ("s", "a,b🐙")]:
        with pytest.raises(ValueDoesNotFit, match=rf"Row 2\b.*column '{column}'"):
            db.session.load("t", pa.table({column: [None, value]}))
    assert db.rows("select * from t") == [("🐸", "a,b🐸"), ("why?", "")]
    assert db.session.schema()[0].columns[0].labels == (("🐸", "why?") if system == "mariadb" else ())


@pytest.mark.parametrize(
    "period",
    ["", ", since timestamp(6) as row start, till timestamp(6) as row end, period for system_time (since, till)"],
    ids=["implicit", "explicit"],
)
def test_a_table_with_system_versioning_takes_rows_by_its_key(publish, period):
    script = f"create table t (id int primary key, n int{period}) with system versioning"
    db = publish("mariadb", f"{script}; insert into t (id, n) values (1, 1), (3, 3)")
    db.session.load("t", pa.table({"id": [1, 2], "n": [10, 20]}), mode="upsert", key="id")
    db.session.load("t", pa.table({"gds_change": ["update", "delete"], "id": [2, 3], "n": [21, None]}), mode="changes")
    assert db.rows("select id, n from t") == [(1, 10), (2, 21)]
    assert db.rows("select n from t for system_time all where id = 1 order by n") == [(1,), (10,)]
    assert db.session.schema()[0].primary_key == ("id",)


def test_a_locked_table_can_be_read_but_not_changed(make_database, open_url, system):
    db = make_database(system, "create table t (id int primary key, a int, b int, key (a)); insert t values (1, 1, 1)")
    writes = open_url(**db.settings).begin(Cancellation())
    try:
        writes.lock(TableName(None, "t"), Cancellation())
        assert db.rows("select b from t") == [(1,)]
        with pytest.raises(pymysql.Error, match=r"1205|3572"):
            db.direct("select b from t where id = 1 for update nowait")
    finally:
        writes.abort()


def test_an_invisible_column_is_listed_and_loaded_by_its_name(publish, system):
    db = publish(system, "create table t (id int primary key, h int invisible default 0)")
    assert [column.name for column in db.session.schema()[0].columns] == ["id", "h"]
    db.session.load("t", pa.table({"id": [1], "h": [99]}))
    db.session.perform(document(query("select 2"), update("insert into t values ?", fed("rows"))))
    assert db.rows("select id, h from t") == [(1, 99), (2, 0)]
