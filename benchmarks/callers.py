"""A load generator that costs little: each client sends its requests in turn, on one connection that it keeps.

It reads a JSON file that lists each client's requests, and prints each client's replies, as a JSON list of lists.
"""

import json
import selectors
import socket
import sys
from pathlib import Path

import httptools

_PATIENCE_SECONDS = 60


class Client:
    def __init__(self, port: int, requests: list[str]) -> None:
        self.connection = socket.create_connection(("127.0.0.1", port))
        self.replies: list[str] = []
        self.is_done = False
        self._requests = iter(requests)
        self._parser = httptools.HttpResponseParser(self)
        self._body = b""
        self._send()

    def receive(self) -> None:
        self._parser.feed_data(self.connection.recv(1 << 16) or sys.exit("The server has hung up."))

    def on_body(self, chunk: bytes) -> None:
        self._body += chunk

    def on_message_complete(self) -> None:
        if (status := self._parser.get_status_code()) != 200:
            sys.exit(f"The server answered {status}: {self._body[:1000]!r}")
        self.replies.append(self._body.decode())
        self._body = b""
        self._send()

    def _send(self) -> None:
        if request := next(self._requests, None):
            self.connection.sendall(request.encode())
        self.is_done = not request


def main(port: int, requests: Path) -> None:
    clients = [Client(port, own) for own in json.loads(requests.read_text())]
    with selectors.DefaultSelector() as selector:
        for client in clients:
            selector.register(client.connection, selectors.EVENT_READ, client)
        while not all(client.is_done for client in clients):
            for key, _ in selector.select(_PATIENCE_SECONDS) or sys.exit("The server does not answer."):
                key.data.receive()
    print(json.dumps([client.replies for client in clients]))


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
