"""A value is kept exactly or refused, by the vectorised path and the plain one alike."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gds
from gds.errors import ValueDoesNotFit
from gds.resources.loading.coercion import CoercionError, coerce
from gds.resources.loading.validation import Validator, validate_column
from gds.resources.relational import RowRefused, TargetColumn
from gds.rows import Column, Kind

pytestmark = pytest.mark.slow

REFUSED = None
ALL, SERVERS, PG, LITE = "sqlite postgresql mariadb", "postgresql mariadb", "postgresql", "sqlite"
# The systems, the column's type, a value as text, and what a query then gives.
CASES = [
    (ALL, "decimal(6,2)", "1.005", REFUSED),
    (ALL, "decimal(6,2)", "10000", REFUSED),
    (ALL, "decimal(6,2)", "1.2500", "1.25"),
    (ALL, "decimal(6,2)", "125e-2", "1.25"),
    (ALL, "decimal(6,2)", "1e999999", REFUSED),
    (ALL, "integer", "2.5", REFUSED),
    (ALL, "integer", "2.00", "2"),
    (ALL, "integer", "n/a", REFUSED),
    (ALL, "integer", "0x1F", REFUSED),
    (ALL, "integer", "", REFUSED),
    (ALL, "bigint", "-9223372036854775808", "-9223372036854775808"),
    (ALL, "bigint", "9223372036854775808", REFUSED),
    (ALL, "double precision", "9007199254740993", REFUSED),
    (ALL, "double precision", "3.14159265358979323846", REFUSED),
    (ALL, "double precision", "0.30000000000000004", "0.30000000000000004"),
    (ALL, "double precision", "0.10000000000000001", "0.1"),
    (ALL, "double precision", "1e-400", REFUSED),
    (ALL, "double precision", "1e400", REFUSED),
    (ALL, "date", "2024-02-30", REFUSED),
    (ALL, "date", "today", REFUSED),
    (ALL, "date", "01/02/2024", REFUSED),
    (ALL, "varchar(9)", "007", "007"),
    (SERVERS, "smallint", "40000", REFUSED),
    (SERVERS, "varchar(3)", "abcd", REFUSED),
    (SERVERS, "varchar(3)", "abc ", REFUSED),
    (SERVERS, "varchar(3)", "🐸🐸🐸", "🐸🐸🐸"),
    (SERVERS, "float(24)", "16777217", REFUSED),
    (SERVERS, "float(24)", "0.1", "0.1"),
    (SERVERS, "date", "2024-03-10 08:00:00", REFUSED),
    (SERVERS, "date", "2024-03-10T00:00", "2024-03-10"),
    (SERVERS, "time(0)", "08:00:00.5", REFUSED),
    (SERVERS, "time(6)", "08:00:00.0000001", REFUSED),
    (PG, "timestamp", "2024-03-10 08:00+05:45", REFUSED),
    (PG, "timestamp", "2024-03-10 23:59:60", REFUSED),
    (PG, "timestamptz", "2024-03-10T08:00+05:45", "2024-03-10 02:15:00+00"),
    (PG, "timestamptz(3)", "2024-03-10 08:00:00.1234Z", REFUSED),
    (PG, "date", "0000-00-00", REFUSED),
    (PG, "time", "-01:00:00", REFUSED),
    (PG, "time", "838:59:59", REFUSED),
    (PG, "text", "a\0b", REFUSED),
    (PG, "boolean", "maybe", REFUSED),
    (PG, "numeric(3,-2)", "12350", REFUSED),
    (PG, "numeric(2,2)", "0.25", "0.25"),
    (PG, "numeric", "1.10", "1.10"),
    (PG, "price", "1.005", REFUSED),
    (PG, "numeric(6,2)[]", "{1.005}", REFUSED),
    (PG, "numeric(6,2)[]", "{1.5}", "{1.50}"),
    (PG, "varchar(2)[]", '{"ab "}', REFUSED),
    (PG, "real[]", "{1,16777217}", REFUSED),
    (PG, "real[]", "[0:1][1:2]={{0.1, NULL}, {NaN , 1e+20}}", "[0:1][1:2]={{0.1,NULL},{NaN,1e+20}}"),
    (PG, "date[]", "{01/02/2024}", REFUSED),
    (PG, "date[]", '{"0044-03-15 BC",infinity}', '{"0044-03-15 BC",infinity}'),
    (PG, "timestamp[]", "{2024-03-10 08:00+05:45}", REFUSED),
    (PG, "price[]", "{1.005}", REFUSED),
    (PG, "daterange", '["2024-03-10 08:00",)', REFUSED),
    (PG, "daterange", "(, 2024-03-10)", "(,2024-03-10)"),
    (PG, "daterange", "empty", "empty"),
    (PG, "datemultirange", "{[2024-01-01,2024-01-03), [2024-03-01,today)}", REFUSED),
    (PG, "datemultirange", "{[2024-01-01,2024-01-03), [2024-03-01,)}", "{[2024-01-01,2024-01-03),[2024-03-01,)}"),
    (PG, "item", "(a,1.005)", REFUSED),
    (PG, "item", "(ab ,1)", REFUSED),
    (PG, "item", '(",""",)', '(",""",)'),
    (PG, "item[]", r'{"(\"a,\",1.005)"}', REFUSED),
    (PG, "item[]", r'{"(\"\\\\)\",1.5)",NULL}', r'{"(\"\\\\)\",1.50)",NULL}'),
    (PG, "point", "(9007199254740993,1)", REFUSED),
    (PG, "box[]", "{(1,1),(0,0);(2.5,2),(0,0)}", "{(1,1),(0,0);(2.5,2),(0,0)}"),
    (PG, "jsonb", '[{"a": 1, "a": 2}]', REFUSED),
    (PG, "jsonb", '{"a": {"a": 1.10}}', '{"a": {"a": 1.10}}'),
    (PG, "oid", "-1", REFUSED),
    (PG, "money", "1,5", REFUSED),
    (PG, "money", "0,125", REFUSED),
    (PG, "money", "$10,000,234.50", "$10,000,234.50"),
    (PG, "money[]", "{1.005}", REFUSED),
    (PG, "interval day", "1 day 02:00", REFUSED),
    (PG, "interval", "00:00:00.0000001", REFUSED),
    (PG, "money", "1.005", REFUSED),
    (PG, "name", "é" * 32, REFUSED),
    (PG, "uuid", "nonsense", REFUSED),
    (PG, "bytea", "text", REFUSED),
    (LITE, "real", "NaN", REFUSED),
    (LITE, "numeric", "123456789012345678901234567890.10", REFUSED),
    (LITE, "numeric", "9007199254740993", "9007199254740993"),
    (LITE, "numeric", "1234567890123456.00", "1234567890123456"),
    (LITE, "string", "007", REFUSED),
    (LITE, "string", "a7", "a7"),
    (LITE, "", "007", "007"),
    (LITE, "boolean", "true", "1"),
    (LITE, "datetime", "2024-03-10T08:00:00.123456789+05:45", "2024-03-10T08:00:00.123456789+05:45"),
]


