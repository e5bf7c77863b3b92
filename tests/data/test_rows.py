"""Queries, tables and published requests by their plain addresses."""

import io
import json
import socket
from types import SimpleNamespace
from urllib.parse import urlsplit

import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests
from lxml import etree

import gds
from gds.soap import data_addresses
from gds.soap.data_addresses import query_url, request_url, table_url
from tests import calls
from tests.audit import records
from tests.servers.programs import eventually, free_port

ODD = 'a/b.c "d" é?%;'
TABLES = f"""
    create table frogs (id int primary key, name text);
    insert into frogs values (1, 'Rana'), (2, e'a,\\n"b" 🐸');
    create schema old; create table old.frogs as select 0 as id; create table old.toads as select 5 as id;
    create table "old.frogs" as select 'dotted' as kind; create table "{ODD.replace('"', '""')}" as select 1 as "a?";
    grant usage on schema old to reader; grant select on all tables in schema public, old to reader;
    create table staff as select 'Ann' as name, 100 as pay; grant select (name) on staff to reader;
    create table secret as select 1 as n;
"""
FROGS = [{"id": 1, "name": "Rana"}, {"id": 2, "name": 'a,\n"b" 🐸'}]
BY_ID = """<request name="{}"><parameter name="{parameter}"/><sqlQueryStatement name="q">
    <sqlParameter position="1" from="{parameter}"/><expression>select * from frogs where id &lt;= ?</expression>
    <webRowSetStream name="rows"/></sqlQueryStatement>{more}</request>"""
PUBLISHED = [
    BY_ID.format("upTo", parameter="last", more=""),
    BY_ID.format("streamed", parameter="request", more=calls.stream()),
    BY_ID.format("counted", parameter="last", more=calls.transform(calls.stylesheet("rows"))),
    BY_ID.format(
        "kept", parameter="last", more='<deliverToResource name="k"><fromLocal from="rows"/></deliverToResource>'
    ),
]
WRITING = """<request name="add" run="false"><sqlUpdateStatement name="u">
    <expression>insert into t values (1)</expression><resultStream name="n"/></sqlUpdateStatement></request>"""
XPATH = """<request name="titles" run="false"><xPathStatement name="x"><expression>//title</expression>
    <resourceSetStream name="found"/></xPathStatement></request>"""


def workbook_rows(data):
    names, *rows = openpyxl.load_workbook(io.BytesIO(data)).active.values
    return [dict(zip(names, row, strict=True)) for row in rows]


def rowset_rows(data):
    return [{"id": int(row[0].text), "name": row[1].text} for row in etree.fromstring(data).iter("{*}currentRow")]


READERS = {
    "csv": lambda data: pl.read_csv(data).to_dicts(),
    "json": json.loads,
    "jsonl": lambda data: list(map(json.loads, data.splitlines())),
    "arrow": lambda data: pa.ipc.open_stream(data).read_all().to_pylist(),
    "parquet": lambda data: pq.read_table(pa.BufferReader(data)).to_pylist(),
    "xlsx": workbook_rows,
    "xml": rowset_rows,
}


