"""A site that keeps its address when it is restored, so that its handles stay good."""

import io
import sqlite3
from contextlib import closing

from gds.container.audit.search import AuditFilter, page
from gds.container.backup import restoring, saving
from gds.server import configuration
from tests.distribution.producing import FROGS, Producer
from tests.servers.programs import free_port


class Restorable:
    """It publishes `data`, which has the table `frogs`, and the empty database `copy`."""

    def __init__(self, guarded, make_sqlite, folder, remotes=None, **server):
        self._guarded = guarded
        self.source, self.copy = (make_sqlite(f"pragma journal_mode = wal; {script}") for script in (FROGS, ""))
        lists = {"readers": ["carol"], "writers": ["alice", "bob"]}
        resources = {
            name: dict.fromkeys(("url", "write_url"), f"sqlite:///{file}") | lists
            for name, file in (("data", self.source), ("copy", self.copy))
        }
        server = {"port": free_port(), "state_dir": folder / "state", **server}
        self._table = {"resources": resources, "server": server, "remotes": remotes or {}}
        self.running = guarded(**self._table)
        self.tokens, self.factory = self.running.tokens, self.running.factory
        self.producer = Producer(self.running, self.tokens["bob"])

    @property
    def server(self):
        return configuration.validate({"server": self._table["server"]}, "/").server

    @property
    def state_dir(self):
        return self.server.state_dir

    def connect(self, user):
        return self.running.connect(user)

    def back_up(self):
        content = io.BytesIO()
        assert saving.save(self.server, content) == []
        return content.getvalue()

    def restore(self, content, files_only=False, tokens=None, **server):
        """Stop the site, restore it with those settings, and start it. It returns what the owner is told."""
        self.running.stop()
        self._table["server"] |= server
        options = {"replaces": not server, "files_only": files_only, "tokens": tokens}
        notes = restoring.restore(self.server, io.BytesIO(content), **options)
        self.running = self._guarded(**self._table, users=())
        self.running.tokens = self.tokens
        return " ".join(notes)

    def select(self, sql, file=None):
        with closing(sqlite3.connect(file or self.copy)) as database:
            return database.execute(sql).fetchall()

    def audit(self):
        """The latest first."""
        return page(self.running.site.container.state, AuditFilter())
