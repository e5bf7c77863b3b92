"""The tables as SQLite files, and Datasette serving one."""

import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg2

from benchmarks.stage import PEERS, Stage
from tests.servers.programs import eventually, free_port, listening

# Any other type is TEXT.
_TYPES = {
    "bigint": "integer",
    "integer": "integer",
    "boolean": "integer",
    "double precision": "real",
    "numeric": "real",
}
_CASTS = {"boolean": "integer", "numeric": "float8", "date": "text", "timestamp without time zone": "text"}


@dataclass(frozen=True)
class Datasette:
    # Of the database. Its table is at `/bench`.
    url: str
    process: int


def sqlite_file(stage: Stage, shape: str) -> Path:
    """A copy of the table `bench` in this shape."""
    path = stage.scratch / f"{shape}.db"
    if path.exists():
        return path
    database = stage.database(shape)
    listed = stage.columns(shape)
    defined = ", ".join(f"{name} {_TYPES.get(kind, 'text')}" for name, kind in listed)
    selected = ", ".join(f"{name}::{_CASTS.get(kind, kind)}" for name, kind in listed)
    with closing(psycopg2.connect(stage.postgres.url(database))) as source, closing(sqlite3.connect(path)) as copy:
        rows = source.cursor("rows")
        rows.execute(f"select {selected} from bench")
        copy.execute(f"create table bench ({defined}, primary key (id))")
        copy.executemany(f"insert into bench values ({', '.join('?' * len(listed))})", rows)
        copy.commit()
    return path


@contextmanager
def datasette(file: Path) -> Iterator[Datasette]:
    """The file is declared immutable, as Datasette's advice on performance says. An export may be of any size."""
    port = free_port()
    settings = ["--setting", "max_csv_mb", "0", "--setting", "sql_time_limit_ms", "60000"]
    settings += ["--setting", "suggest_facets", "off"]
    command = [PEERS / "datasette", "serve", "--immutable", file, "--host", "127.0.0.1", "--port", str(port), *settings]
    with (
        file.with_suffix(".log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):
        try:
            eventually(lambda: listening(port), 60)
            yield Datasette(f"http://127.0.0.1:{port}/{file.stem}", server.pid)
        finally:
            server.kill()
