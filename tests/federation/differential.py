"""A federation of every kind of source, whose answers are compared with those of plain DuckDB on the whole tables."""

import math
import random
import re
from array import array
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path

import duckdb

import gds
from gds.client.session import Session
from gds.errors import GdsError, SqlError, ValueDoesNotFit
from gds.rows import Kind
from tests import calls
from tests.federation import random_queries, random_tables
from tests.federation.random_queries import Query
from tests.servers.programs import eventually

_T, _U = ("id", *random_tables.VALUES), ("id", *random_tables.AWKWARD)
_DATABASES = ("pg", "maria", "my", "lite")
# By global table, the table that stores a fragment of it.
_STORED_IN = {"t": "t", "u": "shared"}
# By global table, the source and the condition of each fragment.
_FRAGMENTS = {
    "t": {"pg": "s < 'a'", "maria": "s >= 'a' or s is null"},
    "u": {"pg": "id < 9", "my": "id >= 9 and id < 16", "lite": "id >= 16"},
}
# By kind of source, its tables and their columns.
SOURCES = {
    **{name: {f"{name}.u": _U, f"{name}.t": _T} for name in _DATABASES},
    "kept": {"kept.result": _U},
    "files": {'files."u.parquet"': _U},
    "federation": {"f.pg.u": _U, "f.maria.u": _U, "f.lite.u": _U},
    "fragments": {"world.u": random_tables.SHARED, "world.t": _T},
}
SOURCES["several"] = {table: columns for tables in SOURCES.values() for table, columns in tables.items()}
# What docs/reference/federated-values.md says is refused, and the generator may write.
_DOCUMENTED_REFUSALS = re.compile("would miss its value|correlated subquery|would round|38 digits")
SPARK_REFUSALS = re.compile(f"{_DOCUMENTED_REFUSALS.pattern}|Spark")
_INFINITIES = {"-infinity": "0001-01-01", "9999-12-31": "infinity", "9999-12-31 23:59:59.999999": "infinity"}
_KINDS = {
    **{name: Kind(name.lower()) for name in ("BOOLEAN", "SMALLINT", "INTEGER", "BIGINT", "DOUBLE", "DECIMAL", "DATE")},
    "FLOAT": Kind.REAL,
    "HUGEINT": Kind.DECIMAL,
    "TIMESTAMP": Kind.TIMESTAMP,
    "VARCHAR": Kind.TEXT,
    "ENUM": Kind.TEXT,
}


def traps(source):
    lines = Path(__file__).with_name("push_down_traps.sql").read_text().splitlines()
    queries = (line.format(u=next(iter(SOURCES[source]))) for line in lines if line and not line.startswith("--"))
    return [Query(sql, is_ordered="order by" in sql.rpartition(")")[2]) for sql in queries]


def query(source, seed):
    """One in five is of the forms that are hard to plan, and the others of those that a source can be sent."""
    chance, tables = random.Random(f"{source} {seed}"), SOURCES[source]
    if chance.random() < 0.2 and (plain := [it for it in tables if it.endswith(".t")]):
        return Query(random_queries.query(chance.random(), plain, plain))
    names = [*tables, *(it for it in tables if not it.endswith(".t"))]
    return random_queries.pushable_query(chance.random(), {it: tables[it] for it in chance.choices(names, k=3)})


@dataclass
class Oracle:
    local: duckdb.DuckDBPyConnection
    # With push-down, and without.
    on: Session
    off: Session
    # The settings `federates` and `remotes` of a site that has the same sources.
    factories: dict
    remotes: dict

    def check(self, query, sessions=None, refusals=_DOCUMENTED_REFUSALS):
        """Raises AssertionError on a wrong answer. Returns whether there was an answer to compare."""
        sessions = sessions or {"on": self.on, "off": self.off}
        try:
            names, types, expected = self._expected(query.sql, query.parameters)
        except duckdb.OutOfRangeException:
            # Elsewhere, the overflow may be in a row that need not be computed.
            if not re.search("limit|offset|having|where|join", query.sql):
                for name, session in sessions.items():
                    assert isinstance(_answer(session, query), GdsError), f"{name}: no overflow in {query}"
            return False
        except duckdb.Error:
            return False
        answers = {name: _answer(session, query) for name, session in sessions.items()}
        for name, answer in answers.items():
            if isinstance(answer, ValueDoesNotFit | SqlError) and refusals.search(str(answer)):
                return False
            assert not isinstance(answer, GdsError), f"{name}: {answer!r} for {query}"
            columns, rows = answer
            self._check_rows(query, rows, expected, name)
            for column, label, sql_type in zip(columns, names, types, strict=True):
                assert column.name == label or "SELECT" in label, f"{name}: {column.name}, not {label}, in {query}"
                assert _has_type(column, sql_type, query), f"{name}: {column} is no {sql_type} in {query}"
        described = [[_described(it) for it in columns] for columns, _ in answers.values()]
        assert described[0] == described[-1] or _types_follow_rows(query), f"{described} in {query}"
        return True

    def _expected(self, sql, parameters):
        found = self.local.execute(sql, parameters)
        names, types = ([str(it[at]) for it in found.description] for at in (0, 1))
        return names, types, found.fetchall()

    def _check_rows(self, query, rows, expected, name):
        # The last digits of a sum of floats depend on the order of its terms.
        digits = 13 if re.search(r"(sum|avg)\(", query.sql) else 17
        rows, expected = (_comparable(it, digits) for it in (rows, expected))
        if query.unlimited:
            parameters = query.parameters[: -1 if "limit ?" in query.sql else None]
            every = _comparable(self._expected(query.unlimited, parameters)[2], digits)
            is_right = len(rows) == len(expected) and Counter(rows) <= Counter(every)
        else:
            is_right = rows == expected if query.is_ordered else Counter(rows) == Counter(expected)
        wrong, missing = Counter(rows) - Counter(expected), Counter(expected) - Counter(rows)
        assert is_right, f"{name}: {query} gives {wrong or rows!r:.300}, not {missing or expected!r:.300}"


