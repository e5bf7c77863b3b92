"""A PostgreSQL table of seeded, awkward arrays, JSON and intervals."""

import random

_PIECES = [
    "",
    "NULL",
    "null",
    " ",
    ",",
    ", ",
    '"',
    "'",
    "\\",
    "{",
    "}",
    "[",
    "]",
    "a",
    "é",
    "\u0301",
    "\n",
    "\t",
    "\u2028",
]
ELEMENTS = {
    "int4": ["0", "-2147483648", "7"],
    "int8": ["9007199254740993", "-1"],
    "float4": ["0.1", "1e20", "NaN", "16777216"],
    "float8": ["0.30000000000000004", "5e-324", "-0", "-Infinity", "NaN", "3"],
    "numeric(25,2)": ["12345678901234567890123.45", "-0.5", "0"],
    "bool": ["t", "f"],
    "text": [first + second for first in _PIECES for second in _PIECES],
    "bytea": ["\\x", "\\x00ff", "\\x225c"],
    "date": ["1969-12-31", "2024-02-29"],
    "time": ["00:00", "23:59:59.999999"],
    "timestamp": ["1969-12-31 23:59:59.999999", "2024-02-29"],
    "timestamptz": ["2024-03-10 08:00+05:45"],
    "interval": ["0", "24:00", "-25:00", "-72:00:00.000001", "2400023:59:59.5"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "mood": ["sad", "NULL", "glad, too"],
}
ARRAYS = [f"{name.partition('(')[0]}s" for name in ELEMENTS]
_DOCUMENTS = [
    *("null", '"null"', '"{}"', "1.10", "true", "[]", "{}", '{"base64": "AP8="}', '[[1, 2], {"a": null}]'),
    *('{"a": 123456789012345678901234567890, "b": 0.1234567890123456789012}', r'{"\"\n": "é\u2028\\"}'),
]


def quoted(text):
    return "null" if text is None else "'" + text.replace("'", "''") + "'"


def script(rows=200):
    """It makes the table `t`, in which `span` has days and hours of either sign, and no months."""
    chance = random.Random(15)

    def array(values):
        items = [None if chance.random() < 0.15 else chance.choice(values) for _ in range(chance.randrange(5))]
        return "null" if chance.random() < 0.1 else f"array[{', '.join(map(quoted, items))}]"

    def row(number):
        arrays = [f"{array(values)}::{name}[]" for name, values in ELEMENTS.items()]
        days, microseconds = (chance.randrange(-(2**bits), 2**bits) >> chance.randrange(bits + 1) for bits in (20, 50))
        span = None if number % 17 == 1 else f"{days} days {microseconds} microseconds"
        document = quoted(chance.choice([*_DOCUMENTS, None]))
        return f"({number}, {', '.join(arrays)}, {quoted(span)}::interval, {document}::jsonb, {document}::json)"

    return f"""create type mood as enum ('sad', 'NULL', 'glad, too');
        create table t as select * from (values {", ".join(map(row, range(rows)))})
            t(id, {", ".join(ARRAYS)}, span, doc, raw);"""
