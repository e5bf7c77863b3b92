"""A gigabyte between two Globus servers, while the destination and then our own process are killed."""

import hashlib
import json
import random
import re

import pytest

from gds.core.settings import MEGABYTE
from tests.servers.gridftp import globus
from tests.servers.process import gds_serve
from tests.servers.programs import eventually, free_port
from tests.transfer.calls import Transfer, gate, parts_in

pytestmark = pytest.mark.slow

SIZE, STRETCH = 1024 * MEGABYTE, 128 * MEGABYTE


def write_source(path):
    block, digest = random.Random(1).randbytes(MEGABYTE - 8), hashlib.sha256()
    with path.open("wb") as file:
        for number in range(SIZE // MEGABYTE):
            file.write(piece := number.to_bytes(8) + block)
            digest.update(piece)
    return digest.hexdigest()


def write_settings(path, **remotes):
    lines = ["[server]", f"port = {free_port()}", "[resources.here]", 'url = "files:empty"', "[limits]"]
    lines += [f"marker_megabytes = {STRETCH // MEGABYTE}", "longest_retry_seconds = 1", "job_attempts = 1000"]
    for name, remote in remotes.items():
        lines += [f"[remotes.{name}]", *(f"{key} = {json.dumps(value)}" for key, value in remote.items())]
    (path.parent / "empty").mkdir()
    path.write_text("\n".join(lines))


@pytest.mark.timeout(400)
def test_a_gigabyte_survives_a_kill_of_the_destination_and_of_our_server(tmp_path):
    log, settings = tmp_path / "sent.log", tmp_path / "site.toml"
    with (
        globus("-log-transfer", log, gsi=True) as source,
        globus("-encrypt-data", gsi=True) as target,
        gate(target.remote, target.folder, 3 * STRETCH) as held,
    ):

        def await_the_gate():
            eventually(lambda: any(it.stat().st_size > held.most for it in parts_in(target.folder)), 100)

        sha256 = write_source(source.folder / "big")
        write_settings(settings, source=source.remote, target=held.remote)
        with gds_serve(settings) as server:
            transfer = Transfer.at(server.site)
            transfer.start((source.remote["url"] + "big", held.url + "big"), streams=4)
            await_the_gate()
            target.kill()
            held.most = 6 * STRETCH
            eventually(lambda: transfer.job.state().failures, 60)
            assert int(re.match(r"0-(\d+)", transfer.marker())[1]) >= 3 * STRETCH
            target.start()
            await_the_gate()
            server.process.kill()
            server.process.wait()
        assert not (target.folder / "big").exists()
        held.most = SIZE
        with gds_serve(settings) as server:
            assert transfer.job.wait().status == "COMPLETED"
            [file], last_error = transfer.files(), transfer.job.state().last_error
            assert "starts over" not in last_error.message
            assert server.peak_megabytes() < 400
        assert (file["route"], file["checksum"]) == ("direct", f"SHA256:{sha256}")
        assert [it.name for it in target.folder.iterdir()] == ["big"]
        with (target.folder / "big").open("rb") as copy:
            assert hashlib.file_digest(copy, "sha256").hexdigest() == sha256
    # By the source's own log, each kill cost at most the stretch that was under way, and the file's head.
    sent = [dict(re.findall(r"(\w+)=(\S+)", it)) for it in log.read_text().splitlines() if "TYPE=RETR" in it]
    assert SIZE - STRETCH <= sum(int(it["NBYTES"]) for it in sent) <= SIZE + 2 * STRETCH + 16 * MEGABYTE
    assert {it["STREAMS"] for it in sent if it["CODE"] == "226"} == {"4"}
