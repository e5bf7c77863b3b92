"""Values that have broken similar services, each with what every format must make of it."""

import math
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time
from decimal import Decimal

SAME = object()
DOES_NOT_FIT = object()


@dataclass
class Case:
    sql: str
    # As the database spells it: what CSV holds.
    text: str | None
    python: object = SAME
    # The JSON source of the value; by default the text as a string.
    json: object = SAME
    # By default the Python value.
    arrow: object = SAME
    # A WebRowSet value's text and attributes; by default the text alone.
    cell: object = SAME
    type_name: str | None = None
    # The Python value from MySQL, which alone has a JSON type.
    from_mysql: object = SAME

    def __post_init__(self):
        self.python = self.text if self.python is SAME else self.python
        self.arrow = self.python if self.arrow is SAME else self.arrow
        self.cell = (self.text, {}) if self.cell is SAME else self.cell

    @property
    def query(self):
        """For a database in which `awkward` has one row."""
        return f"select {self.sql} as v from awkward"


def number(sql, text, python, **more):
    return Case(sql, text, python, **{"json": text} | more)


def beyond_python(sql, text, milliseconds):
    return Case(sql, text, arrow=DOES_NOT_FIT, cell=(milliseconds, {"exact": text}))


def _texts(character):
    """Text that is awkward in any database. `character` is its function from a code point to a character."""
    return [
        Case("cast(null as text)", None),
        Case("''", ""),
        Case("'NULL'", "NULL"),
        Case("' '", " "),
        Case("'\\.'", "\\."),
        Case("'a,\"b\"\\n'", 'a,"b"\\n'),
        Case(f"'a' || {character}(13) || {character}(10) || ']]>' || {character}(13)", "a\r\n]]>\r"),
        Case("'<&amp;> 東京 🐸'", "<&amp;> 東京 🐸"),
        Case(f"{character}(65279) || 'bom'", "\ufeffbom"),
        Case(f"{character}(133) || {character}(8232)", "\x85\u2028"),
        Case(f"'e' || {character}(27)", "e\x1b", cell=("e\ufffd", {"base64": "ZRs="})),
        Case(f"{character}(65535)", "\uffff", cell=("\ufffd", {"base64": "77+/"})),
    ]


def _binary(sql, data, encoded):
    return Case(sql, "\\x" + data.hex(), data, f'{{"base64":"{encoded}"}}', cell=(encoded, {"encoding": "base64"}))


_LONG = "123456789012345678901234567890.10"

POSTGRESQL = [
    *_texts("chr"),
    number("9007199254740993::int8", "9007199254740993", 9007199254740993, type_name="int8"),
    number("'-32768'::int2", "-32768", -32768),
    number(f"{_LONG}::numeric", _LONG, Decimal(_LONG), type_name="numeric"),
    number(f"{_LONG}::numeric(50,2)", _LONG, Decimal(_LONG)),
    number("0.00000004::numeric(12,10)", "0.0000000400", Decimal("0.0000000400")),
    number("0.00000004::numeric", "0.00000004", Decimal("0.00000004")),
    number("12345::numeric(3,-2)", "12300", Decimal(12300)),
    Case("'NaN'::numeric(5,2)", "NaN", Decimal("NaN"), arrow=DOES_NOT_FIT, cell=(None, {"exact": "NaN"})),
    Case("'-inf'::numeric", "-Infinity", Decimal("-inf"), arrow=DOES_NOT_FIT, cell=(None, {"exact": "-Infinity"})),
    number("0.30000000000000004::float8", "0.30000000000000004", 0.30000000000000004),
    number("5e-324::float8", "5e-324", 5e-324),
    number("'-0'::float8", "-0", -0.0, json="-0.0"),
    number("0.1::float4", "0.1", 0.1, arrow=0.10000000149011612),
    Case("'NaN'::float8", "NaN", math.nan),
    Case("'inf'::float8", "Infinity", math.inf),
    Case("'-inf'::float4", "-Infinity", -math.inf),
    Case("true", "t", True, "true", cell=("true", {})),
    Case("false", "f", False, "false", cell=("false", {})),
    Case("null::bool", None),
    Case("null::bytea", None),
    Case("null::timestamptz", None),
    Case(f"'{_LONG}'::jsonb", _LONG, Decimal(_LONG), arrow=_LONG, type_name="jsonb"),
    Case("'192.168.0.1/24'::inet", "192.168.0.1/24", type_name="inet"),
    Case("int4range(1, 5)", "[1,5)", type_name="int4range"),
    Case("'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", type_name="uuid"),
    Case("'glad'::mood", "glad", type_name="mood"),
    Case(
        "array[[1, 2], [3, null]]",
        "{{1,2},{3,NULL}}",
        [[1, 2], [3, None]],
        "[[1,2],[3,null]]",
        "{{1,2},{3,NULL}}",
        type_name="integer[]",
    ),
    Case("b'101'", "101", type_name="bit"),
    Case("interval '1 mon'", "1 mon", type_name="interval"),
    Case("'08:00+05:45'::timetz", "08:00:00+05:45"),
    _binary("'\\x00ff'::bytea", b"\x00\xff", "AP8="),
    _binary("''::bytea", b"", ""),
    Case("date '1969-12-31'", "1969-12-31", date(1969, 12, 31), cell=("-86400000", {})),
    Case("date '1500-03-01'", "1500-03-01", date(1500, 3, 1), cell=("-14825808000000", {"exact": "1500-03-01"})),
    Case("time '12:34:56.789'", "12:34:56.789", time(12, 34, 56, 789000), cell=("45296789", {})),
    Case(
        "timestamptz '2024-03-10 08:00+05:45'",
        "2024-03-10 02:15:00+00",
        datetime(2024, 3, 10, 2, 15, tzinfo=UTC),
        cell=("1710036900000", {}),
    ),
    Case(
        "timestamp '1969-12-31 23:59:59.999999'",
        "1969-12-31 23:59:59.999999",
        datetime(1969, 12, 31, 23, 59, 59, 999999),
        cell=("-1", {"exact": "1969-12-31 23:59:59.999999"}),
    ),
    beyond_python("'infinity'::date", "infinity", None),
    beyond_python("'-infinity'::timestamptz", "-infinity", None),
    beyond_python("'0044-03-15 BC'::date", "0044-03-15 BC", "-63517996800000"),
    beyond_python("'24:00'::time", "24:00:00", "86400000"),
    Case("date '12345-01-01'", "12345-01-01", arrow=DOES_NOT_FIT, cell=("327403382400000", {})),
]

