"""A third party's transport, written as the manual of 0.1.0 describes, still delivers and transfers."""

from pathlib import Path

import pytest

from gds.core import plugins
from gds.transport.base import check_settings
from gds.transport.renaming import Renaming
from tests.transfer.calls import Transfer


class Tape(Renaming):
    default_port = 0

    def __init__(self, remote):
        super().__init__(remote)
        check_settings(remote)

    def read(self, address, cancellation):
        yield Path(address.path).read_bytes()

    def upload(self, address, chunks, cancellation):
        for folder in self.folders_to(address.path):
            Path(folder).mkdir(exist_ok=True)
        Path(address.path).write_bytes(b"".join(chunks))

    def rename(self, old, new, cancellation):
        Path(old.path).replace(new.path)

    def remove(self, address, cancellation):
        Path(address.path).unlink(missing_ok=True)


@pytest.fixture
def remote(monkeypatch, new_store):
    names, load = plugins.names, plugins.load
    monkeypatch.setattr(plugins, "names", lambda group: [*names(group), *["tape"] * (group == "transports")])
    monkeypatch.setattr(plugins, "load", lambda group, name: Tape if name == "tape" else load(group, name))
    return {"url": f"tape://robot{new_store('file').folder}/", "write": True}


def test_it_delivers_and_is_both_ends_of_a_transfer(remote, stager, start_site):
    (site := stager(remote)).deliver("a/file")
    transfer = Transfer.at(start_site(remotes={"tape": remote}).url)
    transfer.start((remote["url"] + "a/file", remote["url"] + "copy"))
    assert transfer.job.wait().status == "COMPLETED"
    assert b"".join(site.read("copy")) == b"data"