def test_a_value_is_kept_exactly_or_refused_by_row_and_column(publish, system):
    cases = [case[1:] for case in CASES if system.replace("mysql", "mariadb") in case[0]]
    types = "create domain price as numeric(6, 2); create type item as (code varchar(2), cost price);"
    columns = ", ".join(f"c{index} {case[0]}" for index, case in enumerate(cases))
    session = publish(system, f"{types if system == 'postgresql' else ''} create table t ({columns})").session
    found = []
    for index, (sql_type, text, _) in enumerate(cases):
        try:
            session.load("t", pa.table({f"c{index}": [None, text]}), mode="replace")
        except gds.GdsError as error:
            assert isinstance(error, ValueDoesNotFit) and f"Row 2, column 'c{index}'" in str(error), (sql_type, text)
            found.append((sql_type, text, REFUSED))
        else:
            table = session.query(f"select c{index} from t", as_text=True).table()
            found.append((sql_type, text, table[0].drop_null()[0].as_py()))
    assert found == cases


def test_a_misfit_inside_an_array_is_named_by_its_own_row(publish):
    session = publish("postgresql", "create table t (v real[])").session
    rows = pa.table({"v": ["{0.125,0.25,0.5}", None, "{}"] * 40_000 + ["{1,16777217}"]})
    with pytest.raises(ValueDoesNotFit, match="Row 120001, column 'v': the value '16777217' would be rounded"):
        session.load("t", rows)


def test_a_long_run_of_digits_is_refused_without_a_search():
    with pytest.raises(CoercionError, match="not a number"):
        coerce("1" * 199_999 + "x", Kind.TEXT, Column("c", Kind.BIGINT, ""))


TARGETS = [
    *(Column("c", kind, "") for kind in Kind if kind is not Kind.UNDECODABLE),
    *(Column("c", Kind.DECIMAL, "", *size) for size in [(6, 2), (3, 0), (2, 2), (3, -1)]),
    *(Column("c", kind, "", scale=scale) for kind in (Kind.TIME, Kind.INSTANT) for scale in (0, 3)),
    Column("c", Kind.TEXT, "", 3),
]
TEXTS = st.one_of(
    st.from_regex(r"-?[0-9]{1,19}(\.[0-9]{1,18})?", fullmatch=True),
    st.floats().map(repr),
    st.from_regex(r"(2024-03-10)? ?([0-2][0-9]:[0-6]0:[0-6]0(\.[01]{1,7})?)?(\+00)?", fullmatch=True),
    st.sampled_from(["t", "f", "\\x00", "\\x0", "1\n", "24:00:00", "2024-03-10 24:00:00", "2024-03-10 23:59:60+00"]),
)


@given(st.lists(TEXTS, min_size=10), st.sampled_from([Kind.TEXT, Kind.BINARY, Kind.BOOLEAN]))
def test_the_vectorised_path_admits_only_what_the_plain_one_does(texts, kind):
    for to in TARGETS:
        for text in texts:
            try:
                plain = coerce(text, kind, to)
            except CoercionError:
                with pytest.raises(RowRefused):
                    validate_column(TargetColumn(to), Column("c", kind, ""), pa.array([text]))
            else:
                (quick,) = validate_column(TargetColumn(to), Column("c", kind, ""), pa.array([text])).to_pylist()
                assert quick == plain or coerce(quick, to.kind, to) == coerce(plain, to.kind, to)


def test_like_columns_are_fitted_as_each_would_be_alone():
    scales = {"a": 2, "b": 1, "c": 2}
    slots = [TargetColumn(Column(name, Kind.DECIMAL, "", 6, scale)) for name, scale in scales.items()]
    fitting = Validator(slots, [Column(name, Kind.TEXT, "") for name in scales])
    batch = fitting.batch([pa.array(it) for it in (["1", None], ["1e0", "2"], ["3.500", "4e0"])], 0)
    assert [it.to_pylist() for it in batch] == [["1", None], ["1.0", "2"], ["3.50", "4.00"]]
    with pytest.raises(RowRefused) as refused:
        fitting.batch([pa.array(it) for it in (["1", "1", "x"], ["1", "1", "1"], ["1", "1.005", "1"])], 10)
    assert (refused.value.index, refused.value.column) == (11, "c")
