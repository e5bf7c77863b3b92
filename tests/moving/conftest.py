"""One site for a module's tests, with two databases and a folder."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from itertools import count

import pytest

import gds

_FROGS = "create table {0} (id integer primary key, name text); insert into {0} values (1, 'Ada'), (2, ''), (3, null);"


@dataclass
class Pond:
    site: object
    paths: dict
    store: object
    numbers: object

    def factory(self, resource="source"):
        return self.site.factory_of(resource)

    def sql(self, script, resource="source"):
        with closing(sqlite3.connect(self.paths[resource], timeout=30)) as database:
            database.executescript(script)

    def rows(self, table, resource="copy"):
        with closing(sqlite3.connect(self.paths[resource], timeout=30)) as database:
            return database.execute(f"select * from {table} order by 1").fetchall()

    def new_table(self):
        self.sql(_FROGS.format(name := f"frogs{next(self.numbers)}"))
        return name

    def jobs(self):
        return gds.Jobs(self.site.url).states()


@pytest.fixture(scope="module")
def shared_pond(start_module_site, make_sqlite, new_store):
    paths, store = {it: make_sqlite("create table other (n)") for it in ("source", "copy")}, new_store("file")
    resources = {name: dict.fromkeys(("url", "write_url"), f"sqlite:///{path}") for name, path in paths.items()}
    limits = {"retry_seconds": 0.05, "change_seconds": 0.1, "shortest_change_seconds": 0.1}
    return Pond(
        start_module_site(resources=resources, remotes={"store": store.remote}, **limits), paths, store, count()
    )


@pytest.fixture
def pond(shared_pond):
    """It has no jobs."""
    yield shared_pond
    for state in reversed(shared_pond.jobs()):
        gds.Job(state.id).drop()
