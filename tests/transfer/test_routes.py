"""Files arrive, checked, between every kind of server."""

import hashlib
import random

import pytest

from tests.servers.gridftp import globus
from tests.transfer.calls import Transfer

pytestmark = pytest.mark.slow

CONTENT = {"empty": b"", "in a/folder": b"\r\n\0", "large": random.Random(1).randbytes(2_500_000)}


def send(start_site, source, target):
    site = start_site(remotes={"a": source, "b": target}, marker_megabytes=1, job_attempts=1)
    transfer = Transfer.at(site.url)
    transfer.start(*((source["url"] + it[:2], target["url"] + it) for it in CONTENT), streams=3)
    state = transfer.job.wait()
    assert (state.status, state.bytes_moved) == ("COMPLETED", sum(map(len, CONTENT.values())))
    assert [it["checksum"] for it in transfer.files()] == [
        f"SHA256:{hashlib.sha256(it).hexdigest()}" for it in CONTENT.values()
    ]
    return transfer.files()[-1]


@pytest.mark.parametrize(
    ("source", "target", "route", "verified_by"),
    [
        ("file", "ftp", "relayed", "reading the target back"),
        ("ftp", "sftp", "relayed", "reading the target back"),
        ("sftp", "gsiftp", "relayed", "the target's checksum"),
        ("https", "s3", "relayed", "a checksum sent with the content"),
        ("s3", "file", "relayed", "the target's checksum"),
        ("globus", "https", "relayed", "a checksum sent with the content"),
        ("globus", "globus", "direct", "the target's checksum"),
        ("gsiftp", "gsiftp", "direct", "the target's checksum"),
        ("gsiftp", "globus", "relayed, because only one of the servers can encrypt", "the target's checksum"),
    ],
)
def test_files_arrive(start_site, new_store, source, target, route, verified_by):
    source, target = new_store(source), new_store(target)
    for name, content in CONTENT.items():
        source.put(name[:2], content)
    target.put("large", b"old")
    large = send(start_site, source.remote, target.remote)
    assert (large["status"], large["route"], large["verifiedBy"]) == ("FINISHED", route, verified_by)
    assert target.files() == CONTENT


def test_a_remote_that_asks_for_no_encryption_sends_directly_to_an_anonymous_one(start_site, new_store):
    source, target = new_store("gsiftp"), new_store("globus")
    for name, content in CONTENT.items():
        source.put(name[:2], content)
    assert send(start_site, source.remote | {"encrypt": False}, target.remote)["route"] == "direct"
    assert target.files() == CONTENT


def test_servers_of_different_authorities_exchange_encrypted_data_directly(start_site, new_store):
    source = new_store("gsiftp")
    for name, content in CONTENT.items():
        source.put(name[:2], content)
    with globus("-encrypt-data", gsi=True) as target:
        assert send(start_site, source.remote, target.remote)["route"] == "direct"
        assert (target.folder / "large").read_bytes() == CONTENT["large"]
