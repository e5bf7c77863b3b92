"""What an archive holds, and what `gds backup` and `gds restore` refuse."""

import gzip
import io
import json
import stat
import subprocess
import tarfile
import threading
from pathlib import Path

import pytest

import gds
from gds.cli import backup
from gds.container.backup import archive, restoring, saving
from gds.container.state.database import open_state
from gds.core.settings import Server
from gds.errors import BadInput, BadSetting, NotAuthenticated, ServerRestarted, TransactionLost
from tests import calls
from tests.backup.sites import Restorable
from tests.calls import SILENT, document
from tests.distribution.producing import Producer, run
from tests.servers.process import GDS
from tests.state.sites import STORED
from tests.writing.documents import update


@pytest.fixture(scope="module")
def saved(start_module_site):
    site = start_module_site()
    gds.detach(site.factory, "select 1").wait()
    saving.save(site.site.settings.server, content := io.BytesIO())
    return content.getvalue()


def server_at(folder):
    return Server.model_validate({"state_dir": folder})


def everything_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "lock" not in path.name}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("sqlite", "sqlite"),
        *(pytest.param(kind, "postgres", marks=pytest.mark.slow) for kind in ("postgres", "sqlite")),
    ],
)
def test_a_lost_site_comes_back_with_all_that_it_stored(guarded, make_sqlite, tmp_path, request, before, after):
    def state(kind):
        server = kind == "postgres" and request.getfixturevalue("postgres")
        return {"state_url": server.url(server.create_database(), "postgres")} if server else {}

    site = Restorable(guarded, make_sqlite, tmp_path, **state(before))
    token, producer = site.tokens["bob"], site.producer
    (kept := gds.detach(site.factory, "select name from frogs", token=token)).wait()
    running = gds.detach(site.factory, SILENT, token=token)
    session = calls.create(site.factory, token=token)
    calls.perform(session, STORED.replace("select 1", "select 'https://a.example/?token=hush'"), token=token)
    consumption = producer.consumption(subscription := producer.changes())
    run(subscription)
    (site.state_dir / "plug-in").mkdir()
    (site.state_dir / "plug-in/notes").symlink_to("../../notes")
    (tmp_path / "notes").write_text("kept")
    (site.state_dir / "plug-in/Icon\r").touch()

    saved = site.back_up()
    notes = site.restore(saved, tokens="keep", state_dir=tmp_path / "elsewhere", **state(after))
    assert "The tokens of alice, bob, carol are as they were then" in notes
    assert list(kept.read()) == [("ann",), ("bo",)]
    with pytest.raises(ServerRestarted):
        running.wait()
    reply = calls.perform(session, '<execute name="e" requestName="r"/>', token=token)
    assert b"hush" in calls.payload(reply, "rows")
    assert producer.drain(consumption) == [[("insert", "1", "ann"), ("insert", "2", "bo")]]
    assert (site.state_dir / "plug-in/notes").read_text() == "kept"
    operations = [record["operation"] for record in site.audit()]
    assert operations.index("getData") < operations.index("restore") < operations.index("createJob")
    assert not any(path.stat().st_mode & 0o077 for path in site.state_dir.glob("[kp]*/*"))


def test_with_the_state_lost_no_token_comes_back_unless_the_owner_says_so(guarded, make_sqlite, tmp_path):
    site = Restorable(guarded, make_sqlite, tmp_path)
    saved = site.back_up()
    with pytest.raises(BadSetting, match="tokens of alice, bob, carol"):
        site.restore(saved, state_dir=tmp_path / "new")
    assert not everything_in(tmp_path / "new")
    site.restore(saved, tokens="revoke", state_dir=tmp_path / "new")
    with pytest.raises(NotAuthenticated, match="revoked"):
        site.connect("bob")
    site.tokens["bob"] = site.running.site.container.access.users.add("bob")
    site.connect("bob")