@pytest.fixture(scope="module")
def grid(start_module_site, postgres, make_sqlite, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("rows"), free_port()
    for name in ("files", "papers"):
        (folder / name).mkdir()
    (folder / "files/frogs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in FROGS))
    (folder / "papers/one.xml").write_text("<paper><title>Calls</title></paper>")
    for name, published in {"pond": PUBLISHED, "lite": [WRITING], "papers": [XPATH]}.items():
        (folder / f"{name}.xml").write_text(calls.document(*published))
    pond, lite = postgres.url(postgres.create_database(TABLES)), f"sqlite:///{make_sqlite('create table t (n)')}"
    sources = {name: f"http://127.0.0.1:{port}/ogsa/services/ogsadai/{name}" for name in ("pond", "files", "gone")}
    resources = {
        "pond": {"url": pond, "requests": ["pond.xml"]},
        "v1.csv": {"url": pond, "requests": ["pond.xml"], "free_sql": False},
        "lite": {"url": lite, "write_url": lite, "requests": ["lite.xml"], "writers": ["alice"]},
        "files": {"url": "files:files"},
        "papers": {"url": "xml:papers", "requests": ["papers.xml"]},
        "all": {"federates": sources},
    }
    resources = {name: settings | {"readers": ["alice"]} for name, settings in resources.items()}
    server = {"port": port, "owners": ["alice"]}
    site = start_module_site(resources=resources, folder=folder, server=server, message_megabytes=1)
    with requests.Session() as http:
        http.auth, http.trust_env = ("", token := site.token_for("alice")), False

        def get(path, method="GET", **options):
            return http.request(method, path if "://" in path else f"{site.url}/data/{path}", timeout=30, **options)

        yield SimpleNamespace(site=site, url=site.url, token=token, get=get)


def problem_in(reply, status):
    assert (reply.status_code, reply.headers["Content-Type"]) == (status, "application/problem+json"), reply.text
    assert reply.json()["status"] == status
    return reply.json()


@pytest.mark.parametrize("suffix", data_addresses.FORMATS)
def test_a_query_a_table_and_a_published_request_give_the_same_rows_in_each_format(grid, suffix):
    for address in (
        query_url(grid.url, "pond", suffix, "select * from frogs where id <= ?", ["2"]),
        table_url(grid.url, "pond", suffix, "frogs"),
        request_url(grid.url, "v1.csv", suffix, "upTo", {"last": "2"}),
        request_url(grid.url, "pond", suffix, "streamed", {"request": "2"}),
    ):
        reply, head = grid.get(address), grid.get(address, "HEAD")
        assert READERS[suffix](reply.content) == FROGS
        assert reply.headers["Content-Disposition"].endswith(f'.{suffix}"')
        assert reply.headers["Cache-Control"] == "no-store"
        assert all(head.headers[name] == reply.headers[name] for name in ("Content-Type", "Content-Disposition"))
        assert "Content-Length" not in head.headers


@pytest.mark.parametrize(
    "path",
    [
        "all/pond/frogs.json",
        "all/pond.frogs.json",
        "all/files/frogs.jsonl.json",
        "all.json?sql=select * from pond.frogs",
        'files.json?sql=select * from "frogs.jsonl"',
    ],
)
def test_federations_and_folders_answer_though_another_source_is_missing(grid, path):
    assert grid.get(path).json() == FROGS


@pytest.mark.parametrize("count", [0, 1, 33, 100_000])
def test_json_is_one_array(grid, count):
    rows = grid.get("pond.json", params={"sql": f"select i, e'\\n' as s from generate_series(1, {count}) i"}).json()
    assert rows == [{"i": i, "s": "\n"} for i in range(1, count + 1)]


def test_json_is_one_array_around_a_long_value(grid):
    sql = "select repeat(e'a\\n', i) as s from unnest(array[1, 3000000, 2]) i"
    assert grid.get("pond.json", params={"sql": sql}).json() == [{"s": "a\n" * i} for i in (1, 3_000_000, 2)]


@pytest.mark.parametrize(
    ("path", "csv"),
    [
        ("public/frogs.csv", "id,name\n1,Rana\n"),
        ("old/frogs.csv", "id\n0\n"),
        ("old.toads.csv", "id\n5\n"),
        ("old.frogs.csv", "kind\ndotted\n"),
        ("staff.csv", "name\nAnn\n"),
    ],
)
def test_a_table_is_found_by_its_schema_and_gives_its_granted_columns(grid, path, csv):
    assert grid.get(f"pond/{path}").text.startswith(csv)


def test_a_table_of_mariadb_has_its_invisible_columns(start_site, mariadb):
    script = "create table `a``?b` (n int, h int invisible default 2); insert into `a``?b` values (1)"
    site = start_site(mariadb.url(mariadb.create_database(script)))
    assert requests.get(table_url(site.url, "data", "json", "a`?b")).json() == [{"n": 1, "h": 2}]


def test_any_name_has_an_address_and_a_safe_file_name(grid):
    reply = grid.get(table_url(grid.url, "pond", "csv", ODD))
    assert reply.text == "a?\n1\n"
    assert reply.headers["Content-Disposition"] == (
        "attachment; filename=\"a_b.c _d_ ____.csv\"; filename*=UTF-8''a_b.c%20_d_%20%C3%A9_%25%3B.csv"
    )


def test_parameters_keep_their_order_and_their_types(grid):
    given = [("param:text", "7"), ("param:integer", "7"), ("param:double", "7"), ("param:binary", "\\x00ff")]
    given += [("param:null", ""), ("param", "' or\x01 +&"), ("param:boolean", "true"), ("param", "")]
    fields = [("sql", f"select {', '.join(f'? as c{index}' for index in range(len(given)))}"), *given]
    for reply in (grid.get("lite.json", params=fields), grid.get("lite.json", "POST", data=fields)):
        values = list(reply.json()[0].values())
        assert values == ["7", 7, 7.0, {"base64": "AP8="}, None, "' or\x01 +&", 1, ""]
        assert isinstance(values[2], float)
    assert grid.get(request_url(grid.url, "pond", "json", "upTo", {"last": None})).json() == []


def test_as_text_lets_a_typed_format_have_any_value(grid):
    address = query_url(grid.url, "pond", "parquet", "select 'infinity'::date as day")
    assert "day" in problem_in(grid.get(address), 422)["detail"]
    assert READERS["parquet"](grid.get(f"{address}&asText=day").content) == [{"day": "infinity"}]


def test_a_published_result_that_is_not_rows_comes_as_it_is(grid):
    assert grid.get("pond.bin?request=counted&last=2").text == "rows"
    assert etree.fromstring(grid.get("papers.xml?request=titles").content).findtext(".//title") == "Calls"


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("", 404, "names no resource"),
        ("%FF.csv", 404, "no resource '\\udcff'"),
        ("pond.csv", 400, "?sql=SQL"),
        ("files/frogs.jsonl?format=csv", 400, "no field 'format'"),
        ("files/frogs.jsonl?sql=select 1", 400, "no field 'sql'"),
        ("files/?recursive=true", 400, "no field 'recursive'"),
        ("files/?format=csv&recurse=true", 400, "no field 'recurse'"),
        ("files/?format=csv&recursive=1", 400, "true or false"),
        ("pond?sql=select 1", 404, "names no format"),
        ("pond/frogs", 404, "names no format"),
        ("pond/", 404, "old/toads"),
        ("lite", 404, "Its tables are t."),
        ("files/a%2F..", 400, "from the top down"),
        ("pond.tsv?sql=select 1", 404, "no format 'tsv'"),
        ("pond.bin?sql=select 1", 404, "no format 'bin'"),
        ("pound.csv?sql=select 1", 404, "Did you mean 'pond'"),
        ("pond.csv?sql=select nonsense", 400, "nonsense"),
        ("pond.csv?sql=select 1/0", 400, "division by zero"),
        ("pond.csv?sql=select 1&sql=select 2", 400, "'sql' is given 2 times"),
        ("pond.csv?sql=select '%FF'", 400, "UTF-8"),
        ("pond.csv?sql=select %00", 400, "sql-error"),
        ("pond.csv?sql=select ?", 400, "takes 1 parameter"),
        ("pond.csv?sql=select ?&param:int=1", 400, "no type 'int'"),
        ("pond.csv?sql=select ?&param:integer=x", 400, "Parameter 1 is not valid as integer"),
        ("pond.csv?sql=select ?&param:null=x", 400, "takes no value"),
        ("pond.arrow?sql=select 1&asText=other", 400, "other"),
        ("pond.csv?sql=select 1&limit=5", 400, "no field 'limit'"),
        ("pond/frogs.csv?id=1", 400, "no field 'id'"),
        ("pond/frog.csv", 404, "Did you mean 'frogs'"),
        ("pond/toads.csv", 404, "old/toads"),
        ("pond/secret.csv", 404, "no table 'secret'"),
        ("pond/a%00%FF.csv", 404, "no table"),
        ("lite/a%00%FF.csv", 404, "no table"),
        ("pond/a/b/frogs.csv", 404, "no table 'a/b/frogs'"),
        ("all/pond/frog.csv", 404, "pond.frogs"),
        ("all/files/a%00%FF.csv.csv", 404, "no table"),
        ("all/gone/frogs.csv", 502, "gone"),
        ("papers.csv?sql=select 1", 400, "does not apply"),
        ("pond.csv?request=upto", 404, "Did you mean 'upTo'"),
        ("pond.csv?request=upTo", 400, "'last' has no value"),
        ("pond.csv?request=upTo&last=1&lats=2", 400, "no parameter 'lats'"),
        ("pond.csv?request=upTo&last=1&last=2", 400, "given twice"),
        ("pond.csv?request=counted&last=1", 404, ".bin"),
        ("v1.csv.csv?sql=select 1", 403, "only the requests"),
        ("v1.csv/frogs.csv", 403, "only the requests"),
    ],
)
def test_bad_input_gets_a_problem_that_names_the_cause(grid, path, status, cause):
    assert cause in " ".join(map(str, problem_in(grid.get(path), status).values()))


