"""`gds check`, and `gds check --as`."""

import subprocess
from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import gds
from tests import calls
from tests.servers.process import GDS
from tests.servers.programs import free_port

pytestmark = pytest.mark.slow


def test_every_wrong_setting_is_reported(owner):
    owner.write({"a": {"url": "files:.", "reders": []}, "b": {"url": "files:.", "free_sql": []}}, {"tls_cert": "no"})
    done = subprocess.run([*GDS, "check", owner.file], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    for words in ("Did you mean 'readers'", "resources.b.free_sql", "server.tls_cert", "3 problems"):
        assert words in done.stderr


def test_every_problem_is_reported(make, owner, tmp_path):
    for name in ("cert.pem", "mapfile", "request.xml"):
        (tmp_path / name).write_text("nonsense")
    powerful = make("postgres", "alter role {reader} superuser; alter role {writer} replication")
    resources = {
        "powerful": powerful.settings(),
        "writing": {"url": make("mariadb", "grant insert on t to {reader}").url(), "requests": ["request.xml"]},
        "down": {"url": f"postgresql://reader@127.0.0.1:{free_port()}/db"},
        "absent": {"url": "sqlite:///absent.db"},
    }
    owner.write(
        {name: it | {"readers": ["alice"]} for name, it in resources.items()},
        {"tls_cert": "cert.pem", "grid_mapfile": "mapfile", "trusted_proxies": ["127.0.0.1"]},
        {name: {"url": f"{name}://127.0.0.1/", "users": []} for name in ("gopher", "finger")},
    )
    assert sorted(it.partition(":")[0] for it in owner.problems()) == [
        "remotes.finger.url",
        "remotes.gopher.url",
        "resources.absent.url",
        "resources.down.url",
        "resources.powerful.url",
        "resources.powerful.write_url",
        "resources.writing.requests",
        "resources.writing.url",
        "server.grid_mapfile",
        "server.tls_cert",
    ]


def test_an_expired_certificate_is_a_problem(owner, tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    days = [datetime(year, 1, 1, tzinfo=UTC) for year in (2000, 2001)]
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *days).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "site.pem").write_bytes(certificate.public_bytes(pem) + key.private_bytes(pem, *plain))
    (problem,) = owner.write({}, {"tls_cert": "site.pem"}).problems()
    assert "expired on 2001-01-01" in problem


def test_it_changes_nothing_and_contacts_no_remote(make, owner, tmp_path, web):
    stage = "gds_stage_" + "0" * 32
    db = make("mariadb", f"create table {stage} (n int); create table {stage}_to (name text, replaces int)")
    (tmp_path / "files/.gds-commit").mkdir(parents=True)
    resources = {"db": db.settings(), "files": {"url": "files:files", "write_url": "files:files"}}
    owner.write(resources, remotes={"web": {"url": web.url, "registry": True}})
    before = sorted(tmp_path.rglob("*")), db.execute("show tables")
    assert owner.problems() == []
    assert (sorted(tmp_path.rglob("*")), db.execute("show tables"), web.seen) == (*before, [])
    # Start-up does clear them away.
    owner.serve()
    assert (list((tmp_path / "files").iterdir()), db.execute("show tables")) == ([], [("t",)])


def test_beside_a_live_server_it_notes_who_has_no_token(owner, sample):
    site = owner.write({"data": {"url": sample["url"], "readers": ["alice", "bob", "carol"]}}).serve()
    token = site.token_for("alice")
    site.token_for("carol")
    site.site.container.access.users.revoke("carol")
    assert owner.problems() == []
    notes = [line.partition(".")[0] for line in owner.last.stderr.splitlines() if line.startswith("Note")]
    assert notes == ["Note: bob is listed, but has no token", "Note: carol is listed, but the token is revoked"]
    with gds.connect(site.factory, token=token) as session:
        assert list(session.query("select 1")) == [(1,)]