@pytest.mark.parametrize(("state_dir", "url"), [(".", "files:/"), ("state", "sqlite:///state/frogs.db")])
def test_settings_and_data_that_lie_in_the_state_folder_never_go_back_in_time(saved, tmp_path, state_dir, url):
    (folder := tmp_path / "site").mkdir()
    (config := folder / "site.toml").write_text(f'server.state_dir = "{state_dir}"\nresources.a.url = "{url}"')
    (file := tmp_path / "site.tar").write_bytes(saved)
    with pytest.raises(BadSetting, match="also holds"):
        backup.restore(config, file, replaces=True, files_only=False, tokens=None)
    with pytest.raises(BadSetting, match="also holds"):
        backup.backup(config, file)
    assert list(folder.iterdir()) == [config]


def test_a_replaced_state_is_kept_aside_and_its_revocations_stand(guarded, make_sqlite, tmp_path):
    site = Restorable(guarded, make_sqlite, tmp_path)
    alice = gds.connect(site.factory, token=site.tokens["alice"])
    saved = site.back_up()
    site.running.revoke("bob")
    site.tokens["carol"] = site.running.site.container.access.users.add("carol", replace=True)
    alice.perform(document("<beginTransaction/>"))
    alice.perform(document(update("delete from frogs where id = 1")))
    with pytest.raises(BadSetting, match="a running server"):
        restoring.restore(site.server, io.BytesIO(saved), replaces=True)
    site.running.stop()
    before = everything_in(site.state_dir)
    with pytest.raises(BadSetting, match="--replace"):
        restoring.restore(site.server, io.BytesIO(saved))
    assert everything_in(site.state_dir) == before

    assert "tokens of" not in site.restore(saved)
    (aside,) = site.state_dir.glob("before-restore-*")
    assert (aside / "state.db").read_bytes() == before[site.state_dir / "state.db"]
    with pytest.raises(NotAuthenticated, match="revoked"):
        site.connect("bob")
    site.connect("carol")
    # The transaction began after the backup, and the rest of it must not commit alone.
    assert alice.service_data("requestStatus")[0].text == "ERROR"
    assert list(alice.query("select count(*) from frogs")) == [(2,)]
    with pytest.raises(TransactionLost, match="restored"):
        alice.perform(document(update("delete from frogs where id = 2")))
    alice.perform(document("<rollbackTransaction/>"))
    assert alice.update("delete from frogs") == 2
    alice.close()


@pytest.mark.slow
def test_a_shared_state_is_not_replaced_under_another_server(guarded, make_sqlite, tmp_path, postgres):
    site = Restorable(guarded, make_sqlite, tmp_path, state_url=postgres.url(postgres.create_database(), "postgres"))
    (kept := gds.detach(site.factory, "select 1", token=site.tokens["bob"])).wait()
    saved, other = site.back_up(), site.server.model_copy(update={"state_dir": tmp_path / "other"})
    with pytest.raises(BadSetting, match="is using the state database"):
        restoring.restore(other, io.BytesIO(saved), replaces=True)
    site.running.revoke("alice")
    site.running.stop()
    with pytest.raises(BadSetting, match="the database already holds"):
        restoring.restore(other, io.BytesIO(saved))
    restoring.restore(other, io.BytesIO(saved), replaces=True)
    site.restore(saved, state_dir=tmp_path / "third", files_only=True)
    assert list(kept.read()) == [(1,)]
    with pytest.raises(NotAuthenticated, match="revoked"):
        site.connect("alice")


@pytest.mark.slow
def test_every_backup_of_a_busy_site_has_the_files_that_its_database_refers_to(guarded, make_sqlite, tmp_path):
    site, is_over = Restorable(guarded, make_sqlite, tmp_path), threading.Event()

    def churn():
        producer = Producer(site.running, site.tokens["bob"])
        consumption = producer.consumption(subscription := producer.changes(query="select random() id", key=["id"]))
        for _ in range(500):
            if not is_over.is_set():
                run(subscription)
                (kept := gds.detach(site.factory, "select 1", token=site.tokens["bob"])).wait()
                producer.drain(consumption)
                kept.destroy()

    (thread := threading.Thread(target=churn)).start()
    counts = []
    try:
        while len(counts) < 400 and (len(counts) < 40 or len(set(counts)) < 3):
            with tarfile.open(fileobj=io.BytesIO(site.back_up())) as content:
                (copy := tmp_path / f"{len(counts)}.db").write_bytes(content.extractfile("state.db").read())
                names = [Path(name) for name in content.getnames()]
            waiting = {json.loads(facts)["file"] for (facts,) in site.select("select facts from deliveries", copy)}
            assert waiting == {name.name for name in names if name.parts[0] == "jobs"}
            ((results,),) = site.select("select count(starts) from kept_results", copy)
            assert results == sum(name.parts[0] == "kept" for name in names)
            counts.append((len(waiting), results))
    finally:
        is_over.set()
        thread.join()
    assert len(set(counts)) >= 3


