"""`gds subscribe`."""

import json
import signal
import subprocess
import sys

import pytest

import gds
from gds.errors import AddressRefused, BadSchedule, SqlError
from tests.moving.commands import run, started, succeed
from tests.servers.programs import eventually

FROGS = [(1, "Ada"), (2, ""), (3, None)]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_changes_are_printed_under_one_header_and_nothing_is_left_at_the_end(pond, stop):
    table = pond.new_table()
    with started("subscribe", pond.factory(), "--table", table, "--changes", "--format", "csv") as process:
        first = [process.stdout.readline() for _ in range(4)]
        assert (first[0], sorted(first[1:])) == (
            "gds_change,id,name\n",
            ["insert,1,Ada\n", 'insert,2,""\n', "insert,3,\n"],
        )
        pond.sql(f"update {table} set name = 'Bo' where id = 3")
        assert process.stdout.readline() == "update,3,Bo\n"
        # So one that is killed is soon forgotten.
        subscription = pond.jobs()[0]
        assert (subscription.ends - subscription.last_success).total_seconds() < 1000
        process.send_signal(stop)
        rest, news = process.communicate()
    assert (process.returncode, rest, pond.jobs()) == (128 + stop, "", [])
    assert "0 inserted, 1 updated, 0 deleted" in news


def test_a_subscription_that_runs_once_ends_the_command(pond):
    words = (
        "subscribe",
        pond.factory(),
        f"-- mine\nselect * from {pond.new_table()}",
        "--where",
        "id > 1",
        "--at",
        "now",
    )
    assert [it.split() for it in succeed(*words).stdout.splitlines()[2:]] == [
        ["2", "''"],
        ["3", "NULL"],
        ["(2", "rows)"],
    ]
    status = json.loads(succeed(*words, "--status-only", "--format", "jsonl").stdout)
    assert (status["number"], status["inserts"], pond.jobs()) == (1, 2, [])


def test_recipients_get_the_first_delivery_and_the_later_ones(pond):
    table = pond.new_table()
    recipients = "--to", pond.factory("copy"), "--into", "mirror", "--to", pond.store.url(f"{table}/")
    done = succeed("subscribe", pond.factory(), "--table", table, "--changes", *recipients, "--format", "csv", "--wait")
    assert done.stdout == f"{pond.jobs()[0].id}\n"
    assert pond.rows("mirror") == FROGS
    assert [b"insert,1,Ada\n" in data for name, data in pond.store.files().items() if name.startswith(table)] == [True]
    pond.sql(f"delete from {table} where id = 1")
    eventually(lambda: pond.rows("mirror") == FROGS[1:])


def test_a_publication_is_known_by_its_name(pond):
    gds.Distribution(pond.factory()).publication(table=pond.new_table(), name="census")
    succeed(
        "subscribe",
        pond.factory(),
        "--publication",
        "census",
        "--to",
        pond.factory("copy"),
        "--into",
        "c",
        "--mode",
        "replace",
        "--wait",
    )
    assert pond.rows("c") == FROGS


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["--to", "file:///not/listed/"], AddressRefused),
        (["--cron", "61 * * * *"], BadSchedule),
        (["--at", "2001-01-01"], BadSchedule),
        (["--where", "nothing = 1"], SqlError),
    ],
)
def test_a_refusal_leaves_no_job_and_sends_nothing(pond, words, error):
    with pytest.raises(error):
        run("subscribe", pond.factory(), "--table", pond.new_table(), "--to", pond.store.url("never/"), *words)
    assert (pond.jobs(), [it for it in pond.store.names() if "never" in it]) == ([], [])


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ([], "one of SQL"),
        (["--tabel=t"], "no option --tabel"),
        (["select 1", "--wait"], "give --to"),
        (["select 1", "--format", "parquet"], "without --to"),
        (["select 1", "--cron", "@daily", "--on-change"], "only one of"),
        (["select 1", "--at", "teatime"], "no time"),
        (["select 1", "--to", "http://127.0.0.1/ogsa/services/ogsadai/copy"], "give --into"),
        (["--table", "t", "--to", "http://127.0.0.1/ogsa/services/ogsadai/copy"], "--mode replace"),
    ],
)
def test_options_that_do_not_go_together_are_refused(pond, words, advice):
    done = run("subscribe", pond.factory(), *words)
    assert (done.exit_code, advice in done.stderr, pond.jobs()) == (2, True, [])


def test_a_signal_that_comes_during_a_finalizer_still_ends_the_command():
    script = """import signal, time, weakref, gds.cli.main as cli
def follow(**_):
    weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)
    time.sleep(20)
cli.app = follow
cli.main()"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 128 + signal.SIGTERM