SQLITE = [
    *_texts("char"),
    number("9007199254740993", "9007199254740993", 9007199254740993),
    number("-9223372036854775808", "-9223372036854775808", -(2**63)),
    number("0.1 + 0.2", "0.30000000000000004", 0.30000000000000004),
    number("2.0", "2.0", 2.0),
    Case("1e999", "Infinity", math.inf),
    _binary("x'00ff'", b"\x00\xff", "AP8="),
    _binary("x''", b"", ""),
    Case("'\\x00ff'", "\\x00ff"),
    Case("'a' || char(0) || 'b'", "a\0b", cell=("a\ufffdb", {"base64": "YQBi"})),
    Case(
        "cast(x'ff' as text)",
        "\\xff",
        "\udcff",
        '{"base64":"/w==","type":"text"}',
        DOES_NOT_FIT,
        ("\ufffd", {"base64": "/w=="}),
    ),
]


def _stored(sql_type, value):
    """A value as a column of that type gives it back. MARIADB_SCRIPT makes the column."""
    _COLUMNS.append((sql_type, value))
    return f"c{len(_COLUMNS)}"


def _mariadb_text(case):
    if case.text is None:
        return Case("cast(null as char)", None)
    return replace(case, sql=f"convert(x'{case.text.encode().hex()}' using utf8mb4)")


_COLUMNS = []
_POINT = bytes.fromhex("00000000" + "0101000000" + "000000000000f03f" + "0000000000000040")