def test_an_archive_that_is_cut_or_changed_anywhere_restores_nothing(saved, tmp_path):
    with tarfile.open(fileobj=io.BytesIO(saved)) as content:
        places = [place for member in content for place in (member.offset, member.offset_data + member.size // 2)]
    for place in places:
        for damaged in (saved[:place], saved[:place] + bytes([saved[place] ^ 1]) + saved[place + 1 :]):
            with pytest.raises(BadInput):
                restoring.restore(server_at(tmp_path), io.BytesIO(damaged))
            assert not everything_in(tmp_path)
    restoring.restore(server_at(tmp_path), io.BytesIO(gzip.compress(saved)))


@pytest.mark.parametrize("name", ["../out", "kept/../../out", "{folder}/out", "lock", "restoring/new/x", "state.db/x"])
def test_no_name_leads_out_of_the_state(saved, tmp_path, name):
    with tarfile.open(fileobj=io.BytesIO(saved)) as content:
        (file := tmp_path / "state.db").write_bytes(content.extractfile("state.db").read())
    files = [("state.db", file), (name.format(folder=tmp_path), file)]
    archive.write(forged := io.BytesIO(), archive.Manifest(1), files, lambda _: None)
    with pytest.raises(BadInput, match="damaged"):
        restoring.restore(server_at(tmp_path / "state"), io.BytesIO(forged.getvalue()))
    assert list(everything_in(tmp_path)) == [file]


def test_a_link_in_an_archive_is_refused(saved, tmp_path):
    link = tarfile.TarInfo("kept")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with pytest.raises(BadInput, match="not a plain file"):
        restoring.restore(server_at(tmp_path / "state"), io.BytesIO(saved[:1024] + link.tobuf() + saved[1024:]))


def test_no_server_starts_on_a_restore_that_was_cut_short_and_the_next_one_finishes_it(saved, tmp_path):
    restoring.restore(server := server_at(tmp_path), io.BytesIO(saved))
    for part in ("new", "before-restore-1"):
        (tmp_path / "restoring" / part).mkdir(parents=True)
    (tmp_path / "restoring/new/private_key").write_text("new")
    (tmp_path / "state.db").rename(tmp_path / "restoring/before-restore-1/state.db")
    with pytest.raises(BadSetting, match="not finished"), open_state(server):
        pass
    restoring.restore(server, io.BytesIO(saved), replaces=True)
    assert {path.name for path in (tmp_path / "before-restore-1").iterdir()} == {"state.db", "private_key", "kept"}
    with open_state(server):
        pass


@pytest.mark.slow
def test_the_commands_write_a_private_file_or_a_pipe_and_overwrite_only_a_backup(guarded, tmp_path):
    (published := tmp_path / "published").mkdir()
    site = guarded({"files": {"url": f"files:{published}", "readers": ["bob"]}})

    def command(*words, config=site.file, **options):
        return subprocess.run([*GDS, *words, "--config", config], capture_output=True, check=False, **options)

    for refused, cause in ((published / "a.tar", b"publishes"), (site.file, b"no earlier backup")):
        assert cause in command("backup", refused).stderr
    (file := tmp_path / "site.tar").write_bytes(command("backup", "-").stdout)
    assert command("backup", file).returncode == 0
    assert (stat.S_IMODE(file.stat().st_mode), sorted(tmp_path.iterdir())) == (0o600, [published, file])
    (config := tmp_path / "new.toml").write_text('[resources.a]\nurl = "${ONLY_THE_SERVER_HAS_THIS}"')
    assert (
        b"Restored the state of"
        in command("restore", "-", "--tokens=keep", config=config, input=file.read_bytes()).stderr
    )
