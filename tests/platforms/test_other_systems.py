"""The client as on Windows, and the server as on macOS. See `restrictions.py`."""

import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow.parquet as pq
import pytest
import requests

import gds
from gds.errors import LimitExceeded
from tests.servers.process import GDS, gds_serve
from tests.servers.programs import eventually
from tests.servers.relays import stalling_relay

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
TEXT = "Ωmega 蛙\nsecond line"
NUMBERS = "with recursive n(i) as (select 1 union all select i + 1 from n limit {}) "


def as_on(system):
    paths = os.pathsep.join(map(str, (HERE / system, HERE)))
    # There, a text file that is opened with no encoding is not UTF-8.
    return os.environ | {"PYTHONPATH": paths, "PYTHONWARNDEFAULTENCODING": "1"}


def on_windows(*arguments, command=GDS, succeeds=True, **options):
    done = subprocess.run([*command, *map(str, arguments)], capture_output=True, env=as_on("windows"), **options)
    assert (done.returncode == 0) == succeeds, done.stderr
    assert b"Traceback" not in done.stderr
    assert not [line for line in done.stderr.splitlines() if b"EncodingWarning" in line and b"/gds/" in line]
    return done.stdout if succeeds else done.stderr


@pytest.fixture(scope="module")
def mac(tmp_path_factory, make_sqlite):
    folder = tmp_path_factory.mktemp("mac")
    database = make_sqlite("create table notes (id integer primary key, note text)")
    (folder / "files").mkdir()
    (folder / "files/frogs.csv").write_text("name,legs\nfrog,4\ntadpole,0\n")
    (folder / "site.toml").write_text(f"""
        server.port = 0
        limits = {{ xslt_memory_megabytes = 150, file_query_megabytes = 512 }}
        resources.data = {{ url = "sqlite:///{database}", write_url = "sqlite:///{database}" }}
        resources.files = {{ url = "files:files", write_url = "files:files" }}
    """)
    with gds_serve(folder / "site.toml", env=as_on("macos")) as server:
        server.files = server.factory.replace("/data", "/files")
        yield server


def test_the_restrictions_hold_for_our_modules(tmp_path):
    for system, line in [
        ("windows", "import fcntl"),
        ("windows", "import os; os.O_NOFOLLOW"),
        ("windows", f"import os; file = open('{tmp_path}/open', 'wb'); os.remove(file.name)"),
        ("macos", "import time; time.CLOCK_BOOTTIME"),
        ("macos", "open('/proc/self/statm', 'rb')"),
    ]:
        statuses = [
            subprocess.run([sys.executable, "-c", code], env=as_on(system), capture_output=True).returncode
            for code in (line, f"__name__ = 'gds.probe'; {line}")
        ]
        assert statuses == [0, 1], line


def test_every_module_of_the_client_loads_on_windows():
    code = """if True:
        import importlib, pkgutil, gds
        for name in gds.__all__:
            getattr(gds, name)
        for package in ("gds.client", "gds.builder", "gds.soap"):
            for module in pkgutil.walk_packages(importlib.import_module(package).__path__, package + "."):
                if module.name != "gds.client.embedded_server":
                    print(importlib.import_module(module.name).__name__)
    """
    assert b"gds.client.download" in on_windows("-c", code, command=[sys.executable])


def test_rows_go_from_windows_to_macos_and_back_unchanged(mac, tmp_path):
    (tmp_path / "notes.csv").write_bytes(f'id,note\r\n1,"{TEXT}"\r\n'.encode())
    assert on_windows("load", mac.factory, "notes", tmp_path / "notes.csv") == b"1\r\n"
    assert (
        on_windows("query", mac.factory, "select * from notes", "--format", "csv") == f'id,note\n1,"{TEXT}"\n'.encode()
    )
    on_windows("query", mac.factory, "select * from notes", "-o", tmp_path / "notes.parquet")
    assert pq.read_table(tmp_path / "notes.parquet").to_pylist() == [{"id": 1, "note": TEXT}]
    assert on_windows("update", mac.factory, "update notes set id = ?", "--param", 2) == b"1\r\n"
    # A child process decodes it.
    assert on_windows("load", mac.factory, "notes", tmp_path / "notes.parquet") == b"1\r\n"
    lines = on_windows("query", mac.factory, "select * from notes order by id", "--format", "jsonl").splitlines()
    assert list(map(json.loads, lines)) == [{"id": 1, "note": TEXT}, {"id": 2, "note": TEXT}]