# Also for MySQL.
MARIADB = [
    *map(_mariadb_text, _texts("")),
    Case("null", None),
    Case("'a\\0b'", "a\0b", cell=("a\ufffdb", {"base64": "YQBi"})),
    Case(_stored("char(5) character set latin1", "'é€'"), "é€", type_name="CHAR"),
    number(_stored("bigint", "-9223372036854775808"), "-9223372036854775808", -(2**63), type_name="BIGINT"),
    number(_stored("bigint unsigned", 2**64 - 1), str(2**64 - 1), Decimal(2**64 - 1), type_name="BIGINT UNSIGNED"),
    number(_stored("int unsigned", 2**32 - 1), str(2**32 - 1), 2**32 - 1),
    number(_stored("mediumint", -(2**23)), str(-(2**23)), -(2**23)),
    number(_stored("smallint unsigned", 65535), "65535", 65535),
    number(_stored("tinyint unsigned", 255), "255", 255),
    number(_stored("boolean", -2), "-2", -2),
    number(_stored("int(6) zerofill", 42), "42", 42),
    number(_stored("decimal(7,2) zerofill", 0.5), "0.50", Decimal("0.50")),
    number(_stored("decimal(5) zerofill", 0), "0", Decimal(0)),
    number(_stored("decimal(65,2)", _LONG), _LONG, Decimal(_LONG), type_name="DECIMAL"),
    number(_stored("decimal(3,3)", -0.999), "-0.999", Decimal("-0.999")),
    number("0.00000004", "0.00000004", Decimal("0.00000004")),
    number("0.1e0 + 0.2e0", "0.30000000000000004", 0.30000000000000004),
    number(_stored("double", "5e-324"), "5e-324", 5e-324),
    number(_stored("double(9,2)", 1) + " / 3", "0.3333333333333333", 1 / 3),
    number(_stored("float", 1.2345678), "1.2345678", 1.2345678, arrow=1.2345677614212036, type_name="FLOAT"),
    number(_stored("float zerofill", 16777215), "16777215", 16777215.0, json="16777215.0"),
    number(_stored("year", 2155), "2155", 2155, type_name="YEAR"),
    number(_stored("year", 0), "0", 0),
    Case(_stored("bit(10)", 5), "0000000101", type_name="BIT"),
    Case(_stored("bit(8)", ord("5")), "00110101"),
    Case(_stored("bit(64)", 2**64 - 1), "1" * 64),
    Case(f"coalesce({_stored('bit(1)', 1)})", "1"),
    Case(f"max({_stored('bit(10)', 53)})", "0000110101"),
    Case(_stored("json", "'[18446744073709551615]'"), "[18446744073709551615]", from_mysql=[2**64 - 1]),
    Case(_stored("enum('2', '1')", "'1'"), "1", type_name="ENUM"),
    Case(_stored("set('a', 'b')", "'b,a'"), "a,b", type_name="SET"),
    Case(_stored("varchar(3) collate utf8mb4_bin", "'é '"), "é "),
    _binary(_stored("varbinary(4)", "x'00ff'"), b"\x00\xff", "AP8="),
    _binary(_stored("binary(2)", "x'ff'"), b"\xff\x00", "/wA="),
    _binary(_stored("blob", "''"), b"", ""),
    _binary(_stored("geometry", "point(1, 2)"), _POINT, "AAAAAAEBAAAAAAAAAAAA8D8AAAAAAAAAQA=="),
    Case(_stored("date", "null"), None),
    Case(_stored("date", "'1970-01-01'"), "1970-01-01", date(1970, 1, 1), cell=("0", {})),
    beyond_python(_stored("date", "'0000-00-00'"), "0000-00-00", None),
    beyond_python(_stored("date", "'2024-05-00'"), "2024-05-00", None),
    beyond_python(_stored("date", "'2023-02-29'"), "2023-02-29", None),
    beyond_python(_stored("datetime(3)", "'0000-00-00'"), "0000-00-00 00:00:00", None),
    beyond_python(_stored("timestamp null", "'0000-00-00'"), "0000-00-00 00:00:00+00", None),
    beyond_python(_stored("time", "'24:00:00'"), "24:00:00", "86400000"),
    beyond_python(_stored("time", "'101:00:00'"), "101:00:00", None),
    beyond_python(_stored("time(2)", "'-838:59:58.5'"), "-838:59:58.5", None),
    beyond_python(_stored("time(2)", "'-00:00:00.5'"), "-00:00:00.5", None),
    Case(_stored("time(6)", "'00:00:00'"), "00:00:00", time(0), cell=("0", {})),
    Case(_stored("time(6)", "'12:34:56.78'"), "12:34:56.78", time(12, 34, 56, 780000), cell=("45296780", {})),
    Case(
        _stored("datetime(6)", "'2000-01-10'"), "2000-01-10 00:00:00", datetime(2000, 1, 10), cell=("947462400000", {})
    ),
    Case(
        _stored("datetime(6)", "'1969-12-31 23:59:59.999999'"),
        "1969-12-31 23:59:59.999999",
        datetime(1969, 12, 31, 23, 59, 59, 999999),
        cell=("-1", {"exact": "1969-12-31 23:59:59.999999"}),
    ),
    Case(
        _stored("timestamp(6) null", "'2024-03-10 08:00:00.5'"),
        "2024-03-10 02:15:00.5+00",
        datetime(2024, 3, 10, 2, 15, 0, 500000, tzinfo=UTC),
        cell=("1710036900500", {}),
        type_name="TIMESTAMP WITH TIME ZONE",
    ),
]
MARIADB_SCRIPT = f"""
    set time_zone = '+05:45', sql_mode = 'STRICT_ALL_TABLES,ALLOW_INVALID_DATES';
    create table awkward ({", ".join(f"c{index} {it}" for index, (it, _) in enumerate(_COLUMNS, 1))});
    insert into awkward values ({", ".join(str(value) for _, value in _COLUMNS)});
"""