def test_as_a_user_it_lists_what_their_postgresql_logins_reach(make, owner):
    own = make("postgres")
    db = make(
        "postgres",
        f"""create table staff (id int, pay int); create table vault (n int); create sequence counter;
            create role g{{db}}; alter role {own.reader} noinherit; grant g{{db}} to {own.reader};
            grant select (id) on staff to {own.reader}; grant select (pay) on staff to g{{db}};
            grant select on counter, pg_statistic to {own.reader}; grant select on vault to {{reader}};
            create function peek() returns int security definer language sql as 'select n from vault'""",
    )
    logins = {"logins": {"alice": db.url(own.reader)}, "write_logins": {"alice": db.url(db.writer)}}
    owner.write({"data": db.settings(readers=["bob"], writers=["alice"], **logins)})
    listed = " ".join(owner.check("--as", "alice").stdout.split())
    assert owner.last.exit_code == 0
    for words in (
        f"Resource data: read and write Reads as the login '{own.reader}' Tables: public.staff (id) Sequences",
        "Sequences: public.counter Tables and columns",
        "by switching role: public.staff (pay) System tables that are closed to other logins: pg_catalog.pg_statistic",
        "written to: public.peek()",
        "tables that it cannot read: public.t public.vault PostgreSQL also",
        f" {own.name},",
        f"as the login '{db.writer}' Tables: public.t: SELECT, INSERT ",
    ):
        assert words in listed
    listed = " ".join(owner.check("--as", "bob").stdout.split())
    assert f"data: read Reads as the login '{db.reader}' Tables: public.t (n) public.vault (n) " in listed
    assert db.writer not in listed.partition("roles:")[0]
    assert owner.check("--as", "anyone").stdout == "Resource data: no access\n"


@pytest.mark.parametrize("system", ["mariadb", "mysql"])
def test_as_a_user_it_lists_other_databases_that_a_mariadb_login_reaches(make, owner, system):
    other = make(system)
    db = make(system, f"grant select on {other.name}.t to {{reader}}")
    listed = " ".join(owner.write({"data": db.settings(writers=["anyone"])}).check("--as", "anyone").stdout.split())
    assert f"Tables: {db.name}.t (n) Tables in other databases: {other.name}.t (n) " in listed
    assert f"GRANT ALL PRIVILEGES ON `{db.name}`.*" in listed


def test_as_a_user_it_lists_files_requests_and_remotes(owner, tmp_path, sample):
    (tmp_path / "files/inner").mkdir(parents=True)
    (tmp_path / "files/inner/\x1b[2J.txt").touch()
    (tmp_path / "r.xml").write_text(calls.document(f'<request name="short">{calls.query("select 1")}</request>'))
    resources = {
        "files": {"url": "files:files", "write_url": "files:files", "writers": ["alice"]},
        "frogs": {"url": sample["url"], "readers": ["anyone"], "free_sql": False, "requests": ["r.xml"]},
    }
    remotes = {
        name: {"url": f"http://127.0.0.1:1/{name}/", "users": [name], "write": True} for name in ("alice", "bob")
    }
    lines = owner.write(resources, {"owners": ["alice"]}, remotes).check("--as", "alice").stdout.splitlines()
    assert lines[:9] == [
        "Resource files: read and write",
        "    Contents:",
        "      inner/",
        "      inner/\\x1b[2J.txt",
        "  Writes to all of it",
        "Resource frogs: read",
        "  Only through its published requests, though its schema is shown",
        "    Published requests:",
        "      short",
    ]
    assert lines[-3:-1] == ["Remote alice: read and write http://127.0.0.1:1/alice/", "Remote bob: no access"]
    assert "an owner" in lines[-1]
    mistyped = owner.check("--as", "alcie")
    assert (mistyped.exit_code, mistyped.stdout, "Did you mean 'alice'" in mistyped.stderr) == (1, "", True)
