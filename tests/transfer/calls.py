"""A transfer service as a test calls it, and a relay that holds a transfer at a known point."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import requests

from gds import markup
from gds.client import rules
from gds.client.job import Job, JobState
from gds.client.link import HttpLink
from gds.markup import GDS, OGSI, element
from gds.soap import addresses
from tests.servers.web import running


@dataclass
class Transfer:
    job: Job

    @classmethod
    def at(cls, site, token=None, at=str):
        """`at` gives the address at which to call a handle."""
        http = requests.Session()
        http.headers.update({"Connection": "close"} | ({"Authorization": f"Bearer {token}"} if token else {}))
        reply = HttpLink(http).call(site.rstrip("/") + addresses.TRANSFER, element(OGSI("createService")))
        return cls(Job(at(reply.findtext("{*}locator/{*}handle")), http))

    def call(self, operation, **terms):
        return JobState.of(HttpLink(self.job.http).call(self.job.id, rules.to_xml(operation, terms))[0])

    def start(self, *files, **terms):
        return self.call("start", transfer={"file": [{"source": a, "target": b} for a, b in files], **terms})

    def data(self, name):
        return [{markup.local_name(it): it.text for it in node} for node in self.job.service_data(GDS(name))]

    def files(self):
        return self.data("fileTransferStatus")

    def marker(self):
        return self.data("fileTransferRestartMarker")[0].get("marker")


def parts_in(folder):
    return list(folder.rglob(".gds-*.part"))


@contextmanager
def gate(remote, folder, most):
    """Relays an FTP control channel, but no reply while a part in `folder` has more than `gate.most` bytes."""
    address, closing = urlsplit(remote["url"]), threading.Event()

    def is_shut():
        with suppress(FileNotFoundError):
            return any(it.stat().st_size > relay.most for it in parts_in(folder))

    def forward(source, target, is_gated):
        with suppress(OSError):
            while data := source.recv(65536):
                while is_gated and is_shut() and not closing.is_set():
                    closing.wait(0.01)
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", address.port)) as upstream:
                for sock in (upstream, self.request):
                    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                (asking := threading.Thread(target=forward, args=[self.request, upstream, False])).start()
                forward(upstream, self.request, True)
                asking.join()

    relay = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)
    relay.daemon_threads, relay.most = True, most
    relay.url = remote["url"].replace(f":{address.port}/", f":{relay.server_address[1]}/")
    relay.remote = remote | {"url": relay.url}
    with running(relay):
        try:
            yield relay
        finally:
            closing.set()
