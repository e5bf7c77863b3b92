"""Small files are copied in groups, and each is still whole, durable and audited as if it had gone alone."""

import itertools
import json
import os
import random
import signal
import sqlite3
import stat
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import pytest

from gds.container.state.database import StateDatabase
from gds.errors import GdsError, InternalError, TransferFailed, TransferRefused
from gds.services.transfer import batch
from gds.services.transfer.file_status import FileStatus, FileStatusStore
from gds.transport.local import LocalFiles
from tests.access.conftest import as_toml
from tests.servers.process import gds_serve
from tests.servers.programs import eventually, free_port
from tests.transfer.calls import Transfer, parts_in

# The server kills itself when the function that the file `kill` names has returned for the tenth time.
# It waits until the test has seen it start, and has removed that file.
KILLER = """
import itertools, os, pathlib, pkgutil, signal, time
owner, _, name = (file := pathlib.Path(__file__).with_name("kill")).read_text().rpartition(".")
if owner:
    original, calls = getattr(owner := pkgutil.resolve_name(owner), name), itertools.count(1)
    def dying(*arguments, **options):
        result = original(*arguments, **options)
        if next(calls) == 10:
            while file.exists():
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGKILL)
        return result
    setattr(owner, name, dying)
"""


def filled(store, count):
    for number in range(count):
        store.put(f"{number:04} ü&%", random.Random(number).randbytes(number % 50 * 100))
    return store


def pairs(source, target, names=None):
    return [(source.url(name), target.url(name)) for name in names or source.names()]


def audited(site):
    with site.site.container.state.transaction() as state:
        select = "select outcome, fault, bytes_out, parts from audit_records where operation = 'transfer'"
        return sorted(map(tuple, state.exec_driver_sql(select)), key=lambda row: row[3])


@pytest.mark.parametrize(
    ("kind", "is_shared"),
    [("file", False), ("file", True), *(pytest.param(it, False, marks=pytest.mark.slow) for it in ("sftp", "https"))],
)
def test_groups_give_the_files_statuses_and_records_of_single_copies(
    start_site, new_store, monkeypatch, request, kind, is_shared
):
    source, target, results = filled(new_store("file"), 30), new_store(kind), []
    source.put("0015 large", bytes(1 << 20))
    files = pairs(source, target, [*source.names(), "missing"])
    files[20] = (files[20][0], target.url("in/new/folders"))
    for most in (batch._GROUP_FILES, 1):
        monkeypatch.setattr(batch, "_GROUP_FILES", most)
        postgres = is_shared and request.getfixturevalue("postgres")
        server = postgres and {"state_url": postgres.url(postgres.create_database(), "postgres")}
        site = start_site(remotes={"a": source.remote, "b": target.remote}, server=server, transfer_files=2)
        (transfer := Transfer.at(site.url)).start(*files)
        with pytest.raises(TransferRefused, match="1 of 32 files"):
            transfer.job.wait()
        results.append((target.files(), transfer.files(), transfer.data("fileTransferProgress"), audited(site)))
        for name in target.names():
            (target.folder / name).unlink()
    assert results[0] == results[1]
    assert sorted(results[0][0].values()) == sorted(source.files().values())
    assert len(results[0][3]) == 31


def test_a_file_is_durable_before_it_is_renamed_and_its_name_before_it_is_finished(start_site, new_store, monkeypatch):
    source, target = filled(new_store("file"), 300), new_store("file")
    synced, unsynced_names, finished, commits = set(), set(), set(), Counter()
    fsync, replace, change = os.fsync, os.replace, FileStatusStore.change

    def note_sync(descriptor):
        fsync(descriptor)
        synced.add(path := Path(f"/proc/self/fd/{descriptor}").resolve())
        if path == target.folder / "new" and stat.S_ISDIR(os.fstat(descriptor).st_mode):
            unsynced_names.clear()

    def note_rename(old, new, **folders):
        assert target.folder / "new" / old in synced
        replace(old, new, **folders)
        unsynced_names.add(new)

    def note_status(statuses, source_url, target_url, **changes):
        if changes.get("status") is FileStatus.FINISHED:
            assert not unsynced_names and target.folder in synced
            finished.add(target_url)
        change(statuses, source_url, target_url, **changes)

    def counted(method):
        return lambda *arguments: commits.update([method]) or method(*arguments)

    site = start_site(remotes={"a": source.remote, "b": target.remote}, transfer_files=1, job_attempts=1)
    monkeypatch.setattr(os, "fsync", note_sync)
    monkeypatch.setattr(os, "replace", note_rename)
    monkeypatch.setattr(FileStatusStore, "change", note_status)
    monkeypatch.setattr(batch, "_GROUP_SECONDS", 1000)
    for name in ("transaction", "write"):
        monkeypatch.setattr(StateDatabase, name, counted(getattr(StateDatabase, name)))
    (transfer := Transfer.at(site.url)).start(*((source.url(it), target.url(f"new/{it}")) for it in source.names()))
    transfer.job.wait()
    assert len(finished) == 300
    assert commits.total() < 150


