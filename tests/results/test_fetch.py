"""Downloads over a bad network, by processes that get killed."""

import math
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import pytest
import requests

import gds
from gds.builder.values import ROW_OUTPUTS
from gds.errors import ServiceUnreachable
from tests import calls
from tests.manual import SITE, Reader, blocks
from tests.results.keeping import FORMATS, eventually, kept, numbers
from tests.servers.process import GDS, gds_serve
from tests.servers.relays import cutting_relay, stalling_relay

pytestmark = pytest.mark.slow

NOISE = numbers(14_000, "i, hex(randomblob(500)) || char(10) as noise")


class Interrupted(Exception):
    pass


@pytest.fixture(scope="module")
def large(site):
    return kept(site.factory, NOISE)


def run(*arguments):
    return subprocess.run([*GDS, *map(str, arguments)], capture_output=True, text=True, timeout=100)


def unbroken(result, element="csvStream"):
    return requests.get(f"{result.handle}/streams/{element}", timeout=60).content


def at_port(handle, port):
    return handle.replace(f":{urlsplit(handle).port}/", f":{port}/")


@contextmanager
def cut(handle, ending):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with cutting_relay(port, urlsplit(handle).port, ending):
        yield at_port(handle, port)


def interrupt(result, path, **options):
    """Leaves a draft of at least a megabyte."""

    def stop(progress):
        if progress.bytes > 1 << 20:
            raise Interrupted

    before = set(path.parent.iterdir())
    with pytest.raises(Interrupted):
        result.fetch(path, watcher=stop, **options)
    (draft,) = set(path.parent.iterdir()) - before
    assert draft.name.endswith(".part")
    return draft


@pytest.mark.parametrize("form", FORMATS)
def test_a_download_resumes_where_it_was_over_connections_that_keep_breaking(large, tmp_path, form):
    # A proxy may also hide the cut behind a proper last chunk.
    with cut(large.handle, b"0\r\n\r\n" if FORMATS.index(form) % 2 else b"") as handle:
        had = interrupt(gds.KeptResult(handle), tmp_path / "out", format=form).stat().st_size
        seen = []
        gds.fetch(handle, tmp_path / "out", format=form, watcher=lambda progress: seen.append(progress.bytes))
    assert seen[1] == had
    assert seen == sorted(seen)
    assert len(seen) - len(set(seen)) >= 1, "the relay cut no connection"
    assert (tmp_path / "out").read_bytes() == unbroken(large, ROW_OUTPUTS[form])
    assert [it.name for it in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("name", ["out.parquet", "out.txt"])
def test_a_killed_command_resumes(large, tmp_path, name):
    (folder := tmp_path / "broken").mkdir()
    (final := folder / name).write_text("old")
    with stalling_relay(urlsplit(large.handle).port, 1 << 20) as relay:
        command = ["fetch", at_port(large.handle, relay.port), "-o", final]
        with subprocess.Popen([*GDS, *command]) as process:
            try:
                eventually(lambda: [it for it in folder.glob("*.part") if it.stat().st_size > 800_000])
            finally:
                process.kill()
        assert final.read_text() == "old"
        relay.most, relay.replied = math.inf, 0
        assert run(*command).returncode == 0
        resumed, relay.replied = relay.replied, 0
        assert run(*command[:-1], tmp_path / name).returncode == 0
        assert resumed < relay.replied - 700_000
    assert final.read_bytes() == (tmp_path / name).read_bytes()
    assert list(folder.iterdir()) == [final]


def test_a_draft_of_another_handle_or_format_or_a_damaged_one_is_never_mixed_in(site, large, tmp_path):
    final = tmp_path / "out.csv"
    interrupt(kept(site.factory, NOISE), final)
    interrupt(large, final, format="jsonl")
    with interrupt(large, final).open("r+b") as draft:
        draft.write(b"damage")
    large.fetch(final)
    assert final.read_bytes() == unbroken(large)
    assert list(tmp_path.iterdir()) == [final]


def test_two_downloads_do_not_share_a_draft(large, tmp_path):
    def rival(progress):
        if progress.bytes and not refused:
            with pytest.raises(OSError) as raised:
                large.fetch(tmp_path / "out.csv")
            refused.append(raised.value.strerror)

    refused = []
    large.fetch(tmp_path / "out.csv", watcher=rival)
    assert refused == ["Another download is writing this file"]
    assert (tmp_path / "out.csv").read_bytes() == unbroken(large)


def test_a_download_outlasts_a_crash_of_the_server_or_gives_up_and_keeps_its_draft(sample, tmp_path):
    (config := tmp_path / "site.toml").write_text(f'[resources.frogs]\nurl = "{sample["url"]}"')
    with ExitStack() as stack:
        servers = [stack.enter_context(gds_serve(config, "--port", 0))]
        result = kept(servers[0].factory, NOISE.replace("14000", "60000"))
        expected = unbroken(result)

        def restart(progress):
            if progress.bytes and len(servers) == 1:
                servers[0].process.kill()
                servers[0].process.wait()
                servers.append(stack.enter_context(gds_serve(config, "--port", urlsplit(result.handle).port)))

        result.fetch(tmp_path / "out.csv", watcher=restart)
        assert (tmp_path / "out.csv").read_bytes() == expected
        impatient = gds.KeptResult(result.handle, retry_seconds=0.2)
        with pytest.raises(ServiceUnreachable):
            impatient.fetch(tmp_path / "more.csv", watcher=lambda now: now.bytes and servers[1].process.kill())
    assert not (tmp_path / "more.csv").exists()
    assert [expected.startswith(it.read_bytes()) for it in tmp_path.glob("*.part")] == [True]


def test_detach_returns_while_the_query_runs_and_discard_stops_it(site):
    printed = run("query", site.factory, calls.SILENT, "--detach", "--keep", "1h30m")
    (handle,) = printed.stdout.splitlines()
    assert (printed.returncode, printed.stderr, calls.status(handle)) == (0, "", "PROCESSING")
    assert run("discard", handle).returncode == 0
    assert "kept result was destroyed" in run("fetch", handle).stderr


def test_the_manuals_commands_and_python_run(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = Reader(tmp_path, {SITE: site.url}).sh(*blocks("docs/using/kept-results.md", "sh"))
    assert (tmp_path / "short.parquet").read_bytes().endswith(b"PAR1")
    assert "BIGINT" in printed and "rows)" in printed and "Kept until" in printed
    exec(blocks("docs/using/kept-results.md", "python")[0].replace(SITE, site.url), names := {})
    assert (len(names["page"]), (tmp_path / "short.csv").read_text().count("\n")) == (10, names["count"] + 1)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["query", "select * from nowhere", "--detach"], "no such table: nowhere"),
        (["query", "select 1", "--detach", "--keep", "5"], "is no duration"),
        (["query", "select 1", "--detach", "-o", "x.csv"], "to `gds fetch`"),
        (["fetch"], "is not a kept result"),
    ],
)
def test_a_wrong_command_prints_no_data(site, arguments, said):
    printed = run(arguments[0], site.factory, *arguments[1:])
    assert (bool(printed.returncode), printed.stdout, said in printed.stderr) == (True, "", True)
