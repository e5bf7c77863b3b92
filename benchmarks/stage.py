"""The databases and sites that the cases run against. Each is started when a case first asks for it."""

import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from urllib.parse import urljoin

import gds
from benchmarks.measuring import Figure, Side, Target, in_pairs
from tests import calls
from tests.servers.postgresql import Postgres, postgres_program, postgres_server
from tests.servers.process import GDS, gds_serve
from tests.servers.programs import program

USER = "alice"
SHAPES = ("narrow", "wide", "text")
EVERY_ROW = "select * from bench"
# Where `make bench` installs peers.txt.
PEERS = Path(__file__).parents[1] / ".tools/peers/bin"


@dataclass(frozen=True)
class Site:
    """`gds serve`, with its audit record on, and one resource that only `USER` may use."""

    factory: str
    token: str
    process: int
    folder: Path

    def gds(self, *arguments: str | Path) -> Side:
        return Side(["env", f"GDS_TOKEN={self.token}", *GDS, *arguments], [self.process])

    def as_remote(self) -> str:
        """The TOML by which another site reads from this one."""
        return f'[remotes.source]\nurl = "{urljoin(self.factory, "/")}"\ntoken = "{self.token}"\nusers = ["{USER}"]'

    def curl(self, *arguments: str | Path) -> list[str | Path]:
        bearer = f"Authorization: Bearer {self.token}"
        return [program("curl", "curl"), "-sS", "--fail", "--noproxy", "*", "-H", bearer, *arguments]

    @contextmanager
    def session(self) -> Iterator[str]:
        """The handle of a session, which is renewed meanwhile."""
        with gds.connect(self.factory, token=self.token) as session:
            yield session.handle

    def perform(self, handle: str, *activities: str) -> list[str | Path]:
        """The command that posts a document, and prints the reply."""
        message = calls.envelope(f"<g:perform>{calls.document(*activities)}</g:perform>")
        return self.curl("-H", "Content-Type: text/xml", "--data-binary", message, handle)


class Stage(ExitStack):
    def __init__(self, pairs: int, shapes: list[str], narrow: Path | None) -> None:
        super().__init__()
        self.pairs, self.shapes = pairs, shapes
        self.scratch = Path(self.enter_context(TemporaryDirectory()))
        self._scripts = {shape: Path(__file__).parent / "tables" / f"{shape}.sql" for shape in SHAPES}
        self._scripts["narrow"] = narrow or self._scripts["narrow"]
        self._databases: dict[str, str] = {}

    @cached_property
    def postgres(self) -> Postgres:
        server: Postgres = self.enter_context(postgres_server())
        # The spellings that the service asks for, so that peers print the same; and rows in the same order every time.
        for setting in ("datestyle = ISO", "timezone = UTC", "extra_float_digits = 3", "synchronize_seqscans = off"):
            server.execute(f"alter role all set {setting}")
        return server

    def database(self, shape: str) -> str:
        """The name of a PostgreSQL database that holds the table `bench` in this shape."""
        if shape not in self._databases:
            name = self._databases[shape] = self.postgres.create_database()
            after = ["vacuum (freeze, analyze) bench", "grant select on bench to reader", "checkpoint"]
            script = f"--file={self._scripts[shape]}"
            subprocess.run([*self.psql(name, "postgres"), script, *(f"--command={it}" for it in after)], check=True)
        return self._databases[shape]

    def columns(self, shape: str) -> list[tuple[str, str]]:
        """The name and the type of each."""
        listing = "select column_name, data_type from information_schema.columns where table_name = 'bench'"
        return self.postgres.execute(f"{listing} order by ordinal_position", self.database(shape))

    def psql(self, database: str, login: str = "reader") -> list[str]:
        return [postgres_program("psql"), "-X", "-q", "-v", "ON_ERROR_STOP=1", self.postgres.url(database, login)]

    def copy(self, shape: str) -> Side:
        """The database's own export, as CSV with a header row."""
        return Side([*self.psql(self.database(shape)), "-c", f"copy ({EVERY_ROW}) to stdout (format csv, header)"])

    def site(self, url: str, write_url: str | None = None, settings: str = "") -> AbstractContextManager[Site]:
        """`settings` are further tables of TOML."""
        rights = f'write_url = "{write_url}"\nwriters = ["{USER}"]' if write_url else f'readers = ["{USER}"]'
        return self.site_of(f'url = "{url}"\n{rights}\n{settings}')

    @contextmanager
    def site_of(self, resource: str, server: str = "port = 0") -> Iterator[Site]:
        """`resource` is the TOML of its one resource, and of any further tables."""
        config = Path(mkdtemp(dir=self.scratch), "site.toml")
        config.write_text(f"[server]\n{server}\n[resources.data]\n{resource}")
        token = subprocess.check_output([*GDS, "user", "add", USER, "--config", config], text=True).strip()
        with config.with_name("log").open("w") as log, gds_serve(config, stderr=log) as served:
            yield Site(served.factory, token, served.process.pid, config.parent)

    @contextmanager
    def outputs(self, *sides: Side) -> Iterator[list[Path]]:
        """What each side prints, for a case to compare. This also warms them."""
        with TemporaryDirectory(dir=self.scratch) as folder:
            paths = [Path(folder, str(number)) for number in range(len(sides))]
            for side, path in zip(sides, paths, strict=True):
                side.run(path)
            yield paths

    def measure(self, work: str, against: str, table: str, ours: Side, peer: Side, target: Target) -> Figure:
        return Figure(work, against, table, target, *in_pairs(ours, peer, self.pairs))
