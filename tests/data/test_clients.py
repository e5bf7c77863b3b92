"""Plain addresses read by real curl, pandas, R and LibreOffice."""

import csv
import json
import subprocess
import sys
from types import SimpleNamespace
from urllib.request import urlopen

import polars as pl
import pyarrow as pa
import pytest

from gds.soap.data_addresses import query_url
from tests.manual import SITE, Reader, fenced
from tests.servers.certificates import certificates
from tests.servers.programs import free_port, program
from tests.servers.spark import spark_python
from tests.state.sites import example_nginx

# About 7 MB in each format, so the reply has begun when its last row fails.
WHOLE = "select i, sha256(i::text::bytea)::text || md5(i::text) as t from generate_series(1, {rows}) i"
ROWS = 120_000
CUT = WHOLE.format(rows=ROWS).replace(" from", f", 1 / ({ROWS} - i) as n from")
PANDAS = """
import sys, pandas
for address in sys.argv[1:]:
    suffix = address.partition("?")[0].rpartition(".")[2]
    options = {"lines": True} if suffix == "jsonl" else {}
    try:
        print(len(getattr(pandas, f"read_{suffix.removesuffix('l')}")(address, **options)))
    except Exception as error:
        print(type(error).__name__)
"""
R = 'for (address in commandArgs(TRUE)) cat(tryCatch(nrow(read.csv(address)), error = function(e) "error"), "")'


@pytest.fixture(scope="module")
def grid(start_module_site, sample, empty_postgres_url):
    resources = {"frogGenome": sample | {"readers": ["ann"]}, "pg": {"url": empty_postgres_url, "readers": ["anyone"]}}
    site = start_module_site(resources=resources, server={"port": (port := free_port())})

    def address(suffix, sql):
        return query_url(site.url, "pg", suffix, sql)

    return SimpleNamespace(url=site.url, port=port, token=site.token_for("ann"), address=address)


def run(*command):
    return subprocess.run(command, capture_output=True, check=True, text=True).stdout


def curl(*arguments):
    return subprocess.run([program("curl", "curl"), "-sf", "--noproxy", "*", *arguments], capture_output=True)


def rscript():
    return program("Rscript", "r-base-core")


@pytest.mark.parametrize("options", [[], ["--http1.0"], ["--compressed", "-H", "Accept-Encoding: gzip, identity;q=0"]])
def test_curl_sees_a_cut_and_its_cause(grid, options):
    done = curl(*options, grid.address("csv", CUT))
    assert done.returncode == 18
    assert done.stdout.splitlines()[-1].startswith(b'"The result is cut off here. sql-error: ')
    assert b"division by zero" in done.stdout[-200:]


def test_a_saved_arrow_stream_that_was_cut_does_not_load(grid):
    done = curl(grid.address("arrow", CUT))
    assert done.returncode == 18
    with pytest.raises((pa.ArrowInvalid, OSError)):
        pa.ipc.open_stream(done.stdout).read_all()


def test_polars_is_told_to_download_the_rows_whole(grid):
    with pytest.raises(OSError, match="urlopen"):
        pl.read_parquet(address := grid.address("parquet", "select 1 as n"))
    with urlopen(address) as reply:
        assert pl.read_parquet(reply.read()).to_dicts() == [{"n": 1}]


@pytest.mark.slow
def test_pandas_reads_a_whole_reply_and_never_a_cut_one(grid, tmp_path):
    suffixes = ("csv", "jsonl", "json", "parquet")
    whole = [grid.address(suffix, WHOLE.format(rows=50)) for suffix in suffixes]
    # Parquet is compressed, and sent a row group at a time, so its reply begins later.
    longer = CUT.replace(str(ROWS), str(5 * ROWS))
    cut = [grid.address(suffix, longer if suffix == "parquet" else CUT) for suffix in suffixes]
    saved = [tmp_path / f"cut.{suffix}" for suffix in suffixes[:3]]
    for file, address in zip(saved, cut, strict=False):
        assert curl("-o", file, address).returncode == 18
    printed = run(spark_python(), "-c", PANDAS, *whole, *cut, *saved).split()
    assert printed == [*["50"] * 4, *["IncompleteRead"] * 4, "ParserError", "ValueError", "ValueError"]


