"""`gds subscribe -o FOLDER`."""

import csv
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import count

import pytest

import gds
from tests.platforms.test_other_systems import as_on
from tests.servers.process import GDS
from tests.servers.programs import eventually

pytestmark = pytest.mark.slow

# The command, killed just before a rename in its folder, or just before it acknowledges a delivery.
KILLED = """
import os, sys
from gds.cli.main import main
from gds.client.pull import Delivery

left = int(sys.argv.pop(1))

def step(*_):
    global left
    if (left := left - 1) < 0:
        os._exit(9)

sys.addaudithook(lambda event, paths: event == "os.rename" and "/out/" in str(paths[1]) and step())
acknowledge, Delivery.acknowledge = Delivery.acknowledge, lambda self: step() or acknowledge(self)
main()
"""


@pytest.fixture(scope="module")
def database(make_sqlite):
    return make_sqlite("create table t (id integer primary key); insert into t values (0)")


@pytest.fixture(scope="module")
def site(start_module_site, database):
    return start_module_site(f"sqlite:///{database}", backlog_deliveries=2)


def subscribe(site, folder, *more, start=GDS, **options):
    words = ["subscribe", site.factory, "--table", "t", "--changes", "--cron", "@yearly", "-o", folder, *more]
    return subprocess.run([*start, *words, "--wait"], capture_output=True, text=True, timeout=60, **options)


def new_subscription(site, folder):
    """Its runs are the test's own."""
    known = {job.id for job in gds.Jobs(site.url).states()}
    words = ["subscribe", site.factory, "--table", "t", "--changes", "--cron", "@yearly", "-o", folder]
    with subprocess.Popen([*GDS, *words], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "next at" in process.stderr.readline()
            assert "Another" in subscribe(site, folder).stderr
        finally:
            process.kill()
    (state,) = (job for job in gds.Jobs(site.url).states() if job.id not in known and job.kind == "subscription")
    return gds.Job(state.id)


def insert(database):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute("insert into t select max(id) + 1 from t").lastrowid


def take_away(folder):
    ids = []
    for file in sorted(folder.glob("[0-9]*.csv")):
        ids += [int(row["id"]) for row in csv.DictReader(file.read_text().splitlines())]
        file.unlink()
    return ids


def test_a_kill_at_any_step_neither_loses_nor_repeats_a_delivery(site, database, tmp_path):
    subscription, taken = new_subscription(site, folder := tmp_path / "out"), []
    for steps in count():
        last = insert(database)
        subscription.run()
        killed = subscribe(site, folder, start=[sys.executable, "-c", KILLED, str(steps)])
        taken += take_away(folder)
        assert subscribe(site, folder, env=as_on("windows")).returncode == 0
        taken += take_away(folder)
        assert taken == list(range(last + 1))
        if killed.returncode != 9 or steps > 9:
            break
    assert (steps, killed.returncode) == (4, 0)
    assert "another where" in subscribe(site, folder, "--where", "id > 1").stderr
    subscription.drop()
    assert "is gone" in subscribe(site, folder).stderr


def test_a_queue_that_filled_meanwhile_is_emptied_and_goes_on(site, database, tmp_path):
    subscription = new_subscription(site, folder := tmp_path / "out")
    for _ in range(3):
        last = insert(database)
        subscription.run()
        eventually(lambda: (state := subscription.state()).runs == state.runs_asked or state.is_halted)
    assert subscription.state().status == "FAILED"
    assert subscribe(site, folder).returncode == 0
    assert take_away(folder) == list(range(last + 1))
