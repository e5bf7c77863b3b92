import gc
import os
import sqlite3
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import hypothesis
import pytest

import gds
from gds.container.site import Site
from gds.core.disk import Spool
from gds.core.settings import Limits
from gds.resources.base import Origin, open_resource
from gds.resources.sandbox.evaluation import Sandbox
from gds.server import configuration
from gds.server.http_server import serving
from tests.servers.basex import basex_server
from tests.servers.mariadb import mariadb_server, mysql_server
from tests.servers.postgresql import current_postgres, postgres_server  # noqa: F401
from tests.servers.programs import lacking
from tests.servers.web import web_server

pytest.register_assert_rewrite("tests.calls")
pytest_plugins = ["tests.servers.gridftp", "tests.servers.stores", "tests.transport.stager"]

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
hypothesis.settings.load_profile("seeded")

# As fixtures or as parameters. `make test` needs no server but PostgreSQL.
OTHER_SERVERS = {"mariadb", "mysql", "basex", "anonymous_gridftp", "gsi_gridftp", "new_store", "current_postgres"}


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes long, or needs a server other than PostgreSQL")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks a test that needs another server as slow, which leaves it to `make test-all`."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if OTHER_SERVERS & {*item.fixturenames, *(value for value in parameters if isinstance(value, str))}:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="module", autouse=True)
def _frozen_heap():
    """As in `gds serve`: spyne collects garbage every second, which would look through every module and test."""
    gc.collect()
    gc.freeze()


@dataclass
class RunningSite:
    site: Site
    stop: object

    @property
    def url(self):
        return self.site.container.public_url

    @property
    def registry(self):
        return f"{self.url}/ogsa/services/ogsadai/DAIServiceGroupRegistry"

    @property
    def resolver(self):
        return f"{self.url}/ogsa/services/ogsi/HandleResolverService"

    @property
    def factory(self):
        return self.factory_of(next(iter(self.site.settings.resources)))

    def token_for(self, user, seconds=None):
        return self.site.container.access.users.add(user, seconds)

    def factory_of(self, resource):
        return f"{self.url}/ogsa/services/ogsadai/{resource}"


class Clock:
    """The real time, plus whatever a test adds."""

    ahead = 0

    def __call__(self):
        return time.time() + self.ahead


def _site_starter(folders, sample):
    with ExitStack() as sites:

        def start(
            url=None, *, resources=None, clock=time.time, server=None, remotes=None, tables=None, folder=None, **limits
        ):
            folder = folder or folders.mktemp("site")
            table = {
                "server": {"port": 0, **(server or {})},
                "resources": resources or ({"data": {"url": url}} if url else {"frogGenome": sample}),
                "remotes": remotes or {},
                "tables": tables or {},
                "limits": limits,
            }
            own = sites.enter_context(ExitStack())
            site = own.enter_context(serving(configuration.validate(table, folder), folder, clock))
            return RunningSite(site, own.close)

        yield start


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    return configuration.sample_resource(tmp_path_factory.mktemp("sample"))


@pytest.fixture
def start_site(tmp_path_factory, sample):
    """Starts a site in this process: on a database URL, else on the sample. Other keywords are limits."""
    yield from _site_starter(tmp_path_factory, sample)


@pytest.fixture(scope="module")
def start_module_site(tmp_path_factory, sample):
    yield from _site_starter(tmp_path_factory, sample)


@pytest.fixture(scope="module")
def site(start_module_site):
    return start_module_site()


@pytest.fixture
def session(site):
    with gds.connect(site.factory) as session:
        yield session


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def basex(tmp_path_factory):
    with basex_server(tmp_path_factory.mktemp("basex")) as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with mariadb_server() as server:
        yield server


@pytest.fixture(scope="session")
def mysql():
    with mysql_server() as server:
        yield server


@pytest.fixture(scope="session")
def empty_postgres_url(postgres):
    return postgres.url(postgres.create_database())


@pytest.fixture(scope="session")
def make_sqlite(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("sqlite"), count()

    def make(script):
        path = folder / f"{next(numbers)}.db"
        with closing(sqlite3.connect(path)) as database:
            database.executescript(script)
        return path

    return make


@pytest.fixture
def web():
    with web_server() as server:
        yield server


@pytest.fixture(scope="session")
def standards():
    """The published OGSI and WS-DAIR files, which are not ours to distribute."""
    if not os.environ.get("GDS_STANDARDS_DIR"):
        lacking("GDS_STANDARDS_DIR, the folder of the published OGSI and WS-DAIR files")
    return Path(os.environ["GDS_STANDARDS_DIR"])


@pytest.fixture
def open_url(tmp_path):
    """Opens a resource by itself, with no site around it."""
    limits = Limits()
    with ExitStack() as stack:
        yield lambda url, write_url=None: stack.enter_context(
            closing(open_resource(Origin(url, write_url, tmp_path, limits, Spool(tmp_path, 100), Sandbox(limits))))
        )
