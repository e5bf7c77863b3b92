"""A transfer keeps its connections to web servers and object stores from one file to the next."""

from collections import Counter

import pytest

from gds.core.cancellation import Cancellation
from gds.core.settings import Remote
from gds.errors import Terminated
from gds.transport import http
from gds.transport.guard import Remotes
from tests.transfer.calls import Transfer


@pytest.mark.parametrize("kind", ["https", pytest.param("s3", marks=pytest.mark.slow)])
def test_many_files_share_a_connection_and_each_upload_is_one_request(start_site, new_store, monkeypatch, kind):
    source, store, target = new_store("file"), new_store(kind), new_store("file")
    for number in range(20):
        source.put(f"{number} ü", b"\r\n\0" * number)
    methods, connections, send = Counter(), set(), http._send

    def counted(client, request, address):
        methods[request.method] += 1
        connections.add((response := send(client, request, address)).extensions["network_stream"])
        return response

    monkeypatch.setattr(http, "_send", counted)
    site = start_site(remotes={"a": source.remote, "b": store.remote, "c": target.remote}, transfer_files=1)
    (transfer := Transfer.at(site.url)).start(*((source.url(it), store.url(it)) for it in source.names()))
    transfer.job.wait()
    assert (methods, len(connections)) == ({"PUT": 20}, 1)
    transfer.start(*((store.url(it), target.url(it)) for it in source.names()))
    transfer.job.wait()
    assert target.files() == store.files() == source.files()
    # One more to measure the files, and one to read them.
    assert len(connections) == 3


@pytest.mark.slow
def test_an_object_of_several_parts_still_arrives(start_site, new_store, monkeypatch):
    monkeypatch.setattr("gds.transport.s3.PART_BYTES", 5 << 20)
    source, bucket = new_store("file"), new_store("s3")
    source.put("large", bytes(range(251)) * 25_000)
    transfer = Transfer.at(start_site(remotes={"a": source.remote, "b": bucket.remote}).url)
    transfer.start((source.url("large"), bucket.url("large")))
    transfer.job.wait()
    assert bucket.files() == source.files()


def test_a_kept_connection_is_cut_by_the_signal_of_its_present_read(new_store):
    (store := new_store("https")).put("file", bytes(32 << 20))
    address = (remotes := Remotes({"store": Remote(**store.remote)})).locate(store.url("file"))
    files, cancellation = remotes.file_system(address), Cancellation()
    files.stat(address, Cancellation())
    size = len(next(chunks := files.read(address, cancellation)))
    cancellation.cancel(Terminated("Enough."))
    with pytest.raises(Terminated):
        for chunk in chunks:
            size += len(chunk)
    assert size < 32 << 20
    assert files.stat(address, Cancellation()).size == 32 << 20
    files.close()
