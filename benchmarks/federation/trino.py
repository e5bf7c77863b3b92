"""Trino on loopback, with a catalogue for each PostgreSQL database and no tracing."""

import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.measuring import Side
from benchmarks.stage import Stage
from tests.servers.postgresql import PASSWORD
from tests.servers.programs import eventually, free_port

# A conda environment that holds trino-server.
HOME = Path(__file__).parents[2] / ".tools/trino"
_JAVA = ["-server", "-Xmx4G", "-XX:ReservedCodeCacheSize=512M", "-Djdk.attach.allowAttachSelf=true"]


@dataclass(frozen=True)
class Trino:
    port: int
    process: int

    def side(self, sql: str) -> Side:
        client = Path(__file__).with_name("trino_client.py")
        return Side([sys.executable, "-I", "-S", client, str(self.port), sql], [self.process])


@contextmanager
def server(stage: Stage, databases: Mapping[str, str], ports: Mapping[str, int]) -> Iterator[Trino]:
    """`ports` says where each database is reached."""
    installed, folder, port = HOME / "opt/trino-server", Path(mkdtemp(dir=stage.scratch)), free_port()
    if not installed.is_dir():
        sys.exit(f"Trino is not in {HOME}. Run `make .tools/trino/installed`.")
    for name in ("etc/catalog", "plugin"):
        (folder / name).mkdir(parents=True)
    (folder / "plugin/postgresql").symlink_to(installed / "plugin/postgresql")
    (folder / "etc/config.properties").write_text(
        f"""node.environment=benchmark
            node.bind-ip=127.0.0.1
            node.internal-address=127.0.0.1
            http-server.http.port={port}
            http-server.log.enabled=false
            discovery.uri=http://127.0.0.1:{port}
            tracing.enabled=false
            web-ui.enabled=false"""
    )
    for name, database in databases.items():
        (folder / f"etc/catalog/{name}.properties").write_text(
            f"""connector.name=postgresql
                connection-url=jdbc:postgresql://127.0.0.1:{ports[name]}/{database}?sslmode=disable
                connection-user=reader
                connection-password={PASSWORD}
                metadata.cache-ttl=10m"""
        )
    command = [HOME / "bin/java", *_JAVA, "-cp", f"{installed}/lib/*", "-Dconfig=etc/config.properties"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen([*command, "io.trino.server.TrinoServer"], cwd=folder, stdout=log, stderr=log) as java,
    ):
        try:
            eventually(lambda: java.poll() is not None or "SERVER STARTED" in (folder / "log").read_text(), 300)
            if java.poll() is not None:
                sys.exit(f"Trino did not start: {(folder / 'log').read_text()[-3000:]}")
            trino = Trino(port, java.pid)
            query = trino.side(f"select count(*) from {next(iter(databases))}.information_schema.tables").command
            # It has no node to run a query on until it has announced itself, some seconds later.
            eventually(lambda: subprocess.run(query, capture_output=True).returncode == 0, 60)
            yield trino
        finally:
            java.kill()
