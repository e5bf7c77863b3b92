"""A database with 2,000 tables against one with 200: its `databaseSchema`, and a search of the registry."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from lxml import etree

from benchmarks.measuring import Disagreement, Figure, Side, Target
from benchmarks.stage import Site, Stage
from gds.soap import addresses
from tests import calls
from tests.servers.mariadb import mariadb_server

_COUNTS = (2000, 200)
_SCHEMA = "<o:queryByServiceDataNames><o:name>databaseSchema</o:name></o:queryByServiceDataNames>"
_SEARCH = "<g:queryRegistry><g:keyword>sample</g:keyword><g:column>t0199.weight</g:column></g:queryRegistry>"
# Each run asks this often, so that the start of curl does not hide the difference.
_TIMES = 5


def figures(stage: Stage) -> Iterator[Figure]:
    for product, make in (("PostgreSQL", _in_postgresql), ("SQLite", _in_sqlite), ("MariaDB", _in_mariadb)):
        with ExitStack() as stack:
            sites = [stack.enter_context(stage.site(make(stage, count))) for count in _COUNTS]
            for work, query in (("`databaseSchema`", _SCHEMA), ("Registry search", _SEARCH)):
                sides = [_asking(site, query) for site in sites]
                with stage.outputs(*sides) as replies:
                    for reply, count in zip(replies, _COUNTS, strict=True):
                        _check(reply, count)
                yield stage.measure(f"{work}, 2,000 tables", "200 tables", product, sides[0], sides[1], Target(12))


def definitions(count: int) -> Iterator[str]:
    """Each table has ten columns and a key, and refers to the one before it."""
    columns = "sample varchar(40) not null, note text, weight numeric(9, 3), a integer, b integer, c bigint, day date"
    for number in range(count):
        link = f"foreign key (parent) references t{max(number - 1, 0):04} (id)"
        yield f"create table t{number:04} (id integer primary key, parent integer, score real, {columns}, {link})"


def _in_postgresql(stage: Stage, count: int) -> str:
    database, statements = stage.postgres.create_database(), list(definitions(count))
    # One transaction could not hold the locks of them all.
    for start in range(0, count, 200):
        stage.postgres.execute(";".join(statements[start : start + 200]), database)
    stage.postgres.execute("grant select on all tables in schema public to reader", database)
    return str(stage.postgres.url(database))


def _in_mariadb(stage: Stage, count: int) -> str:
    server = stage.enter_context(mariadb_server())
    return str(server.url(server.create_database(";".join(definitions(count)))))


def _in_sqlite(stage: Stage, count: int) -> str:
    with closing(sqlite3.connect(file := stage.scratch / f"tables-{count}.db")) as connection:
        connection.executescript(";".join(["begin", *definitions(count), "commit"]))
    return f"sqlite:///{file}"


def _asking(site: Site, query: str) -> Side:
    address = site.factory if query == _SCHEMA else addresses.registry_of(site.factory)
    message = calls.envelope(f"<o:findServiceData><o:queryExpression>{query}</o:queryExpression></o:findServiceData>")
    command = site.curl("-H", "Content-Type: text/xml", "--data-binary", message, *[address] * _TIMES)
    return Side(command, [site.process])


def _check(replies: Path, count: int) -> None:
    expected = [(f"t{number:04}", 10) for number in range(count)]
    documents = [b"<?xml" + it for it in replies.read_bytes().split(b"<?xml")[1:]]
    tables = [etree.fromstring(it).findall(".//{*}table") for it in documents]
    if [[(it.get("name"), len(it.findall("{*}column"))) for it in own] for own in tables] != [expected] * _TIMES:
        raise Disagreement(f"The replies do not list the {count} tables.")
