"""The client and the command line as sinks."""

import json
import re
import socket
import subprocess

import pytest
import requests

import gds
from gds import errors
from tests import calls
from tests.manual import blocks
from tests.notification.sinks import add_entry, eventually
from tests.servers.process import GDS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sink():
    with gds.Sink(0) as sink:
        yield sink


@pytest.fixture(scope="module")
def spare_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture(scope="module")
def site(start_module_site, sink, spare_port):
    urls = {"client": sink.url, "spare": f"http://127.0.0.1:{spare_port}/"}
    return start_module_site(remotes={name: {"url": url, "write": True} for name, url in urls.items()})


def test_a_subscription_is_renewed_while_its_block_runs_and_destroyed_after(session, sink):
    def end():
        return calls.service_data(messages.handle, "terminationTime")[0].get(f"{{{calls.OGSI}}}after")

    with session.subscribe("requestStatus", sink=sink, lifetime=6) as messages:
        first_end = end()
        session.perform(calls.document(calls.query("select 1")))
        assert [it.text for it in next(messages)] == ["IDLE"]
        assert any(status.text == "COMPLETED" for (status,) in messages)
        assert not messages.wait(0.1)
        eventually(lambda: end() > first_end)
    assert list(messages) == []
    with pytest.raises(calls.Fault, match="subscription was destroyed"):
        end()


def test_the_end_of_the_source_is_raised_after_its_last_state(session, sink):
    with session.subscribe("requestStatus", sink=sink, min_interval=3600) as messages:
        session.perform(calls.document(calls.query("select 1")))
        session.close()
        assert [next(messages)[0].text for _ in range(2)] == ["IDLE", "COMPLETED"]
        with pytest.raises(errors.ServiceHasTerminated, match="its session was destroyed"):
            next(messages)


def test_a_registry_is_watched(site, sink):
    with gds.watch_registry(site.url, sink=sink) as messages:
        assert next(messages) == gds.find(site.url)
        entry = add_entry(site.registry, "urn:new")
        assert {it.factory for it in next(messages)} == {site.factory, "urn:new"}
    calls.call(entry, "<o:destroy/>")


def test_a_sink_that_the_site_may_not_or_cannot_reach_raises_at_once(session, spare_port):
    with gds.Sink(0) as unlisted, pytest.raises(errors.AddressRefused) as raised:
        session.subscribe("requestStatus", sink=unlisted).__enter__()
    assert f'url = "{unlisted.url}"\nwrite = true' in raised.value.hint
    with gds.Sink(0, public_url=f"http://127.0.0.1:{spare_port}") as astray, pytest.raises(errors.TransferFailed):
        session.subscribe("requestStatus", sink=astray).__enter__()


def test_a_sink_takes_only_messages_and_only_at_its_secret_address(sink):
    message, received = (
        calls.envelope("<o:deliverNotification><o:message><v><a/></v></o:message></o:deliverNotification>"),
        [],
    )
    with sink.address_for(received.append) as address:
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[0-9a-f]{32}", address)
        sent = [(sink.url, message), (address, "<"), (address, calls.envelope("<a/>")), (address, message)]
        assert [requests.post(url, body, timeout=30).status_code for url, body in sent] == [404, 400, 400, 202]
    assert [[it.tag for it in values] for values in received] == [["a"]]
    with pytest.raises(errors.BadSetting, match="cannot listen"):
        gds.Sink(int(sink.url.rstrip("/").rpartition(":")[2]))


def test_the_watch_command_prints_a_line_for_each_message(site, session, spare_port):
    command = [*GDS, "watch", session.handle, "requestStatus", "lastFault", "--port", str(spare_port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            assert json.loads(watcher.stdout.readline()) == {"requestStatus": ["IDLE"], "lastFault": []}
            session.perform(calls.document(calls.query("select 1")))
            assert any(json.loads(line)["requestStatus"] == ["COMPLETED"] for line in watcher.stdout)
        finally:
            watcher.terminate()
    container = site.site.container
    assert not container.find(container.path_of(session.handle)).instances


def test_the_manuals_example_runs(site, spare_port, capsys):
    (example,) = blocks("docs/using/notification.md", "python")
    exec(example.replace("http://127.0.0.1:8080", site.url).replace("8090", str(spare_port)), {})
    printed = capsys.readouterr().out.splitlines()
    assert (printed[0], *printed[-2:]) == ("IDLE", "COMPLETED", "['frogGenome']")