@pytest.mark.slow
def test_r_reads_a_whole_reply_and_never_a_cut_one(grid):
    addresses = [grid.address("csv", sql) for sql in (WHOLE.format(rows=50), CUT, "select 1/0")]
    assert run(rscript(), "-e", R, *addresses).split() == ["50", "error", "error"]


@pytest.mark.slow
def test_a_cut_shows_through_the_example_nginx_which_refuses_http_1_0(grid, tmp_path):
    tls, port = certificates(tmp_path), free_port()
    address = grid.address("csv", CUT).replace(grid.url, f"https://127.0.0.1:{port}")
    with example_nginx(tmp_path, port, (grid, grid), tls):
        assert curl("--cacert", tls.ca, address).returncode == 18
        refused = curl("--cacert", tls.ca, "--http1.0", "--no-alpn", "-w", "%{http_code}", address)
    assert (refused.returncode, refused.stdout) == (22, b"505")


@pytest.mark.slow
def test_libreoffice_opens_a_workbooks_address_with_the_same_values(grid, tmp_path):
    shown = {
        "'007'": "007",
        "'SEPT2'": "SEPT2",
        "'=1+1'": "=1+1",
        "e' a,\\n\"b\" 東京 🐸 '": ' a,\n"b" 東京 🐸 ',
        "'_x0041_'": "_x0041_",
        "null": "",
        "-42": "-42",
        "9007199254740993": "9007199254740993",
        "1.25::numeric(5, 2)": "1.25",
        "123456789012345678901234567890.10": "123456789012345678901234567890.10",
        "0.1::float8": "0.1",
        "'NaN'::float8": "NaN",
        "true": "TRUE",
        "date '2024-02-29'": "2024-02-29",
        "date '1899-12-31'": "1899-12-31",
        "timestamp '2024-02-29 23:59:58'": "2024-02-29 23:59:58",
        "timestamp '2024-02-29 23:59:58.000001'": "2024-02-29 23:59:58.000001",
        "timestamptz '2024-02-29 12:00Z'": "2024-02-29 12:00:00+00",
        "time '23:59:58'": "23:59:58",
    }
    names = [f"c{index}" for index in range(len(shown))]
    sql = "select " + ", ".join(f"{value} as {name}" for value, name in zip(shown, names, strict=True))
    office = [program("soffice", "libreoffice-calc-nogui"), f"-env:UserInstallation={(tmp_path / 'own').as_uri()}"]
    as_shown = "csv:Text - txt - csv (StarCalc):44,34,76"
    run(*office, "--headless", "--convert-to", as_shown, "--outdir", tmp_path, grid.address("xlsx", sql))
    with (tmp_path / "pg.csv").open(encoding="utf-8", newline="") as converted:
        assert list(csv.reader(converted)) == [names, list(shown.values())]


@pytest.mark.slow
@pytest.mark.parametrize("heading", ["A shell", "Python", "Polars", "R"])
def test_a_recipe_prints_what_its_page_shows(grid, tmp_path, heading):
    program("curl", "curl")
    printed = None
    with Reader(tmp_path, {SITE: grid.url}, GDS_TOKEN=grid.token) as reader:
        for language, text in fenced("docs/using/recipes.md", heading):
            if language == "text":
                assert printed == text
            elif language == "sh":
                printed = reader.sh(text)
            else:
                (tmp_path / "script").write_text(reader.typed(text))
                python = sys.executable if heading == "Polars" else spark_python()
                printed = reader.sh(f"'{rscript() if language == 'r' else python}' script")
    assert printed


def test_the_reference_shows_a_real_problem_document(grid):
    (shown,) = (text for language, text in fenced("docs/reference/addresses.md", "Failures") if language == "json")
    address = f"{grid.url}/data/frogGenome/chromosomes.csv"
    assert json.loads(curl("--no-fail", "-u", f":{grid.token}", address).stdout) == json.loads(shown)
