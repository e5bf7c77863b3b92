"""/health tells a load balancer whether the server can take work."""

import shutil

import requests

from gds.server import monitoring
from tests import calls
from tests.servers.programs import eventually
from tests.state.sites import Data, Server
from tests.state.test_survival import no_file_beyond, refusal


def health(url):
    reply = requests.get(f"{url}/health")
    return reply.status_code, reply.json()["status"]


def test_health_fails_while_the_state_database_cannot_be_written_and_recovers(tmp_path):
    with Server(tmp_path).configure(Data(tmp_path).settings) as server:
        assert health(server.start().url) == (200, "ok")
        with no_file_beyond(40_000, server):
            assert refusal(calls.create, server.factory) == "disk-full"
            eventually(lambda: health(server.url) == (503, "disk-full"), seconds=5)
        eventually(lambda: health(server.url) == (200, "ok"))


def test_health_fails_when_the_disk_of_state_dir_has_no_room_left(site, monkeypatch):
    monkeypatch.setattr(monitoring, "_LEAST_FREE_BYTES", shutil.disk_usage(site.site.settings.server.state_dir).total)
    eventually(lambda: health(site.url) == (503, "disk-full"), seconds=5)
