"""Queries by primary key from several clients at once, against Datasette's JSON, on the same SQLite file."""

import json
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from tempfile import NamedTemporaryFile
from urllib.parse import urlencode, urlsplit

from lxml import etree

from benchmarks import callers
from benchmarks.datasette import datasette, sqlite_file
from benchmarks.measuring import Disagreement, Figure, Side, Target
from benchmarks.stage import Site, Stage
from gds.soap.data_addresses import query_url
from tests import calls

CLIENTS = 8
_EACH = 125
_ROWS = 10_000
_BY_KEY = "select * from bench where id = "


def figures(stage: Stage) -> Iterator[Figure]:
    every = random.Random(0).sample(range(1, _ROWS + 1), CLIENTS * _EACH)
    keys = [every[start : start + _EACH] for start in range(0, len(every), _EACH)]
    for shape in stage.shapes:
        file = sqlite_file(stage, shape)
        with stage.site(f"sqlite:///{file}") as site, datasette(file) as served, ExitStack() as stack:
            sessions = [stack.enter_context(site.session()) for _ in keys]
            posts = [[_perform(site, it, key) for key in own] for it, own in zip(sessions, keys, strict=True)]
            port = urlsplit(site.factory).port or 0
            by_soap = _load(stage, port, posts, site.process)
            by_address = _load(stage, port, [[_by_address(site, key) for key in own] for own in keys], site.process)
            # Datasette has two ways to give a row, and the quicker one counts.
            url = urlsplit(served.url)
            forms = [[[_get(url.path + form(key)) for key in own] for own in keys] for form in (_row_page, _query_page)]
            peers = (_load(stage, url.port or 0, gets, served.process) for gets in forms)
            peer = min(peers, key=lambda it: it.run().seconds)
            with stage.outputs(by_soap, by_address, peer) as outputs:
                soap, *plain = ([it for client in json.loads(path.read_text()) for it in client] for path in outputs)
            rows = list(map(_rows_in, soap))
            if any(rows != list(map(json.loads, it)) for it in plain) or [row["id"] for (row,) in rows] != every:
                raise Disagreement("The rows differ.")
            for how, ours, most in (("as JSON", by_soap, 1), ("by plain address", by_address, 0.67)):
                work = f"{len(every):,} primary-key queries {how}, {CLIENTS} clients"
                yield stage.measure(work, "Datasette's JSON", shape, ours, peer, Target(most))


def _load(stage: Stage, port: int, requests: list[list[str]], server: int) -> Side:
    with NamedTemporaryFile("w", dir=stage.scratch, delete=False) as file:
        json.dump(requests, file)
    return Side([sys.executable, callers.__file__, str(port), file.name], [server])


def _perform(site: Site, session: str, key: int) -> str:
    message = calls.perform_message(calls.query(f"{_BY_KEY}?", str(key), output="jsonStream")).decode()
    headers = f"Authorization: Bearer {site.token}\r\nContent-Type: text/xml\r\nContent-Length: {len(message)}"
    return f"POST {urlsplit(session).path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{headers}\r\n\r\n{message}"


def _by_address(site: Site, key: int) -> str:
    return _get(query_url("", "data", "json", f"{_BY_KEY}?", [str(key)]), f"Authorization: Bearer {site.token}\r\n")


def _get(page: str, headers: str = "") -> str:
    return f"GET {page} HTTP/1.1\r\nHost: 127.0.0.1\r\n{headers}\r\n"


def _row_page(key: int) -> str:
    return f"/bench/{key}.json?_shape=array"


def _query_page(key: int) -> str:
    return ".json?" + urlencode({"sql": f"{_BY_KEY}:id", "id": key, "_shape": "array"})


def _rows_in(reply: str) -> list[dict[str, object]]:
    response = etree.fromstring(reply.encode()).find(".//{*}gridDataServiceResponse")
    if response[-1].get("status") != "COMPLETED":
        raise Disagreement("The reply is not whole.")
    return list(map(json.loads, response[0].text.splitlines()))
