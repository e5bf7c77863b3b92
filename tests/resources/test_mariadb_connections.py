"""TLS, ways of logging in, and connections whose client has died."""

import sys

import pymysql
import pytest

from gds.errors import BadSetting, DatabaseUnavailable
from gds.resources.sql.statement import Statement
from tests import calls
from tests.resources.querying import values_of
from tests.servers.certificates import certificates
from tests.servers.mariadb import mariadb_server
from tests.servers.postgresql import PASSWORD
from tests.servers.process import gds_serve
from tests.servers.programs import eventually
from tests.writing.documents import update

pytestmark = pytest.mark.slow

CIPHER = Statement(("select variable_value from information_schema.session_status where variable_name = 'ssl_cipher'",))
# The server's certificate is not for this spelling of its address.
OTHER_NAME = "127.1"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return certificates(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def secure(files):
    tls = [f"--ssl-ca={files.ca}", f"--ssl-cert={files.server}", f"--ssl-key={files.server_key}"]
    with mariadb_server(when_serving=[*tls, "--plugin-load-add=auth_ed25519"]) as server:
        yield server


@pytest.fixture
def outcome(open_url, secure, files, tmp_path):
    def connect(options, *, host="127.0.0.1", login="reader", server=secure, option_file=""):
        (tmp_path / "my.cnf").write_text(f"[client]\n{option_file.format_map(vars(files))}")
        query = options.format(file=tmp_path / "my.cnf", **vars(files))
        try:
            database = open_url(f"{server.url('', login).replace('127.0.0.1', host)}?{query}")
        except DatabaseUnavailable:
            return "refused"
        return "TLS" if values_of(database, CIPHER) != [""] else "plain"

    return connect


@pytest.mark.parametrize(
    ("options", "system_trusts_it", "by_its_name", "by_another_name"),
    [
        ("", False, "TLS", "TLS"),
        ("ssl_disabled=true", False, "plain", "plain"),
        ("ssl_ca={ca}", False, "TLS", "TLS"),
        ("ssl_ca={client}", True, "refused", "refused"),
        ("ssl_ca={client}&ssl_verify_cert=false", False, "TLS", "TLS"),
        ("ssl_ca={ca}&ssl_verify_identity=true", False, "TLS", "refused"),
        ("ssl_verify_identity=true", True, "TLS", "refused"),
        ("ssl_verify_identity=true", False, "refused", "refused"),
        ("ssl_verify_cert=true", True, "TLS", "refused"),
        ("ssl_verify_cert=true", False, "refused", "refused"),
        ("ssl_verify_cert=true&ssl_verify_identity=false", True, "TLS", "TLS"),
    ],
)
def test_the_certificate_is_checked_as_the_url_asks(
    outcome, files, monkeypatch, options, system_trusts_it, by_its_name, by_another_name
):
    if system_trusts_it:
        monkeypatch.setenv("SSL_CERT_FILE", str(files.ca))
    assert (outcome(options), outcome(options, host=OTHER_NAME)) == (by_its_name, by_another_name)


@pytest.mark.parametrize(
    ("option_file", "options", "expected"),
    [
        ("ssl-ca={ca}", "", ["TLS", "refused"]),
        ("ssl-ca={client}", "ssl_cert={client}&ssl_key={client_key}", ["refused", "refused"]),
        ("ssl-verify-server-cert", "", ["refused", "refused"]),
        ("ssl-mode=VERIFY_IDENTITY", "ssl_ca={ca}", ["TLS", "refused"]),
        ("ssl_mode=verify_ca\nssl_ca='{ca}'", "", ["TLS", "TLS"]),
    ],
)
def test_so_it_is_as_an_option_file_asks(outcome, option_file, options, expected):
    options = f"read_default_file={{file}}&{options}"
    assert [outcome(options, host=host, option_file=option_file) for host in ("127.0.0.1", OTHER_NAME)] == expected


@pytest.mark.parametrize(
    "options",
    [
        "ssl_disabled=true&ssl_ca={ca}",
        "ssl_disabled=true&ssl_verify_identity=true",
        "ssl_verify_identity=true&ssl_verify_cert=false",
        "ssl_key={client_key}",
        "read_default_file={file}.missing",
    ],
)
def test_options_that_cannot_all_hold_are_refused(outcome, options):
    with pytest.raises(BadSetting):
        outcome(options)


def test_any_tls_option_refuses_a_server_without_tls(outcome, mariadb):
    assert outcome("", server=mariadb) == "plain"
    for options in ("ssl_ca={ca}&ssl_verify_cert=false", "ssl_cert={client}&ssl_key={client_key}"):
        assert outcome(options, server=mariadb) == "refused"
    assert outcome("read_default_file={file}", server=mariadb, option_file="ssl-mode=REQUIRED") == "refused"


def test_a_client_certificate_is_presented(outcome, secure):
    secure.execute(f"create user certified identified by '{PASSWORD}' require x509")
    assert outcome("ssl_ca={ca}", login="certified") == "refused"
    assert outcome("ssl_ca={ca}&ssl_cert={client}&ssl_key={client_key}", login="certified") == "TLS"


def test_an_ed25519_login_connects_or_names_the_missing_package(outcome, secure, monkeypatch):
    secure.execute(f"create user curved identified via ed25519 using password('{PASSWORD}')")
    assert outcome("", login="curved") == "TLS"
    monkeypatch.setitem(sys.modules, "nacl", None)
    monkeypatch.setattr(pymysql._auth, "_nacl_bindings", False)
    with pytest.raises(BadSetting, match="pip install PyNaCl"):
        outcome("", login="curved")


@pytest.mark.parametrize("plugin", ["caching_sha2_password", "sha256_password"])
@pytest.mark.parametrize("plain", ["true", "false"])
def test_mysqls_logins_connect_with_and_without_tls(open_url, mysql, plugin, plain):
    login = f"{plugin}_{plain}"
    mysql.execute(f"create user {login} identified with {plugin} by '{PASSWORD}'")
    # The second time, the server has the password in its cache.
    for _ in range(2):
        database = open_url(f"{mysql.url('', login)}?ssl_disabled={plain}")
        assert values_of(database, Statement(("select current_user()",))) == [f"{login}@%"]


def test_a_long_statement_ends_when_the_service_is_killed(mariadb, mysql, tmp_path):
    """One computes and one waits for a row. Neither has anything to send, by which the server would notice."""
    servers, settings = {"mariadb": mariadb, "mysql": mysql}, "[server]\nport = 0\n"
    owners = []
    for name, server in servers.items():
        database = server.create_database(
            """create table t (n int); insert into t values (1);
               create table digits (d int); insert into digits values (0), (1), (2), (3), (4), (5), (6), (7)"""
        )
        settings += f'[resources.{name}]\nurl = "{server.url(database)}"\n'
        settings += f'write_url = "{server.url(database, "writer")}"\n'
        owners.append(owner := server.connect(database))
        owner.begin()
        owner.cursor().execute("select * from t for update")
    (tmp_path / "gds.toml").write_text(settings)
    many = ", ".join(f"digits d{n}" for n in range(11))
    slow = f"select count(*) from {many} where hex({' + '.join(f'd{n}.d' for n in range(11))}) = 'orphan'"
    try:
        with gds_serve(tmp_path / "gds.toml") as served:
            for name in servers:
                factory = f"{served.factory.rpartition('/')[0]}/{name}"
                calls.perform(calls.create(factory), calls.query(slow), calls.stream())
                waiting = update("update t set n = length('orphan')")
                calls.perform(calls.create(factory), waiting, calls.stream(source="u"))
            eventually(lambda: all(server.running("'orphan'") == 2 for server in servers.values()))
            eventually(lambda: all(server.running("kill if") >= 2 for server in servers.values()))
            served.process.kill()
            eventually(lambda: not any(server.running("'orphan'") for server in servers.values()))
    finally:
        for server, owner in zip(servers.values(), owners, strict=True):
            for number, text in server.execute("select id, info from information_schema.processlist"):
                if "'orphan'" in (text or ""):
                    server.execute(f"kill {number}")
            owner.close()