def test_a_body_must_be_a_form_within_the_limit(grid):
    problem_in(grid.get("pond.csv", "POST", json={"sql": "select 1"}), 415)
    assert "message_megabytes" in problem_in(grid.get("pond.csv", "POST", data={"sql": "x" * 1_100_000}), 413)["detail"]


def test_an_address_that_is_too_long_is_told_to_use_a_form(grid):
    reply = grid.get("pond.csv", params={"sql": "select 1".ljust(66_000)})
    assert reply.status_code == 414 and "POST" in reply.text


@pytest.mark.parametrize("path", ["pond/frogs.csv", "files/?format=csv"])
def test_rows_cannot_be_resumed(grid, path):
    whole = grid.get(path).content
    for headers in ({"Range": "bytes=0-"}, {"Range": "bytes=0-1"}, {"Range": "bytes=5-", "If-Range": '"x"'}):
        assert grid.get(path, headers=headers).content == whole
    for part in ("5-", "-5", "0-1,5-"):
        assert "resumed" in problem_in(grid.get(path, headers={"Range": f"bytes={part}"}), 400)["detail"]


def test_the_addresses_only_read(grid):
    problem_in(grid.get("lite.csv", "POST", data={"sql": "insert into t values (1) returning n"}), 400)
    for address in ("lite.xml?request=add", "pond.xml?request=kept&last=1"):
        assert "only reads" in problem_in(grid.get(address, "POST"), 403)["detail"]
    for method in ("PUT", "DELETE", "POST"):
        problem_in(reply := grid.get("lite/t.csv", method, data=b"n\n1\n"), 405)
        assert reply.headers["Allow"] == "GET, HEAD"
    assert grid.get("lite/t.json").json() == []


