import shutil
import sqlite3
import sys
from contextlib import ExitStack, closing
from subprocess import PIPE, Popen

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import gds
from gds.container.state.database import open_state
from gds.container.state.tables import all_metadata
from gds.core.settings import Server
from gds.errors import BadSetting
from tests import calls
from tests.servers.programs import free_port

STORED = f'<request name="r" run="false">{calls.query("select 1 as n")}</request>'


@pytest.fixture
def restart(start_site, tmp_path, clock):
    port, running = free_port(), []

    def start(**more):
        for site in running:
            site.stop()
        running.append(start_site(server={"port": port}, folder=tmp_path, clock=clock, **more))
        return running[-1]

    return start


NO_VERSION_TABLES = {"include_name": lambda name, *_: not (name or "").startswith("alembic_version")}


def test_the_migrations_build_the_tables_that_the_code_uses(tmp_path):
    with open_state(Server(state_dir=tmp_path)) as state, state.transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts=NO_VERSION_TABLES), all_metadata()) == []


def test_servers_that_start_at_once_build_the_tables_in_postgresql_once(postgres, tmp_path):
    url = postgres.url(postgres.create_database(), "postgres")
    # Each waits with its imports done, so that the migrations really meet.
    script = (
        "import sys; from gds.core.settings import Server; from gds.container.state.database import open_state\n"
        "print(flush=True); input()\n"
        "with open_state(Server(state_url=sys.argv[1]), to_serve=False): pass"
    )
    with ExitStack() as stack:
        starts = [
            stack.enter_context(Popen([sys.executable, "-c", script, url], stdin=PIPE, stdout=PIPE, bufsize=0))
            for _ in range(3)
        ]
        assert all(it.stdout.readline() for it in starts)
        for it in starts:
            it.stdin.write(b"\n")
        assert [it.wait() for it in starts] == [0, 0, 0]
    with open_state(Server(state_dir=tmp_path, state_url=url)) as state, state.transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts=NO_VERSION_TABLES), all_metadata()) == []
        # One transaction does not hold up the next.
        with state.transaction() as second:
            assert second is not connection


@pytest.mark.parametrize(
    "url", ["mysql://u:hush@127.0.0.1/x", "hush", "postgresql://u:a@hush@127.0.0.1/x", "postgresql://u:hush@{}/x"]
)
def test_a_wrong_state_url_is_named_without_its_password(url, tmp_path):
    server = Server(state_dir=tmp_path, state_url=url.format(f"127.0.0.1:{free_port()}"))
    with pytest.raises(BadSetting, match=r"server\.state_url") as raised, open_state(server):
        pass
    assert "hush" not in str(raised.value)


def test_servers_of_one_site_need_one_address_and_folders_of_their_own(start_site, postgres, tmp_path_factory):
    shared = {"state_url": postgres.url(postgres.create_database(), "postgres"), "lease_seconds": 1}
    first = start_site(server=shared)
    with pytest.raises(BadSetting, match="public_url: another server"):
        start_site(server=shared)
    shutil.copytree(first.site.folder, copy := tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
    with pytest.raises(BadSetting, match="has a copy of this folder"):
        start_site(server=shared, folder=copy)


def test_sessions_and_entries_survive_a_restart(restart, clock):
    site = restart()
    kept, lapsing, destroyed, busy = (calls.create(site.factory) for _ in range(4))
    for handle in (kept, busy):
        calls.call(
            handle,
            "<o:requestTerminationAfter><o:terminationTime>infinity</o:terminationTime></o:requestTerminationAfter>",
        )
    calls.perform(kept, STORED)
    calls.perform(busy, calls.query(calls.ENDLESS), calls.stream())
    calls.call(destroyed, "<o:destroy/>")
    guest = "<o:serviceLocator><o:handle>urn:guest</o:handle></o:serviceLocator><o:content><a/></o:content>"
    calls.call(site.registry, f'<o:add>{guest}<o:terminationTime o:after="infinity"/></o:add>')
    site.stop()
    clock.ahead = 3601
    restart()
    assert calls.payload(calls.perform(kept, '<execute requestName="r"/>'), "rows") == b"n\n1\n"
    assert (calls.status(busy), calls.last_fault_code(busy)) == ("ERROR", "server-restarted")
    assert [entry[1][0].text for entry in calls.service_data(site.registry, "entry")] == ["urn:guest", site.factory]
    for handle, how in [(lapsing, "expired"), (destroyed, "was destroyed")]:
        with pytest.raises(calls.Fault, match=how):
            calls.status(handle)


def test_a_withdrawn_resource_closes_its_sessions_and_takes_its_entry_along(restart, sample):
    handle = calls.create(restart().factory)
    site = restart(resources={"other": sample})
    assert [listing.resource for listing in gds.find(site.url)] == ["other"]
    with pytest.raises(calls.Fault, match="withdrawn"):
        calls.status(handle)


def test_an_ended_session_leaves_only_a_note_and_that_not_for_ever(restart, clock, tmp_path):
    site = restart()
    for days in (0, 8):
        clock.ahead = days * 86400
        calls.perform(handle := calls.create(site.factory), STORED)
        calls.call(handle, "<o:destroy/>")
    site.stop()
    with closing(sqlite3.connect(tmp_path / "state/state.db")) as state:
        rows = {name: state.execute(f"select * from {name}").fetchall() for it in all_metadata() for name in it.tables}
    del rows["audit_records"], rows["data_keys"]
    notes = [row[0] for row in rows.pop("ended_instances") if "frogGenome" in row[0]]
    assert (notes, any(rows.values())) == ([handle.removeprefix(site.url)], False)


def test_two_servers_cannot_share_a_folder(start_site, tmp_path):
    start_site(folder=tmp_path)
    with pytest.raises(BadSetting, match="another server is using"):
        start_site(folder=tmp_path)


def test_state_from_a_later_version_is_left_alone(tmp_path):
    with open_state(Server(state_dir=tmp_path)) as state, state.transaction() as connection:
        connection.exec_driver_sql("update alembic_version set version_num = '9999'")
    with pytest.raises(BadSetting, match="later version"), open_state(Server(state_dir=tmp_path)):
        pass
