"""The five clients in examples/, built and run as the manual says, against a site with TLS and users."""

import csv
import io
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from gds.resources import sample
from gds.soap import addresses
from tests.servers.certificates import certificates
from tests.wsdl import toolkits
from tests.wsdl.toolkits import EXAMPLES

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

AWKWARD = ' Å 青 🐸 <&amp;> ]]> "a"\r\n\\n '
SHORT = "select id, motif, round(len * 0.00034, 2) as µm from chromFrag where len < 2000 order by id"
PAIRS = "select * from chromFrag a join chromFrag b using (chromosome) where chromosome = 1"


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    sample.write(path := tmp_path_factory.mktemp("frogs") / "frogs.db")
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("update chromFrag set motif = ? where id = 246 or id % 3 = 0", [AWKWARD])
    return path


def truth(database, sql):
    with closing(sqlite3.connect(database)) as connection:
        cursor, text = connection.execute(sql), io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([[it[0] for it in cursor.description], *cursor])
    return text.getvalue()


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return certificates(tmp_path_factory.mktemp("keys"))


@pytest.fixture(scope="module")
def trusting(keys):
    """The environment in which each client trusts our CA."""
    ca = pkcs12.PKCS12Certificate(x509.load_pem_x509_certificate(keys.ca.read_bytes()), b"ca")
    (store := keys.ca.with_suffix(".p12")).write_bytes(
        pkcs12.serialize_java_truststore([ca], serialization.NoEncryption())
    )
    names = dict.fromkeys(["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"], str(keys.ca))
    return names | {"JDK_JAVA_OPTIONS": f"-Djavax.net.ssl.trustStore={store}"}


@pytest.fixture(scope="module")
def start(start_module_site, database, keys):
    def start(**limits):
        resources = {name: {"url": f"sqlite:///{database}", "readers": ["alice"]} for name in ("frogs", "same")}
        server = {"tls_cert": str(keys.server), "tls_key": str(keys.server_key)}
        site = start_module_site(resources=resources, server=server, **limits)
        return site, site.token_for("alice")

    return start


@pytest.fixture(scope="module")
def open_site(start):
    return start()


@pytest.fixture(scope="module")
def cutting_site(start):
    return start(query_rows=35_000)


class Client:
    def __init__(self, name, folder, environment):
        self.name, self.folder, self.environment = name, folder, environment
        toolkits.require(name)
        if name in ("axis", "gsoap"):
            shutil.copytree(EXAMPLES / name, folder, ignore=shutil.ignore_patterns("build"), dirs_exist_ok=True)

    def run(self, site, token):
        (self.folder / "pairs.csv").unlink(missing_ok=True)
        command = {
            "zeep": [sys.executable, EXAMPLES / "zeep/client.py", site.url],
            "suds": [sys.executable, EXAMPLES / "suds/client.py", site.url],
            "node": ["node", EXAMPLES / "node/client.js", site.url],
        }.get(self.name, ["make", "--no-print-directory", f"SITE={site.url}"])
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
        environment = inherited | self.environment | {"GDS_TOKEN": token}
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True)
        errors = [it for it in done.stderr.decode().splitlines() if "Picked up" not in it]
        return done.returncode, done.stdout.decode(), "\n".join(errors)


@pytest.fixture(scope="module", params=toolkits.NAMES)
def client(request, tmp_path_factory, trusting):
    return Client(request.param, tmp_path_factory.mktemp(request.param), trusting)


def sessions(site):
    return [it for name in ("frogs", "same") for it in site.site.container.deployed[addresses.factory(name)].instances]


def test_a_client_prints_and_saves_what_the_database_holds(client, open_site, database):
    site, token = open_site
    status, printed, errors = client.run(site, token)
    assert (status, errors) == (0, "")
    pairs = truth(database, PAIRS).encode()
    factory, rest = printed.split("\n", 1)
    assert factory in [f"Factory: {site.factory_of(it)}" for it in ("frogs", "same")]
    assert rest == (
        f"{truth(database, SHORT)}Saved pairs.csv: {len(pairs)} bytes in 4 blocks\n"
        "Fault sql-error: SQLite says: no such table: toads\nDestroyed the session\n"
    )
    assert (client.folder / "pairs.csv").read_bytes() == pairs
    assert not sessions(site)


def test_a_client_fails_and_saves_nothing_if_the_large_result_is_cut(client, cutting_site):
    site, token = cutting_site
    status, printed, errors = client.run(site, token)
    assert status != 0
    assert "limits.query_rows" in errors
    assert token not in errors
    assert AWKWARD.replace('"', '""') in printed
    assert not (client.folder / "pairs.csv").exists()
    assert not sessions(site)


def test_a_client_without_a_token_is_told_to_set_one(client, open_site):
    status, printed, errors = client.run(open_site[0], "")
    assert (status != 0, printed) == (True, "")
    assert "GDS_TOKEN" in errors