def test_a_request_has_one_audit_record_and_leaves_nothing_else(grid, caplog):
    container = grid.site.site.container
    instances, before = container.held_instances(), len(records.of(grid.site))
    with caplog.at_level("DEBUG", "gds"):
        reply = grid.get("pond.parquet?sql=select 'needle'")
        grid.get("pond.parquet?sql=select 'needle'", "HEAD")
    record = records.last(grid.site)
    records.has(record, user="alice", resource="pond", service="/data/pond", outcome="completed", rows=1)
    records.has(record["parts"][0], **records.measures(reply.content))
    assert "needle" in records.document_of(grid.site, record)
    # Those that the federation has kept for other tests may end meanwhile.
    assert set(container.held_instances()) <= set(instances) and len(records.of(grid.site)) == before + 1
    assert caplog.records and not any("needle" in str(vars(line)) for line in caplog.records)


def test_the_rows_are_those_that_a_session_gives(grid):
    sql = "select i, i / 7.0 as d, now()::date as day, md5(i::text) from generate_series(1, 100000) i"
    with gds.connect(grid.site.factory_of("pond"), token=grid.token) as session:
        assert grid.get("pond.csv", params={"sql": sql}).content == b"".join(session.export(sql))


def asking(grid, sql):
    connection = socket.create_connection(("127.0.0.1", urlsplit(grid.url).port))
    target = query_url("", "pond", "csv", sql)
    connection.sendall(f"GET {target} HTTP/1.1\r\nAuthorization: Bearer {grid.token}\r\n\r\n".encode())
    return connection


def test_a_caller_who_hangs_up_stops_the_query(grid, postgres):
    with asking(grid, "select pg_sleep(61)"):
        eventually(lambda: postgres.running("pg_sleep(61)"))
    eventually(lambda: not postgres.running("pg_sleep(61)"))
    eventually(lambda: records.last(grid.site)["fault"] == "caller-gone")


def test_the_openapi_document_describes_the_addresses_of_rows(grid):
    described = requests.get(f"{grid.url}/openapi.json").json()
    problem = described["components"]["responses"]["problem"]["content"]["application/problem+json"]["schema"]
    names, fields = {"resource": "pond", "schema": "old", "table": "frogs"}, {"sql": "select ?", "param": ["1"]}
    tried = 0
    for path, item in described["paths"].items():
        choices = [it["schema"].get("enum") for it in item["parameters"] if it["name"] == "format"]
        for suffix in choices[0] if choices else ():
            address = described["servers"][0]["url"] + path.format(**names, format=suffix)
            asked = {"request": "counted", "last": "1"} if suffix == "bin" else {} if "table" in path else fields
            for method in item.keys() & {"get", "head", "post"}:
                reply = grid.get(address, method, **{"data" if method == "post" else "params": asked})
                listed = item["get"]["responses"][str(reply.status_code)]["content"]
                assert reply.headers["Content-Type"].partition(";")[0] in listed
                tried += 1
    assert tried == 8 * 3 + 7 * 2 * 2
    assert {*problem["required"]} < grid.get("pond/frog.csv").json().keys() <= problem["properties"].keys()
