"""A running site notices that its configuration file, its published requests or its certificate have changed."""

import shutil
import socket
import ssl
import time
from contextlib import suppress

import pytest
import requests
from lxml import etree

import gds
from gds.container.access.caller import Caller
from gds.errors import BadSetting, NotAuthenticated, NotPermitted, SourceFailed, TransferFailed
from gds.server import configuration
from tests import calls
from tests.servers.certificates import certificates
from tests.servers.programs import eventually, free_port
from tests.state.sites import Data


def renewed(folder):
    folder.mkdir()
    return certificates(folder)


@pytest.mark.slow
def test_a_refused_change_is_logged_once_and_comes_into_force_when_its_cause_is_gone(guarded, tmp_path, caplog):
    site = guarded()
    site.table["resources"]["new"] = {"url": f"files:{tmp_path / 'later'}", "readers": ["bob"]}
    site.table |= {"limits": {"query_seconds": 5}, "server": {"port": 1, "owners": ["carol"]}}
    site.rewrite()
    eventually(lambda: "not in force: resources.new.url" in caplog.text)
    time.sleep(1.6)
    (tmp_path / "later").mkdir()
    eventually(lambda: "need a restart: server.port, limits.query_seconds." in caplog.text)
    assert caplog.text.count("not in force") == 1
    site.connect("bob", site.factory_of("new"))
    assert (site.site.settings.server.owners, site.site.settings.server.port) == (("carol",), 0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "half saved"),
        (b"# A comment\n", "half saved"),
        (b'[resources.data]\nurl = "sqli', "not valid TOML"),
        (b"[resources.data]\n", "url or federates"),
        (b'[resources.data]\nurl = "${NOT_SET_ANYWHERE}"', "(?s)NOT_SET_ANYWHERE is not set.*cannot see new variables"),
        (b"server = 1", "as a .section."),
        (None, "No such file"),
    ],
)
def test_a_broken_or_half_saved_file_is_refused_with_its_cause(tmp_path, content, cause):
    (file := tmp_path / "site.toml").write_text('[resources.data]\nurl = "sqlite:///a.db"')
    first = configuration.from_file(file, {})
    file.unlink()
    with pytest.raises(BadSetting, match=cause):
        configuration.reread(first, content)


@pytest.mark.slow
@pytest.mark.parametrize("missing", [{"url": "${NOT_SET_ANYWHERE}"}, {"url": "sqlite://", "requests": ["absent.xml"]}])
def test_a_missing_variable_or_file_holds_up_no_withdrawal(guarded, missing, caplog):
    site = guarded()
    site.table["resources"] |= {"new": missing | {"readers": ["carol"]}}
    site.table["resources"]["data"]["readers"] = ["carol"]
    site.rewrite()
    eventually(lambda: "not in force" in caplog.text)
    for user in ("bob", "carol"):
        with pytest.raises(NotPermitted):
            site.connect(user)
    site.connect("alice")


@pytest.mark.slow
def test_a_mistake_in_the_file_or_the_grid_mapfile_holds_up_no_withdrawal_in_the_other(guarded, tmp_path):
    (mapfile := tmp_path / "map").write_text('"/CN=Al" alice\n"/CN=Bo" bob\n')
    site = guarded(server={"grid_mapfile": mapfile, "trusted_proxies": ["127.0.0.1"]})
    access = site.site.container.access
    site.file.write_text("[resources")
    mapfile.write_text('"/CN=Al" alice\n')

    def is_refused(subject):
        with suppress(NotAuthenticated):
            return not access.by_certificate(subject, "")
        return True

    eventually(lambda: is_refused("/CN=Bo"))
    site.connect("bob")
    mapfile.write_text("nonsense")
    site.table["resources"]["data"]["readers"] = []
    site.rewrite()
    eventually(lambda: not access.may_read(Caller("bob"), "data"))
    assert (is_refused("/CN=Al"), is_refused("/CN=Bo")) == (False, True)


