"""The supervisor of child processes, and the templates that fork them."""

import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import pytest

from gds.core import process
from gds.core.cancellation import Cancellation
from gds.core.process import ExitStatus, Template
from gds.errors import Terminated
from tests.servers.process import descendants, is_running, state_of
from tests.servers.programs import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PROGRAM = "tests.limits.child_program"
SERVER = f"""
import pickle, signal, sys
from gds.core.cancellation import Cancellation
from gds.core.process import Template

template = Template({PROGRAM!r})
with template.child(Cancellation()) as busy, template.child(Cancellation()) as paused, paused.paused():
    busy.send(signal.pause)
    print(paused.pid, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def template():
    with closing(Template(PROGRAM)) as made:
        yield made


def call(template, job, **options):
    with template.child(cancellation := Cancellation(), **options) as child:
        child.send(job)
        value = pickle.load(child.stdout)
        assert child.finish(cancellation) == ExitStatus(0)
    return value


def evaluating(expression):
    return partial(eval, expression, {})


def test_each_child_is_new_and_has_nothing_of_the_servers_or_of_another_child(template, monkeypatch):
    monkeypatch.setenv("GDS_TOKEN", "secret")
    call(template, evaluating("setattr(__import__('sys'), 'left', 1)"))
    with template.child(Cancellation()):
        assert not call(template, evaluating("hasattr(__import__('sys'), 'left')"))
        assert call(template, partial(os.getenv, "GDS_TOKEN")) is None
        # Its standard streams, its sockets to the server and the template, and the listing itself.
    assert sorted(call(template, partial(os.listdir, "/proc/self/fd"))) == list("012345")


def test_children_forked_at_once_come_from_one_template_and_leave_nothing_open(template):
    parent = call(template, os.getppid)
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(lambda _: call(template, os.getppid), range(40))) == {parent}
    # Its three streams, and both ends of the socket that wakes it and of the one that its children write to.
    eventually(lambda: len(list(Path(f"/proc/{parent}/fd").iterdir())) == 7)
    eventually(lambda: not Path(f"/proc/{parent}/task/{parent}/children").read_text())


def test_a_child_serves_again_only_its_own_owner_and_only_while_it_is_small(template):
    first = call(template, os.getpid, owner="a")
    assert first not in (call(template, os.getpid, owner="b"), call(template, os.getpid))
    assert call(template, os.getpid, owner="a") == first
    call(template, evaluating("len(b'x' * (80 << 20))"), owner="a")
    assert call(template, os.getpid, owner="a") != first


def test_a_kept_child_that_has_died_or_was_left_in_mid_job_is_replaced(template):
    os.kill(first := call(template, os.getpid, owner="a"), signal.SIGKILL)
    eventually(lambda: not Path(f"/proc/{first}").exists())
    # The template has told of the death before it forks again.
    call(template, os.getpid)
    second = call(template, os.getpid, owner="a")
    with template.child(Cancellation(), owner="a") as child:
        child.send(signal.pause)
    assert not is_running(second)
    assert call(template, os.getpid, owner="a") not in (first, second)


def test_only_a_few_children_are_kept(template):
    parent = call(template, os.getppid)
    kept = [call(template, os.getpid, owner=owner) for owner in range(12)]
    eventually(lambda: descendants(parent) == kept[-8:])


def test_an_idle_child_ends_and_then_its_template_but_not_a_busy_one(template, monkeypatch):
    for name in ("_KEPT_SECONDS", "_TEMPLATE_SECONDS", "_SWEEP_SECONDS"):
        monkeypatch.setattr(process, name, 0.02)
    with template.child(Cancellation()) as busy:
        parent, kept = call(template, os.getppid), call(template, os.getpid, owner="a")
        eventually(lambda: not is_running(kept))
        assert descendants(parent) == [busy.pid]
    eventually(lambda: not Path(f"/proc/{parent}").exists())
    assert call(template, os.getppid) != parent


@pytest.mark.parametrize(
    ("job", "code", "said"),
    [
        ("__import__('gds').core.template.exit_now(3, 'é')", 3, "é"),
        ("1 / 0", 1, "ZeroDivisionError"),
        ("__import__('os').abort()", -signal.SIGABRT, ""),
        ("__import__('os')._exit(0)", 1, ""),
        ("__import__('gds').core.template.cap_memory(50) or bytes(60 << 20)", 1, "MemoryError"),
        ("__import__('gds').core.template.cap_time(0.01) or sum(range(10**12))", -signal.SIGPROF, ""),
    ],
)
def test_the_status_says_why_a_child_died(template, job, code, said):
    with template.child(cancellation := Cancellation()) as child:
        child.send(evaluating(job))
        status = child.finish(cancellation)
    assert status.code == code
    assert said in status.stderr


def test_a_child_that_says_too_much_is_not_held_up(template):
    assert 0 < call(template, partial(os.write, 2, bytes(4 << 20))) < 4 << 20


def test_cancellation_kills_only_its_own_child_and_is_the_reason(template):
    with template.child(Cancellation()) as other, template.child(cancellation := Cancellation()) as child:
        child.send(signal.pause)
        cancellation.cancel(Terminated("Enough."))
        with pytest.raises(Terminated, match="Enough"):
            child.finish(cancellation)
        assert (is_running(child.pid), is_running(other.pid)) == (False, True)


def test_a_template_that_dies_takes_its_children_along_and_is_replaced(template):
    parent, kept = call(template, os.getppid), call(template, os.getpid, owner="a")
    with template.child(cancellation := Cancellation()) as child:
        child.send(signal.pause)
        os.kill(parent, signal.SIGKILL)
        assert child.finish(cancellation).code == -signal.SIGKILL
    eventually(lambda: not is_running(child.pid) and not is_running(kept))
    os.kill(second := call(template, os.getppid, owner="a"), signal.SIGKILL)
    assert call(template, os.getppid) not in (parent, second)


def test_a_template_that_cannot_start_is_an_error():
    with pytest.raises(ConnectionError), ExitStack() as stack:
        stack.enter_context(Template("tests.limits.absent").child(Cancellation()))


def test_busy_and_paused_children_and_their_template_end_when_the_server_is_killed():
    command, pipe = [sys.executable, "-c", SERVER], subprocess.PIPE
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=root, start_new_session=True) as server:
        paused = int(server.stdout.readline())
        eventually(lambda: state_of(paused) == "T")
        started = descendants(server.pid)
        server.kill()
    try:
        assert len(started) == 3
        eventually(lambda: not any(map(is_running, started)))
    finally:
        for pid in filter(is_running, started):
            os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("program", "imports"),
    [
        ("gds.resources.sandbox.worker", ""),
        (
            "gds.resources.duckdb.main",
            "gds.services.results.duckdb_job gds.services.federation.engines.duckdb_job "
            "gds.services.distribution.transform.step",
        ),
        (
            "gds.rows.formats.reading.decoder_process",
            "gds.rows.formats.reading.columnar pyarrow.parquet gds.rows.formats.reading.workbook "
            "gds.services.federation.functions.wsdl",
        ),
    ],
    ids=["sandbox", "duckdb", "decoder"],
)
def test_no_template_has_a_second_thread(program, imports):
    with closing(Template(program)) as template, template.child(Cancellation(), imports.split()) as child:
        parent = Path(f"/proc/{child.pid}/stat").read_text().rpartition(") ")[2].split()[1]
        assert [it.name for it in Path(f"/proc/{parent}/task").iterdir()] == [parent]


@pytest.mark.parametrize("use", ["", "with template.child(Cancellation()): pass"])
def test_a_forked_copy_of_the_process_leaves_the_template_to_its_owner(use):
    script = f"""
import os, signal
from gds.core.cancellation import Cancellation
from gds.core.process import Template

template = Template({PROGRAM!r})
with template.child(Cancellation()) as child:
    if not (copy := os.fork()):
        signal.alarm(20)
        {use}
        template.close()
        os._exit(0)
    assert os.waitpid(copy, 0)[1] == 0
    child.send(os.getpid)
    assert child.stdout.read(1)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        (
            "from gds.rows.formats.reading.columnar import *; decoder_process.prepare(); import pyarrow.parquet",
            {"lxml", "sqlalchemy", "pyarrow._s3fs"},
        ),
        ("from gds.cli.server_memory import *; configure(); import alembic, httpcore, httpx", {"pygments", "trio"}),
    ],
    ids=["the decoders' template", "the server"],
)
def test_a_lasting_process_does_not_load_large_libraries_that_it_never_uses(code, unwanted):
    script = f"{code}; import sys; print(*(name for name, module in sys.modules.items() if module))"
    assert not unwanted & set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
