"""A PostgreSQL server of our own, on loopback."""

import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import psycopg2

from tests.servers.programs import free_port, program

PASSWORD = "s3cret-w0rd"


def postgres_program(name):
    newest_first = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda it: -float(it.parent.name))
    return program(name, "postgresql", *newest_first)


@dataclass
class Postgres:
    port: int
    folder: Path

    _names = count()

    def url(self, database, login="reader"):
        return f"postgresql://{login}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def execute(self, sql, database="postgres"):
        """Run SQL as the superuser."""
        with closing(psycopg2.connect(self.url(database, "postgres"))) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def create_database(self, script="select"):
        name = f"db{next(self._names)}"
        self.execute(f"create database {name}")
        self.execute(script, name)
        return name

    def running(self, text):
        """How many of the reader's statements that hold `text` are still at work."""
        query = "select count(*) from pg_stat_activity where usename = 'reader' and state <> 'idle'"
        return self.execute(f"{query} and strpos(query, '{text}') > 0")[0][0]

    def control(self, action, mode="fast"):
        settings = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off"
        # Otherwise a table's statistics would depend on how long the tests have run.
        settings += " -c autovacuum=off"
        # Defaults that the service must override for values to arrive exact.
        settings += " -c timezone=Asia/Kathmandu -c datestyle=German -c extra_float_digits=0 -c bytea_output=escape"
        data, log = self.folder / "data", self.folder / "log"
        _run("pg_ctl", action, "-D", data, "-l", log, "-o", settings, "-m", mode, "-w")


def _run(name, *arguments):
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    subprocess.run([postgres_program(name), *arguments], check=True, capture_output=True, user=user, cwd="/")


@contextmanager
def postgres_server():
    postgres_program("initdb")
    folder = Path(tempfile.mkdtemp(prefix="gds-postgres-"))
    try:
        (folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            for path in (folder, folder / "password"):
                os.chown(path, pwd.getpwnam("nobody").pw_uid, -1)
        options = ["-U", "postgres", "-E", "UTF8", "--locale=C", "-A", "scram-sha-256", "--no-sync"]
        _run("initdb", "-D", folder / "data", f"--pwfile={folder / 'password'}", *options)
        server = Postgres(free_port(), folder)
        server.control("start")
        try:
            for login in ("reader", "writer"):
                server.execute(f"create role {login} login password '{PASSWORD}'")
            yield server
        finally:
            server.control("stop")
    finally:
        shutil.rmtree(folder)