def _answer(session, query):
    try:
        result = session.query(query.sql, query.parameters)
        # A char(n) that is only selected keeps its padding.
        padded = [it.type_name == "bpchar" for it in result.columns]
        rows = [[it.rstrip(" ") if it and pad else it for it, pad in zip(row, padded, strict=True)] for row in result]
    except GdsError as error:
        return error
    # And a float's shortest text stands for the nearest float.
    singles = [it.kind is Kind.REAL for it in result.columns]
    return result.columns, [
        [_single(it) if it and s else it for it, s in zip(row, singles, strict=True)] for row in rows
    ]


def _single(number):
    return array("f", [number])[0]


def _described(column):
    return column.name, column.kind, column.type_name, column.precision, column.scale, column.labels


def _types_follow_rows(query):
    """A SQLite column gets its type from the rows that were fetched, and so does one of several fragments."""
    return "world." in query.sql or ("lite." in query.sql and ".w" in query.sql)


def _has_type(column, sql_type, query):
    if column.loose or _types_follow_rows(query):
        return True
    scale = re.fullmatch(r"DECIMAL\(\d+,(\d+)\)", sql_type)
    return column.kind is _KINDS.get(sql_type.partition("(")[0]) and (not scale or column.scale == int(scale[1]))


def _comparable(rows, digits):
    return [tuple(_comparable_value(it, digits) for it in row) for row in rows]


def _comparable_value(value, digits):
    """SQLite's dates are text and its decimals are floats, and Python's dates have no infinity."""
    if isinstance(value, float):
        return Decimal(f"{value:.{digits}g}" if digits < 17 else repr(value)) if math.isfinite(value) else str(value)
    if isinstance(value, str | date):
        text = re.sub(r" 00:00:00| \(?BC\)?", "", str(value))
        return _INFINITIES.get(text, text)
    return value


@contextmanager
def oracle(start_site, postgres, mariadb, mysql, make_sqlite):
    servers = {"pg": postgres, "maria": mariadb, "my": mysql}
    urls = {name: it.url(it.create_database(random_tables.at_source(name))) for name, it in servers.items()}
    urls["lite"] = f"sqlite:///{make_sqlite(random_tables.at_source('lite'))}"
    local, folder = _whole_tables(), make_sqlite("").with_suffix(".files")
    folder.mkdir()
    local.execute(f"""copy files."u.parquet" to '{folder / "u.parquet"}'""")
    urls["files"] = f"files:{folder}"
    hub = start_site(tables={table: {"fragments": parts} for table, parts in _FRAGMENTS.items()})
    resources = {
        name: {"url": url, "holds": {f"{it}.{name}": _STORED_IN[it] for it in _FRAGMENTS if name in _FRAGMENTS[it]}}
        for name, url in urls.items()
    }
    sources = start_site(resources=resources, remotes={"hub": {"url": hub.url, "registry": True}})
    eventually(
        lambda: len(calls.service_data(hub.registry, "replicaCatalogue")[0]) == sum(map(len, _FRAGMENTS.values()))
    )
    factories = {name: sources.factory_of(name) for name in urls}
    remotes = {"sources": {"url": sources.url}}
    inner = start_site(resources={"all": {"federates": factories}}, remotes=remotes)
    (kept := gds.detach(factories["pg"], "select * from u")).wait()
    factories |= {"kept": kept.handle, "f": inner.factory, "world": hub.registry}
    remotes |= {"hub": {"url": hub.url}, "inner": {"url": inner.url}}
    site = start_site(
        resources={"on": {"federates": factories}, "off": {"federates": factories, "push_down": False}},
        remotes=remotes,
    )
    with (
        local,
        gds.connect(site.factory_of("on")) as on,
        gds.connect(site.factory_of("off")) as off,
    ):
        yield Oracle(local, on, off, factories, remotes)


def _whole_tables():
    local = duckdb.connect(config={"threads": 1, "delim_join_as_cte": False})
    local.execute("attach ':memory:' as f; create schema kept; create schema files; create schema world")
    for name in _DATABASES:
        local.execute(random_tables.in_duckdb(name))
        local.execute(f"create schema f.{name}; create table f.{name}.u as from memory.{name}.u")
    local.execute("create table kept.result as from pg.u")
    local.execute('create table files."u.parquet" as select * replace (e::text as e, b = 1 as b) from my.u')
    for table, parts in _FRAGMENTS.items():
        columns = ", ".join(SOURCES["fragments"][f"world.{table}"])
        rows = (f"select {columns} from {name}.{table} where {condition}" for name, condition in parts.items())
        local.execute(f"create table world.{table} as {' union all '.join(rows)}")
    return local
