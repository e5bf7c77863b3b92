"""`gds audit` and the log, on a server that is a process of its own."""

import hashlib
import json
import os
import pty
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from gds import errors
from gds.cli.main import app
from tests import calls
from tests.audit import records
from tests.servers.process import GDS, gds_serve
from tests.writing.documents import update

pytestmark = pytest.mark.slow

CONTROLS = "\x9b31m\u202e"


def command(*arguments, token=""):
    return CliRunner().invoke(app, list(map(str, arguments)), env={"GDS_TOKEN": token}, catch_exceptions=False)


def listed(*arguments, token=""):
    return list(map(json.loads, command("audit", "--jsonl", *arguments, token=token).stdout.splitlines()))


def configure(folder, database):
    (config := folder / "site.toml").write_text(
        f'[server]\nport = 0\nowners = ["olga"]\n[resources.data]\nurl = "sqlite:///{database}"\n'
        f'write_url = "sqlite:///{database}"\nwriters = ["alice"]\n'
    )
    return config, *(command("user", "add", name, "--config", config).stdout.strip() for name in ("olga", "alice"))


@pytest.fixture(scope="module")
def site(tmp_path_factory, make_sqlite):
    folder = tmp_path_factory.mktemp("site")
    config, olga, alice = configure(folder, make_sqlite("create table t (n)"))
    with (folder / "log").open("w") as log, gds_serve(config, stderr=log) as server:
        handle = calls.create(server.factory, token=alice)
        calls.perform(handle, calls.query(f"select 'private {CONTROLS}'"), token=alice)
        with pytest.raises(calls.Fault):
            calls.perform(handle, calls.query("select private"), token=alice)
        with pytest.raises(calls.Fault):
            calls.create(server.factory)
        for _ in range(210):
            calls.perform(handle, calls.query("select 1"), token=alice)
        yield SimpleNamespace(url=server.site, config=config, olga=olga, alice=alice, handle=handle, log=folder / "log")


def test_an_owner_reads_the_same_records_beside_the_server_and_from_afar(site):
    found = listed(site.url, "--resource", "data", token=site.olga)
    assert [it["id"] for it in found] == list(range(213, 0, -1))
    assert found == listed("--config", site.config, "--resource", "data")


@pytest.mark.parametrize("is_remote", [False, True])
def test_records_are_filtered(site, is_remote):
    def ids(*arguments):
        source = [site.url] if is_remote else ["--config", site.config]
        return [it["id"] for it in listed(*source, *arguments, token=site.olga)]

    assert ids("--outcome", "failed") == ids("--outcome", "failed", "--since", "1h", "--user", "alice") == [2]
    assert ids("--user", "alice", "--limit", 2) == [213, 212]
    assert ids("--user", "olga") == ids("--resource", "other") == ids("--until", "1h") == []
    assert ids("--since", "2999-01-01") == []


@pytest.mark.parametrize(
    "wrong", [["--outcome", "faild"], ["--since", "tuesday"], ["--limit", -1], ["http://127.0.0.1:8080"]]
)
def test_a_wrong_option_is_refused(site, wrong):
    assert command("audit", "--config", site.config, *wrong).exit_code == 2


def test_only_an_owner_may_read_the_record(site):
    for token, error in [("", errors.NotAuthenticated), (site.alice, errors.NotPermitted)]:
        with pytest.raises(error):
            command("audit", site.url, "--document", 1, token=token)
    with pytest.raises(errors.NotFound):
        command("audit", site.url, "--document", 9999, token=site.olga)
    for criterion in ("<g:outcome>x</g:outcome>", "<g:before>-1</g:before>", "<g:usr/>"):
        query = f"<o:queryExpression><g:queryAudit>{criterion}</g:queryAudit></o:queryExpression>"
        with pytest.raises(calls.Fault) as raised:
            service = f"{site.url}ogsa/services/gds/AuditService"
            calls.call(service, f"<o:findServiceData>{query}</o:findServiceData>", site.olga)
        assert raised.value.code == "bad-expression"


def test_a_table_shows_the_latest_and_says_that_there_are_more(site):
    shown = command("audit", "--config", site.config, "--outcome", "completed")
    assert len(shown.stdout.splitlines()) == 52
    assert shown.stdout.splitlines()[2].split()[3:9] == ["alice", "127.0.0.1", "data", "perform", "completed", "1"]
    assert "--limit 0" in shown.stderr


def on_a_terminal(end):
    text = b""
    with suppress(OSError), os.fdopen(end, "rb", buffering=0) as terminal:
        while chunk := terminal.read(65536):
            text += chunk
    return text.decode()


def test_a_document_is_exact_in_a_pipe_and_harmless_on_a_terminal(site):
    exact = command("audit", site.url, "--document", 1, token=site.olga).stdout_bytes
    assert CONTROLS.encode() in exact
    assert hashlib.sha256(exact).hexdigest() == listed("--config", site.config)[-1]["document_sha256"]
    ours, theirs = pty.openpty()
    subprocess.run([*GDS, "audit", "--config", site.config, "--document", "1"], stdout=theirs, check=True)
    os.close(theirs)
    assert r"private \x9b31m\u202e" in on_a_terminal(ours)


def test_the_log_has_a_line_of_json_for_each_request_and_nothing_private(site):
    lines = list(map(json.loads, site.log.read_text().splitlines()))
    assert [it["id"] for it in lines[:213]] == list(range(1, 214))
    records.has(lines[1], event="request", user="alice", resource="data", outcome="failed", fault="sql-error")
    for private in ("private", site.alice, site.handle[-32:]):
        assert private not in site.log.read_text()


def test_after_a_kill_requests_read_as_cut_off_and_a_terminal_has_seen_no_log(tmp_path, make_sqlite):
    config, _, alice = configure(tmp_path, make_sqlite("create table t (n)"))
    ours, theirs = pty.openpty()
    with gds_serve(config, stderr=theirs) as server:
        os.close(theirs)
        writer, reader = (calls.create(server.factory, token=alice) for _ in range(2))
        calls.perform(reader, calls.query(calls.SILENT), calls.stream(), token=alice)
        records.once(lambda: listed("--config", config, "--outcome", "running"))
        calls.perform(writer, "<beginTransaction/>", token=alice)
        calls.perform(writer, update("insert into t values (1)"), token=alice)
        server.process.kill()
    assert on_a_terminal(ours) == ""
    with gds_serve(config):
        found = [(it["outcome"], it["writes"]) for it in listed("--config", config)]
    assert found == [("rolled-back", "not-applied"), ("completed", None), ("cut-off", None)]
    assert calls.SILENT in command("audit", "--config", config, "--document", 1).stdout