def test_the_commands_that_look_around_work_on_windows(mac):
    assert mac.factory.encode() in on_windows("find", mac.site, "--table", "notes")
    assert b"notes" in on_windows("schema", mac.factory)
    assert "蛙".encode() in on_windows("query", mac.factory, "select '蛙' as frog")
    assert b"tadpole" in on_windows("query", mac.files, 'select name from "frogs.csv" where legs = 0')
    assert b"perform" in on_windows("audit", mac.site)
    on_windows("jobs", mac.site)


def test_a_link_is_made_listed_and_revoked_on_windows(mac):
    (link,) = (
        on_windows("share", mac.files, "--sql", "select ? as frog", "--param", "蛙", "--for", "1h").decode().split()
    )
    assert requests.get(link, timeout=30).text == "frog\n蛙\n"
    assert b"select ? as frog" in on_windows("share", mac.files, "--list")
    on_windows("share", mac.files, "--revoke", link)
    assert requests.get(link, timeout=30).status_code == 403


@pytest.mark.parametrize("name", ["out.csv", "out.txt"])
def test_a_killed_download_resumes_on_windows(mac, tmp_path, name):
    sql = NUMBERS.format(4000) + "select i, hex(randomblob(500)) as noise from n"
    handle = on_windows("query", mac.factory, sql, "--detach").decode().strip()
    with stalling_relay(port := urlsplit(handle).port, 1 << 20) as relay:
        command = [*GDS, "fetch", handle.replace(f":{port}/", f":{relay.port}/"), "-o", tmp_path / name]
        with subprocess.Popen(command, env=as_on("windows")) as process:
            try:
                eventually(lambda: [it for it in tmp_path.glob("*.part") if it.stat().st_size > 500_000])
            finally:
                process.kill()
        relay.most = 1 << 30
        on_windows(*command, command=[])
    assert [it.name for it in tmp_path.iterdir()] == [name]
    unbroken = on_windows("fetch", handle, "--format", "csv" if "csv" in name else "table")
    assert (tmp_path / name).read_bytes() == unbroken


def test_what_needs_the_server_is_refused_on_windows_with_a_way_out(mac):
    for words, way_out in [
        (["serve"], b"WSL"),
        (["user", "list", "--config", "site.toml"], b"WSL"),
        (["audit", "--config", "site.toml"], b"the site's address"),
        (["query", mac.factory, mac.files, "select 1"], b"--via"),
    ]:
        assert way_out in on_windows(*words, succeeds=False)


def test_children_are_held_to_their_memory_where_the_system_has_no_limit_for_it(mac):
    # Each level doubles the text.
    doubling = """<gridDataServicePerform>
      <listDirectory name="list"><webRowSetStream name="rows"/></listDirectory><xslTransform name="t"><inputXSLT>
      <xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform"><xsl:output method="text"/>
        <xsl:template match="/" name="double"><xsl:param name="text" select="'x'"/><xsl:param name="left" select="{}"/>
          <xsl:if test="$left = 0"><xsl:value-of select="string-length($text)"/></xsl:if>
          <xsl:if test="$left > 0"><xsl:call-template name="double">
            <xsl:with-param name="text" select="concat($text, $text)"/><xsl:with-param name="left" select="$left - 1"/>
          </xsl:call-template></xsl:if>
        </xsl:template>
      </xsl:stylesheet></inputXSLT><inputXML from="rows"/><output name="out"/>
    </xslTransform></gridDataServicePerform>"""
    with gds.connect(mac.files) as session:
        with pytest.raises(LimitExceeded, match="needs more than 150 MB"):
            session.perform(doubling.format(28))
        assert session.perform(doubling.format(10))["out"] == b"1024"
        with pytest.raises(LimitExceeded, match="needs more than 512 MB"):
            list(session.query('select length(repeat(name, 200_000_000)) from "frogs.csv"'))