@pytest.mark.parametrize("method", ["write", "sync_contents", "rename", "sync_names"])
def test_a_target_that_fails_within_a_group_costs_only_another_attempt(start_site, new_store, monkeypatch, method):
    source, target, calls = filled(new_store("file"), 100), new_store("file"), Counter()
    original = getattr(LocalFiles, method)

    def failing(*arguments):
        calls[method] += 1
        if calls[method] >= (3 if "sync" in method else 20):
            raise TransferFailed("The disk is away.")
        original(*arguments)

    monkeypatch.setattr(LocalFiles, method, failing)
    site = start_site(remotes={"a": source.remote, "b": target.remote}, transfer_files=1, retry_seconds=1000)
    (transfer := Transfer.at(site.url)).start(*pairs(source, target))
    eventually(lambda: transfer.job.state().status == "RETRYING")
    assert calls[method] <= 20 + batch._MOST_FAILURES
    statuses = Counter(file["status"] for file in transfer.files())
    assert set(statuses) <= {"FINISHED", "RETRYING", "PENDING"}
    assert sum(outcome == "completed" for outcome, *_ in audited(site)) == statuses["FINISHED"] < 20
    monkeypatch.undo()
    transfer.job.stop()
    transfer.job.start()
    transfer.job.wait()
    assert target.files() == source.files()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("points", "ending"),
    [
        (["os.posix_fadvise", "os.fsync"], "resume"),
        (["os.replace", "gds.services.transfer.copy.FileCopy.finish"], "resume"),
        (["gds.services.transfer.file_status.FileStatusStore.save", "gds.container.staging.Staging.forget"], "resume"),
        # A part has just been written, however the files fall into groups.
        (["os.posix_fadvise"], "cancel"),
    ],
)
def test_a_kill_at_any_step_leaves_whole_files_and_no_unrecorded_part(new_store, tmp_path, points, ending):
    source, target, transfer = filled(new_store("file"), 400), new_store("file"), None
    content, remotes = source.files(), {"a": source.remote, "b": target.remote}
    settings = {"server": {"port": free_port(), "state_dir": "state"}, "remotes": remotes}
    settings |= {"resources": {"data": {"url": f"files:{source.folder}"}}}
    (tmp_path / "sitecustomize.py").write_text(KILLER)

    def serve(point, retry_seconds=0.01):
        (tmp_path / "kill").write_text(point)
        (tmp_path / "site.toml").write_text(as_toml(settings | {"limits": {"retry_seconds": retry_seconds}}))
        return gds_serve(tmp_path / "site.toml", env=os.environ | {"PYTHONPATH": str(tmp_path)})

    def stored(select):
        with closing(sqlite3.connect(tmp_path / "state/state.db")) as state:
            return [value for (value,) in state.execute(select)]

    for point in points:
        with serve(point, 1000 if ending == "cancel" else 0.01) as server:
            (tmp_path / "kill").unlink()
            if not transfer:
                transfer = Transfer.at(server.site)
                # The kill may come before the reply.
                with suppress(GdsError):
                    transfer.start(*pairs(source, target))
            assert server.process.wait(60) == -signal.SIGKILL
        placed = {name: data for name, data in target.files().items() if not name.startswith(".gds-")}
        assert placed.items() <= content.items()
        assert {part.as_uri() for part in parts_in(target.folder)} <= set(stored("select url from staged_files"))
        finished = {
            it["source"] for it in map(json.loads, stored("select entry from copies")) if it["status"] == "FINISHED"
        }
        assert finished <= set(map(source.url, placed))
        files = {name: (target.folder / name).stat().st_ino for name in placed}
    with serve(""):
        if ending == "cancel":
            assert parts_in(target.folder)
            transfer.job.cancel()
        else:
            assert transfer.job.wait().status == "COMPLETED"
    assert target.files() == (placed if ending == "cancel" else content)
    assert stored("select url from staged_files") == []
    # What was in place has not been sent again.
    assert {name: (target.folder / name).stat().st_ino for name in files} == files


def test_local_files_are_copied_side_by_side_once_they_turn_out_to_wait(start_site, new_store, monkeypatch):
    source, target, write, calls = filled(new_store("file"), 3), new_store("file"), LocalFiles.write, itertools.count()
    both = threading.Barrier(2, timeout=30)

    def slow(*arguments):
        both.wait() if next(calls) else time.sleep(2 * batch._WAITING_SECONDS)
        write(*arguments)

    monkeypatch.setattr(LocalFiles, "write", slow)
    site = start_site(remotes={"a": source.remote, "b": target.remote}, job_attempts=1)
    (transfer := Transfer.at(site.url)).start(*pairs(source, target))
    transfer.job.wait()
    assert target.files() == source.files()


def test_a_thread_that_dies_between_files_fails_the_job(start_site, new_store, monkeypatch):
    source, target = filled(new_store("file"), 3), new_store("file")
    monkeypatch.setattr(batch.Batch, "_is_small", lambda *_: 1 / 0)
    site = start_site(remotes={"a": source.remote, "b": target.remote}, job_attempts=1)
    (transfer := Transfer.at(site.url)).start(*pairs(source, target))
    with pytest.raises(InternalError):
        transfer.job.wait()
