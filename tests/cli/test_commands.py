"""The `gds` command, as a process."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from importlib.metadata import version

import openpyxl
import pyarrow.parquet as pq
import pytest

import gds
from gds.cli.main import app
from tests import calls
from tests.servers.postgresql import PASSWORD
from tests.servers.process import GDS, gds_serve
from tests.servers.programs import eventually, free_port
from tests.servers.relays import cutting_relay

pytestmark = pytest.mark.slow


def run(*arguments, **options):
    return subprocess.run([*GDS, *map(str, arguments)], capture_output=True, text=True, **options)


def output(*arguments, **options):
    done = run(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def failure(*arguments, **options):
    done = run(*arguments, **options)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    assert PASSWORD not in done.stderr
    assert done.stdout == ""
    return done.stderr


def commands_under(command, *words):
    yield words
    for name, below in getattr(command, "commands", {}).items():
        yield from commands_under(below, *words, name)


@pytest.mark.parametrize("words", list(commands_under(app)), ids=" ".join)
def test_help_loads_neither_arrow_nor_the_server(words):
    command = [sys.executable, "-X", "importtime", *GDS[1:], *words, "--help"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True)
    assert " ".join([*words, "[OPTIONS]"]) in loaded.stdout
    assert "click" in loaded.stderr
    heavy = ("pyarrow", "gds.server", "spyne", "uvicorn", "sqlalchemy", "zeep", "pydantic", "requests", "rich")
    assert not [name for name in heavy if name in loaded.stderr]


@pytest.mark.parametrize(
    ("words", "needed"),
    [
        (["query", "select 1"], ()),
        (["query", f"{calls.ENDLESS} limit 5000", "--format", "parquet"], ()),
        (["query", f"{calls.ENDLESS} limit 5000"], ("pyarrow", "numpy")),
        (["schema"], ()),
        (["update", "delete from t"], ()),
        (["load", "t", "-"], ()),
    ],
    ids=lambda words: " ".join(words)[-30:],
)
def test_a_command_loads_no_heavy_library_that_it_does_not_need(start_site, make_sqlite, words, needed):
    url = f"sqlite:///{make_sqlite('create table t (n int)')}"
    site = start_site(resources={"data": {"url": url, "write_url": url, "writers": ["anyone"]}})
    command = [sys.executable, "-X", "importtime", *GDS[1:], words[0], site.factory, *words[1:]]
    report = subprocess.run(command, input=b"n\n1\n", capture_output=True, check=True).stderr.decode()
    loaded = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    heavy = {"pyarrow", "pyarrow.compute", "numpy", "pandas", "pydantic", "rich", "zeep", "httpx", "sqlalchemy"}
    assert "gds.client.session" in loaded
    assert loaded & {*heavy, "gds.server", "http.server"} == set(needed)


def test_reading_a_sites_audit_record_loads_no_state_database():
    code = "import sys, gds.cli.audit; print('sqlalchemy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_watch_needs_a_name():
    refused = subprocess.run([*GDS, "watch", "HANDLE"], capture_output=True, text=True)
    assert (refused.returncode, "Missing argument" in refused.stderr) == (2, True)


def test_version():
    assert output("--version").strip() == version("grid-data-service")


def test_find_and_schema_print_tables(site):
    assert output("find", site.url, "frog", "--column", "motif").splitlines()[2].split()[:4] == [
        "frogGenome",
        "SQLite",
        "4",
        site.factory,
    ]
    assert output("find", site.url, "toad") == ""
    lines = [" ".join(line.split()) for line in output("schema", site.factory).splitlines()]
    assert {"coverage (view)", "chromosome INTEGER no references chromosome.id", "motif VARCHAR(12) yes"} <= {*lines}


def test_schema_prints_names_as_sql_needs_them_in_any_locale(start_site, postgres):
    script = 'create table "Tümpel.A" (depth int, "pH" int); grant select on "Tümpel.A" to reader'
    factory = start_site(postgres.url(postgres.create_database(script))).factory
    lines = output("schema", factory, env=os.environ | {"PYTHONIOENCODING": "ascii"}).splitlines()
    assert [lines[0], lines[3].split()[0], lines[4].split()[0]] == ['public."T\\xfcmpel.A"', "depth", '"pH"']


def test_sql_may_start_with_a_comment_and_a_mistyped_option_is_still_refused(site):
    assert output("query", site.factory, "-- of mine\nselect 1=1 as n", "--format", "csv") == "n\n1\n"
    assert "--fromat" in failure("query", site.factory, "select 1", "--fromat", "csv")


def test_a_table_shows_every_value_for_what_it_is(site):
    sql = "select ? + 1 as n, column1 as v from (values (null), ('NULL'), (''), ('東京'), (char(27) || '[2J'))"
    assert output("query", site.factory, sql, "--param", "-11").splitlines() == [
        "  n  v",
        "---  -------",
        "-10  NULL",
        "-10  'NULL'",
        "-10  ''",
        "-10  東京",
        "-10  \\x1b[2J",
        "(5 rows)",
    ]


def test_the_format_is_named_or_follows_the_suffix(site, tmp_path):
    query = ["query", site.factory, "select 1 as n"]
    assert output(*query, "--format", "jsonl") == '{"n":1}\n'
    assert output(*query, "-o", tmp_path / "a.PARQUET", "--as-text", "n") == ""
    assert pq.read_table(tmp_path / "a.PARQUET").to_pylist() == [{"n": "1"}]
    assert output(*query, "--format", "csv", "-o", "/dev/stdout") == "n\n1\n"
    assert output(*query, "-o", tmp_path / "a.xlsx") == ""
    assert list(openpyxl.load_workbook(tmp_path / "a.xlsx").active.values) == [("n",), (1,)]
    assert "give --format" in failure(*query, "-o", tmp_path / "a.xls")
    assert "absent/a.csv: No such file" in failure(*query, "-o", tmp_path / "absent/a.csv")


def test_a_failed_query_leaves_the_old_file(site, tmp_path):
    (file := tmp_path / "a.csv").write_text("old")
    sql = f"select abs(-9223372036854775807 - (i = 500000)) from ({calls.ENDLESS})"
    assert "integer overflow" in failure("query", site.factory, sql, "-o", file)
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "old")


@pytest.mark.parametrize("ending", [b"", b"0\r\n\r\n"], ids=["cut", "cut and closed properly"])
def test_a_proxy_that_cuts_after_a_line_end_leaves_no_file(start_site, sample, tmp_path, ending):
    outer, inner = free_port(), free_port()
    site = start_site(
        resources={"data": sample | {"readers": ["anyone"]}},
        server={"port": inner, "public_url": f"http://127.0.0.1:{outer}"},
    )
    with cutting_relay(outer, inner, ending):
        assert "broke" in failure("query", site.factory, f"{calls.ENDLESS} limit 400000", "-o", tmp_path / "a.csv")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_long_result_shows_progress_and_an_interrupt_cleans_up(start_site, tmp_path, stop):
    site, (screen, terminal) = start_site(), pty.openpty()
    command = [*GDS, "query", site.factory, calls.ENDLESS, "-o", tmp_path / "a.csv"]
    # A shell starts a background job with SIGINT ignored, and children inherit that.
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}, preexec_fn=heeding) as process:
        os.close(terminal)
        shown = b""
        while b"MB/s" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(stop)
        with suppress(OSError):
            while data := os.read(screen, 4096):
                shown += data
    os.close(screen)
    assert (process.returncode, b"Traceback" in shown, list(tmp_path.iterdir())) == (128 + stop, False, [])
    assert not site.site.container.find(site.site.container.path_of(site.factory)).instances


def test_a_closed_pipe_ends_the_query_quietly(site):
    command = [*GDS, "query", site.factory, calls.ENDLESS, "--format", "csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"i,'some text'\n"
        process.stdout.close()
        assert process.stderr.read() == b""


def test_perform_prints_or_saves_results(site, tmp_path):
    one = calls.query("select 1 as a")
    two = calls.document(one, calls.query("select 2 as b", name="p", to="../b"))
    assert output("perform", site.factory, "-", input=calls.document(one, calls.stream())) == "a\n1\n"
    assert "several results" in failure("perform", site.factory, "-", "-o", tmp_path / "file", input=two)
    output("perform", site.factory, "-", "-o", f"{tmp_path}/new/", input=two)
    assert {it.name: it.read_text() for it in tmp_path.rglob("*") if it.is_file()} == {
        "rows": "a\n1\n",
        "%2E.%2Fb": "b\n2\n",
    }
    assert "line 2: The XML is malformed" in failure("perform", site.factory, "-", input="<a>\n</b>")
    assert "No such file" in failure("perform", site.factory, tmp_path / "absent.xml")


def test_serve_takes_a_url_a_file_or_nothing(empty_postgres_url, make_sqlite, tmp_path):
    file = make_sqlite("create table t (n)").rename(tmp_path / "my pond?.sqlite3")
    for source, name in [
        ([empty_postgres_url], empty_postgres_url.rpartition("/")[2]),
        ([file], "my_pond_"),
        ([], "frogGenome"),
    ]:
        with gds_serve(*source, "--port", 0, stderr=subprocess.PIPE) as server:
            assert [(it.resource, it.factory) for it in gds.find(server.registry)] == [(name, server.factory)]
            server.process.send_signal(signal.SIGINT)
            assert (server.process.stderr.read(), server.process.wait()) == ("", 0)


def test_a_session_outlives_a_restart_without_a_configuration_file(tmp_path):
    arguments, environment = ["--port", free_port()], os.environ | {"XDG_STATE_HOME": str(tmp_path)}
    with gds_serve(*arguments, env=environment) as server:
        handle = calls.create(server.factory)
        assert "Address already in use" in failure("serve", *arguments, env=environment)
    with gds_serve(*arguments, env=environment):
        eventually(lambda: calls.status(handle) == "IDLE")


def test_serve_refuses_what_it_cannot_do_safely():
    assert "other machines can reach the site" in failure("serve", "--host", "192.0.2.1", "--port", 0)
    assert "Connection refused" in failure("serve", f"postgresql://u:{PASSWORD}@127.0.0.1:{free_port()}/d", "--port", 0)
    assert "neither a file nor" in failure("serve", f"postgresql:/u:{PASSWORD}@127.0.0.1/d", "--port", 0)
