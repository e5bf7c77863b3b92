"""Queries by primary key from several clients at once, against Datasette's JSON, on the same SQLite file."""

import csv
import json
import random
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import urlencode, urlsplit

from lxml import etree

from benchmarks import callers
from benchmarks.measuring import Disagreement, Figure, Side, Target
from benchmarks.stage import PEERS, Site, Stage
from tests import calls
from tests.servers.programs import eventually, free_port, listening

CLIENTS = 8
_EACH = 125
_ROWS = 10_000
_BY_KEY = "select * from bench where id = "
_DECLARED = {"bigint": "integer", "integer": "integer", "double precision": "real", "numeric": "real"}


def figures(stage: Stage) -> Iterator[Figure]:
    every = random.Random(0).sample(range(1, _ROWS + 1), CLIENTS * _EACH)
    keys = [every[start : start + _EACH] for start in range(0, len(every), _EACH)]
    for shape in stage.shapes:
        file = _sqlite_file(stage, shape)
        with stage.site(f"sqlite:///{file}") as site, _datasette(file) as (port, process), ExitStack() as stack:
            sessions = [stack.enter_context(site.session()) for _ in keys]
            posts = [[_perform(site, it, key) for key in own] for it, own in zip(sessions, keys, strict=True)]
            ours = _load(stage, urlsplit(site.factory).port or 0, posts, site.process)
            # Datasette has two ways to give a row, and the quicker one counts.
            forms = [[[_get(form(key)) for key in own] for own in keys] for form in (_row_page, _query_page)]
            peer = min((_load(stage, port, gets, process) for gets in forms), key=lambda it: it.run().seconds)
            with stage.outputs(ours, peer) as outputs:
                own, theirs = ([it for client in json.loads(path.read_text()) for it in client] for path in outputs)
            rows = list(map(_rows_in, own))
            if rows != list(map(json.loads, theirs)) or [row["id"] for (row,) in rows] != every:
                raise Disagreement("The rows differ.")
            work = f"{len(every):,} primary-key queries as JSON, {CLIENTS} clients"
            yield stage.measure(work, "Datasette's JSON", shape, ours, peer, Target.times_as_fast(1.5))


def _sqlite_file(stage: Stage, shape: str) -> Path:
    database, file = stage.database(shape), stage.scratch / f"keys-{shape}" / "data.db"
    listed = "select column_name, data_type from information_schema.columns where table_name = 'bench'"
    columns = stage.postgres.execute(f"{listed} order by ordinal_position", database)
    declared = ", ".join(f"{name} {_DECLARED.get(kind, 'text')}" for name, kind in columns)
    export = [*stage.psql(database), "-c", f"copy (select * from bench where id <= {_ROWS}) to stdout (format csv)"]
    file.parent.mkdir()
    with subprocess.Popen(export, stdout=subprocess.PIPE, text=True) as copy, closing(sqlite3.connect(file)) as sqlite:
        sqlite.execute(f"create table bench ({declared}, primary key (id))")
        values = ", ".join(["nullif(?, '')"] * len(columns))
        sqlite.executemany(f"insert into bench values ({values})", csv.reader(copy.stdout))
        sqlite.commit()
    return file


@contextmanager
def _datasette(file: Path) -> Iterator[tuple[int, int]]:
    """Its port and its process. Its guide to performance advises the immutable mode."""
    command = [PEERS / "datasette", "--immutable", file, "--host", "127.0.0.1", "--port", str(port := free_port())]
    command += ["--setting", "suggest_facets", "off"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: listening(port))
            yield port, process.pid
        finally:
            process.terminate()


def _load(stage: Stage, port: int, requests: list[list[str]], server: int) -> Side:
    with NamedTemporaryFile("w", dir=stage.scratch, delete=False) as file:
        json.dump(requests, file)
    return Side([sys.executable, callers.__file__, str(port), file.name], [server])


def _perform(site: Site, session: str, key: int) -> str:
    message = calls.perform_message(calls.query(f"{_BY_KEY}?", str(key), output="jsonStream")).decode()
    headers = f"Authorization: Bearer {site.token}\r\nContent-Type: text/xml\r\nContent-Length: {len(message)}"
    return f"POST {urlsplit(session).path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{headers}\r\n\r\n{message}"


def _get(page: str) -> str:
    return f"GET {page} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"


def _row_page(key: int) -> str:
    return f"/data/bench/{key}.json?_shape=array"


def _query_page(key: int) -> str:
    return "/data.json?" + urlencode({"sql": f"{_BY_KEY}:id", "id": key, "_shape": "array"})


def _rows_in(reply: str) -> list[dict[str, object]]:
    response = etree.fromstring(reply.encode()).find(".//{*}gridDataServiceResponse")
    if response[-1].get("status") != "COMPLETED":
        raise Disagreement("The reply is not whole.")
    return list(map(json.loads, response[0].text.splitlines()))