def test_an_edited_request_file_is_published_again(guarded, make_sqlite, tmp_path):
    def publish(number):
        request = f'<request name="r">{calls.query(f"select {number} as n")}</request>'
        (tmp_path / "r.xml").write_text(calls.document(request))

    publish(1)
    site = guarded({"data": {"url": f"sqlite:///{make_sqlite('vacuum')}", "requests": [tmp_path / "r.xml"]}})
    handle, execute = calls.create(site.factory), '<execute name="e" requestName="r"/>'
    publish(2)
    eventually(lambda: calls.payload(calls.perform(handle, execute), "rows") == b"n\n2\n")


@pytest.mark.slow
def test_a_renewed_certificate_serves_new_connections_also_if_its_key_comes_later(guarded, tmp_path, caplog):
    old, new = renewed(tmp_path / "old"), renewed(tmp_path / "new")
    site = guarded(server={"tls_cert": old.server, "tls_key": old.server_key})

    def is_signed_by(made, name=None):
        context = ssl.create_default_context(cafile=made.ca)
        context.check_hostname = False
        with socket.create_connection(("127.0.0.1", int(site.url.rpartition(":")[2]))) as wire:
            try:
                context.wrap_socket(wire, server_hostname=name).close()
            except ssl.SSLCertVerificationError:
                return False
        return True

    with gds.connect(site.factory, token=site.tokens["bob"], ca=old.ca) as session:
        shutil.copy(new.server, old.server)
        eventually(lambda: "The old certificate stays in use" in caplog.text)
        assert is_signed_by(old)
        shutil.copy(new.server_key, old.server_key)
        eventually(lambda: is_signed_by(new))
        assert is_signed_by(new, "localhost")
        assert list(session.query("select n from t")) == [(1,)]


@pytest.mark.slow
def test_the_servers_of_one_site_follow_each_others_certificates_and_resources(guarded, postgres, tmp_path):
    data, state_url = Data(tmp_path), postgres.url(postgres.create_database(), "postgres")
    made = [renewed(tmp_path / name) for name in ("one", "two", "new")]
    shared = {"state_url": state_url, "public_url": "https://localhost", "port": 0}
    servers = []
    for own, port in zip(made[:2], (free_port(), free_port()), strict=True):
        server = shared | {"tls_cert": own.server, "tls_key": own.server_key, "port": port}
        servers.append((guarded(dict(data.settings["resources"]), server=server, users=()), port, own.ca))

    def call(number, handle, body):
        _, port, ca = servers[number]
        url = f"https://localhost:{port}{handle.removeprefix('https://localhost')}"
        return requests.post(url, body, verify=ca).text

    first = servers[0][0]
    handle = etree.fromstring(call(0, first.factory, calls.envelope("<o:createService/>")).encode()).findtext(
        ".//{*}handle"
    )
    select = calls.perform_message(calls.query("select 'forty' || 'two' as n"))
    assert "fortytwo" in call(1, handle, select)
    shutil.copy(made[2].server, made[0].server)
    shutil.copy(made[2].server_key, made[0].server_key)
    leaf = made[2].server.read_text()
    eventually(lambda: (leaf,) in postgres.execute("select certificate from servers", state_url.rpartition("/")[2]))
    servers[0] = (*servers[0][:2], made[2].ca)
    assert "fortytwo" in call(1, handle, select)
    first.table["resources"] = {}
    first.reload()
    assert "fortytwo" in call(1, handle, select)


def test_an_untrusted_certificate_of_another_site_gets_a_hint_that_names_ca_dir(guarded, tmp_path):
    made = certificates(tmp_path)
    far = guarded(server={"tls_cert": made.server, "tls_key": made.server_key})
    remote = {"url": far.url, "users": ["bob"], "token": far.tokens["bob"]}
    near = guarded({"all": {"federates": {"a": far.factory}, "readers": ["bob"]}}, remotes={"far": remote})
    bob = near.connect("bob")
    with pytest.raises(SourceFailed, match=r"ca_dir in \[remotes.far\]"):
        bob.query("select n from a.t")
    with pytest.raises(TransferFailed, match=r"ca_dir in \[remotes.far\]"):
        bob.perform(calls.document(calls.from_url(f"{far.url}/health")))
    remote["ca_dir"] = made.ca
    near.reload()
    assert list(bob.query("select n from a.t")) == [(1,)]
