"""Files in every mode."""

import re

import pytest

from gds import errors
from gds.services.transfer import batch
from gds.services.transfer.file_status import FileStatusStore
from tests.replication.following import items, refreshed


@pytest.fixture
def stores(new_store, start_site, replicate):
    """A source, a target, and a maker of jobs between them."""
    source, target = new_store("file"), new_store("ftp")
    site = start_site(remotes={"source": source.remote, "target": target.remote}, retry_seconds=0.01)
    source.put("frogs.csv.gz", b"first")

    def job(*names, **rules):
        return replicate(site, file=[{"source": source.url(it), "target": target.url(it)} for it in names], **rules)

    return source, target, job


@pytest.mark.parametrize(("mode", "again"), [("replace", "5"), ("update", "0")])
def test_an_update_moves_a_file_only_if_it_has_changed_or_its_copy_is_edited_or_gone(stores, mode, again):
    source, target, make = stores
    (job := make("frogs.csv.gz", mode=mode)).wait()
    refreshed(job)
    assert items(job, "kind", "run", "bytes") == [("file", "2", again)]
    source.put("frogs.csv.gz", b"other")
    refreshed(job)
    assert target.files() == {"frogs.csv.gz": b"other"}
    (target.folder / "frogs.csv.gz").write_bytes(b"OTHER")
    refreshed(job)
    assert target.files() == {"frogs.csv.gz": b"other"}
    (target.folder / "frogs.csv.gz").unlink()
    refreshed(job)
    assert target.files() == {"frogs.csv.gz": b"other"}


def test_a_new_copy_has_its_time_before_its_extensions(stores):
    source, target, make = stores
    (job := make("frogs.csv.gz", mode="new-copy")).wait()
    source.put("frogs.csv.gz", b"second")
    refreshed(job)
    assert list(target.files().values()) == [b"first", b"second"]
    assert all(re.fullmatch(r"frogs_\d{8}_\d{6}\.csv\.gz", it) for it in target.names())


def test_a_missing_file_fails_the_run_and_holds_up_no_other(stores):
    source, target, make = stores
    with pytest.raises(errors.NotFound, match="toads"):
        (job := make("toads", "frogs.csv.gz")).wait()
    assert target.names() == ["frogs.csv.gz"]
    source.put("toads", b"")
    job.start()
    assert (job.wait().bytes_moved, target.names()) == (5, ["frogs.csv.gz", "toads"])


def test_two_files_with_one_target_are_refused(stores):
    with pytest.raises(errors.BadMessage, match="Two files have the target"):
        stores[2]("frogs.csv.gz", "frogs.csv.gz")


def test_many_small_files_share_their_commits(new_store, start_site, replicate, monkeypatch):
    source, target, saves, save = new_store("file"), new_store("file"), [], FileStatusStore.save
    monkeypatch.setattr(FileStatusStore, "save", lambda *arguments: saves.append(save(*arguments)))
    monkeypatch.setattr(batch, "_GROUP_SECONDS", 1000)
    for number in range(100):
        source.put(f"{number}", bytes(number))
    site = start_site(remotes={"source": source.remote, "target": target.remote}, transfer_files=1)
    job = replicate(site, file=[{"source": source.url(it), "target": target.url(it)} for it in source.names()])
    assert (job.wait().bytes_moved, target.files()) == (sum(range(100)), source.files())
    assert items(job, "bytes") == [(name,) for name in source.names()]
    assert len(saves) < 50
