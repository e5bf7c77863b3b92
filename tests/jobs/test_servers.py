"""Jobs on two real servers that share a PostgreSQL state database."""

import os
import random
import signal
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import psycopg2
import pytest
import requests

from gds.client import rules
from gds.client.job import Job, JobState
from gds.client.link import HttpLink
from gds.container.access.users import Users
from gds.container.state.database import open_state
from gds.core import settings
from gds.core.settings import MEGABYTE
from gds.soap import addresses
from tests.jobs import chores
from tests.servers.programs import eventually, free_port
from tests.state.sites import Data, Server
from tests.transfer.calls import Transfer, gate, parts_in

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pair(tmp_path_factory, postgres, new_store):
    folder, url = tmp_path_factory.mktemp("jobs"), postgres.url(postgres.create_database(), "postgres")
    data, shared = Data(folder), {"state_url": url, "public_url": "http://127.0.0.1:1", "lease_seconds": 3}
    with ExitStack() as stack:
        store = new_store("ftp")
        held = stack.enter_context(gate(store.remote, store.folder, 3 * MEGABYTE))
        remotes = {name: it.remote | {"users": ["alice"]} for name, it in (("store", store), ("held", held))}
        common = data.settings | {"remotes": remotes, "limits": {"marker_megabytes": 1}}
        a, b = (stack.enter_context(Server(folder).configure(common, **shared)) for _ in range(2))
        with open_state(settings.Server(state_dir=folder, state_url=url), to_serve=False) as state:
            token = Users(state, lambda: 1).add("alice")
        (http := stack.enter_context(requests.Session())).headers["Authorization"] = f"Bearer {token}"
        yield SimpleNamespace(
            a=a, b=b, url=url, http=http, token=token, store=store, held=held, env=chores.installed(folder)
        )


@pytest.fixture
def site(pair):
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda it: it.start(env=pair.env), (pair.a, pair.b)))
    return pair


class Watched:
    """A job in mid-attempt, made at `maker` and called at `other`."""

    def __init__(self, site, maker, other, folder):
        folder.mkdir(exist_ok=True)
        self.folder, self.names = folder, {str(maker.process.pid): "maker", str(other.process.pid): "other"}
        self.id = Job.create(site.http, maker.url + chores.PATH, chores.CREATE, source=folder).id
        self.job = Job(other.at(self.id), site.http)
        (folder / "diary").touch()
        self.job.run()
        eventually(self.diary)

    def diary(self):
        lines = map(str.split, (self.folder / "diary").read_text().splitlines())
        return [f"{self.names[pid]} {event} {run}" for event, pid, run in lines]

    def finish(self):
        (self.folder / "go").touch()
        state = self.job.wait()
        assert (state.runs, state.runs_asked, state.last_error) == (1, 1, None)


def test_each_job_runs_on_one_server_and_any_server_lists_and_steers_it(site, tmp_path):
    one, two = Watched(site, site.a, site.b, tmp_path / "1"), Watched(site, site.b, site.a, tmp_path / "2")
    for server in (site.a, site.b):
        listed = map(JobState.of, Job(server.url + addresses.JOBS, site.http).service_data("job"))
        assert {one.id, two.id} <= {it.id for it in listed}
    reply = HttpLink(site.http).call(site.b.url + chores.PATH, rules.to_xml("cancelReplicationJob", {"id": one.id}))
    assert JobState.of(reply[0]).status == "CANCELLED"
    two.finish()
    for diary in (one.diary(), two.diary()):
        assert diary == ["maker began 1", "maker ended 1"] * (len(diary) // 2)


def test_a_server_that_cannot_renew_its_lease_ends_its_attempt(site, tmp_path):
    watched = Watched(site, site.a, site.b, tmp_path)
    with closing(psycopg2.connect(site.url)) as blocking:
        blocking.cursor().execute("lock table servers")
        eventually(lambda: "maker ended 1" in watched.diary())
    watched.finish()


def test_a_server_whose_lease_has_lapsed_gives_up_its_attempt(site, tmp_path):
    watched = Watched(site, site.a, site.b, tmp_path)
    site.a.process.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: "other began 1" in watched.diary(), 40)
    finally:
        site.a.process.send_signal(signal.SIGCONT)
    eventually(lambda: "maker ended 1" in watched.diary())
    watched.finish()


def test_another_server_takes_up_the_runs_of_one_that_is_killed(site, tmp_path):
    watched, content = Watched(site, site.b, site.a, tmp_path), random.Random(1).randbytes(8 * MEGABYTE)
    site.store.put("file", content)
    os.utime(site.store.folder / "file", (1e9, 1e9))
    transfer = Transfer.at(site.b.url, site.token, at=site.a.at)
    transfer.start((site.store.url("file"), site.held.url + "copy"))
    eventually(lambda: any(it.stat().st_size > site.held.most for it in parts_in(site.store.folder)))
    site.b.kill()
    site.held.most = len(content)
    eventually(lambda: "other began 1" in watched.diary(), 40)
    watched.finish()
    assert transfer.job.wait().last_error is None
    assert site.store.files() == {"file": content, "copy": content}
    # Only a relay that has resumed ends with this checksum.
    assert transfer.files()[0]["checksum"] == f"ADLER32:{zlib.adler32(content):08x}"


def test_a_server_that_drains_ends_its_attempt_before_another_begins(site, tmp_path):
    watched = Watched(site, site.a, site.b, tmp_path)
    site.a.process.terminate()
    assert site.a.process.wait(25) == 0
    eventually(lambda: "other began 1" in watched.diary(), 40)
    diary = watched.diary()
    assert diary[diary.index("other began 1") - 1] == "maker ended 1"
    watched.finish()


def test_a_job_whose_resource_no_server_has_is_kept_and_does_not_look_healthy(desk, start_site, postgres):
    server = {"state_url": postgres.url(postgres.create_database(), "postgres"), "port": free_port()}
    site = start_site(server=server)
    job = desk.job()
    site.stop()
    desk.deploy = lambda _: None
    start_site(server=server)
    assert [(it.id, it.status, it.last_error.code) for it in desk.listed()] == [
        (job.id, "FAILED", "server-unavailable")
    ]
