import subprocess
from ipaddress import ip_network

import pytest
import requests
import zeep
from starlette.datastructures import Headers
from starlette.requests import Request
from zeep.wsse.username import UsernameToken

import gds
from gds.client.http import Credentials
from gds.container.access import mapfile
from gds.core.settings import Server
from gds.errors import BadSetting, NotAuthenticated, NotPermitted, ServiceUnreachable
from gds.server.identity import ConnectionFacts, identify
from tests import calls
from tests.calls import Fault
from tests.servers.certificates import certificates
from tests.servers.process import GDS
from tests.servers.programs import eventually

CREATE = calls.envelope("<o:createService/>").encode()


def stub_creates(site, wsse=None, **http_settings):
    with requests.Session() as http:
        vars(http).update(http_settings)
        client = zeep.Client(f"{site.factory}?wsdl", transport=zeep.Transport(session=http), wsse=wsse)
        return client.service.createService().locator.handle[0]


def test_a_token_works_as_bearer_basic_and_username_token(guarded):
    site = guarded()
    token = site.tokens["bob"]
    for way in ({"headers": calls.bearer(token)}, {"auth": ("bob", token)}, {"wsse": UsernameToken("bob", token)}):
        assert calls.payload(calls.perform(stub_creates(site, **way), calls.query("select 1"), token=token), "rows")
    with pytest.raises(zeep.exceptions.Fault, match="PasswordText"):
        stub_creates(site, wsse=UsernameToken("bob", token, use_digest=True))


def test_a_security_header_that_must_be_understood_is_if_it_holds_only_a_token(guarded):
    site = guarded()
    token = f"<UsernameToken><Username>bob</Username><Password>{site.tokens['bob']}</Password></UsernameToken>"
    header = '<s:Header><Security xmlns="urn:wsse" s:mustUnderstand="1">{}</Security></s:Header>'
    calls.post(site.factory, calls.envelope("<o:createService/>", header.format(token)))
    with pytest.raises(Fault, match="does not understand"):
        calls.post(site.factory, calls.envelope("<o:createService/>", header.format(f"{token}<Signature/>")))
    with pytest.raises(Fault, match="two different"):
        calls.post(site.factory, calls.envelope("<o:createService/>", header.format(token)), calls.bearer("other"))


@pytest.mark.parametrize("header", [None, "Bearer gds_wrong", "Bearer", "Basic !", "Basic /w==", "Negotiate x"])
def test_without_a_good_token_the_answer_is_a_challenge(guarded, header):
    reply = requests.post(guarded().factory, CREATE, headers={"Authorization": header})
    assert (reply.status_code, reply.headers["WWW-Authenticate"][:5]) == (401, "Basic")
    assert b"not-authenticated" in reply.content


def test_a_token_expires(guarded, clock):
    site = guarded()
    token = site.site.container.access.users.add("bob", 100, replace=True)
    calls.create(site.factory, token=token)
    with pytest.raises(Fault, match="not one of this site's"):
        calls.create(site.factory, token=site.tokens["bob"])
    clock.ahead = 101
    with pytest.raises(Fault, match="expired"):
        calls.create(site.factory, token=token)


def test_the_owners_commands_work_beside_the_server_and_store_no_token(guarded, monkeypatch):
    def run(*arguments, check=True):
        return subprocess.run([*GDS, *map(str, arguments)], capture_output=True, text=True, check=check)

    site = guarded()
    assert "already has a token" in run("user", "add", "bob", "--config", site.file, check=False).stderr
    (token,) = run("user", "add", "bob", "--replace", "--expires", "30d", "--config", site.file).stdout.splitlines()
    assert not any(token.encode() in it.read_bytes() for it in (site.file.parent / "state").glob("state.db*"))
    monkeypatch.setenv("GDS_TOKEN", token)
    assert run("query", site.factory, "select n from t", "--format", "csv").stdout == "n\n1\n"
    run("user", "revoke", "bob", "--config", site.file)
    with pytest.raises(NotAuthenticated, match="revoked"):
        gds.connect(site.factory)
    listed = [line.split()[:2] for line in run("user", "list", "--config", site.file).stdout.splitlines()[2:]]
    assert listed == [["alice", "active"], ["bob", "revoked"], ["carol", "active"]]


def test_an_open_site_ignores_another_sites_token(site):
    with gds.connect(site.factory, token="gds_elsewhere") as session:
        assert list(session.query("select 1")) == [(1,)]


def test_tls_is_built_in_and_clients_take_a_ca(guarded, tmp_path, monkeypatch):
    made = certificates(tmp_path)
    site = guarded(server={"tls_cert": made.server, "tls_key": made.server_key})
    assert site.url.startswith("https://")
    with pytest.raises(ServiceUnreachable, match="certificate"):
        site.connect("bob")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", requests.certs.where())
    monkeypatch.setenv("GDS_TOKEN", site.tokens["bob"])
    assert list(gds.detach(site.factory, "select n from t", ca=made.ca).read()) == [(1,)]
    command = [*GDS, "query", site.factory, "select n from t", "--format", "csv", "--ca", made.ca]
    assert subprocess.run(command, capture_output=True, check=True).stdout == b"n\n1\n"
    with pytest.raises(BadSetting, match="tls_cert"):
        guarded(server={"tls_cert": made.server, "tls_key": made.client_key})


def test_a_client_sends_no_token_in_the_clear():
    """It refuses while it prepares the request, before any look-up or connection."""
    with pytest.raises(NotAuthenticated, match="was not sent"):
        Credentials("gds_1").http().prepare_request(requests.Request("POST", "http://site.invalid/"))


@pytest.mark.parametrize(
    ("peer", "scheme", "said", "is_private", "address"),
    [
        ("192.0.2.1", "http", {}, False, "192.0.2.1"),
        ("192.0.2.1", "http", {"x-forwarded-proto": "https", "x-forwarded-for": "127.0.0.1"}, False, "192.0.2.1"),
        ("192.0.2.1", "https", {}, True, "192.0.2.1"),
        ("::ffff:127.0.0.1", "http", {}, True, "127.0.0.1"),
        ("10.0.0.2", "http", {"x-forwarded-for": "127.0.0.1, 192.0.2.1"}, True, "192.0.2.1"),
        ("10.0.0.2", "http", {"x-forwarded-proto": "http", "x-forwarded-for": "192.0.2.1"}, False, "192.0.2.1"),
    ],
)
def test_a_token_is_accepted_only_where_no_stranger_could_read_it(guarded, peer, scheme, said, is_private, address):
    """A test cannot call from beyond loopback, so the request is made by hand."""
    site, headers = guarded(), Headers(said).raw
    request = Request({"type": "http", "scheme": scheme, "path": "/", "client": (peer, 1), "headers": headers})
    connection = ConnectionFacts.of(request.scope, request.headers, Server(trusted_proxies=[ip_network("10.0.0.0/24")]))
    arguments = (site.site.container.access, connection, Headers(calls.bearer(site.tokens["bob"])))
    if is_private:
        assert identify(*arguments).address == address
    else:
        with pytest.raises(NotAuthenticated, match="without TLS"):
            identify(*arguments)


def test_a_certificates_name_counts_only_from_a_trusted_proxy_and_through_the_mapfile(guarded, tmp_path):
    (path := tmp_path / "grid-mapfile").write_text('# People\r\n"/O=Grid/CN=Bob Brown" bob,nobody\r\n', "utf-8-sig")
    said = {"X-SSL-Client-DN": "CN=Bob Brown,O=Grid", "X-SSL-Client-Verify": "SUCCESS"}
    site = guarded(server={"trusted_proxies": ["127.0.0.1"], "grid_mapfile": path})
    calls.post(site.factory, CREATE, said)
    for wrong in ({"X-SSL-Client-Verify": "FAILED:expired"}, {"X-SSL-Client-DN": "CN=Bob Brown,O=Other"}):
        with pytest.raises(Fault, match=r"may not read|no user"):
            calls.post(site.factory, CREATE, said | wrong)
    with pytest.raises(Fault, match="without a token"):
        calls.post(guarded(server={"trusted_proxies": ["192.0.2.1"], "grid_mapfile": path}).factory, CREATE, said)

    path.write_text('"CN=Bob Brown,O=Grid" carol')
    eventually(lambda: b"carol" in requests.post(site.factory, CREATE, headers=said).content)
    site.revoke("carol")
    with pytest.raises(Fault, match="revoked"):
        calls.post(site.factory, CREATE, said)


@pytest.mark.parametrize(
    ("openssl", "rfc_4514"),
    [
        ("/C=UK/O=Frogs, Ltd/CN=host/a.example", r"CN=host/a.example,O=Frogs\, Ltd,C=UK"),
        (r"/CN=Zo\xC3\xAB/emailAddress=z@example.org", r"emailAddress=z@example.org,CN=Zo\C3\AB"),
        ("/DC=org/CN=Zoë + 1", r"CN=Zo\C3\AB \+ 1,DC=org"),
    ],
)
def test_both_spellings_of_a_subject_are_one_name(openssl, rfc_4514):
    assert mapfile.normalise_subject(openssl) == mapfile.normalise_subject(rfc_4514)
    assert mapfile.normalise_subject(openssl) != mapfile.normalise_subject(f"{openssl}/CN=more")


def test_a_wrong_line_of_the_mapfile_is_named(tmp_path):
    (path := tmp_path / "grid-mapfile").write_text('"/CN=A" ann\n/CN=Bob Brown bob\n')
    with pytest.raises(BadSetting, match="line 2"):
        mapfile.read(path)


def test_a_malformed_subject_in_the_mapfile_is_explained(tmp_path):
    (path := tmp_path / "grid-mapfile").write_text('"nonsense" ann\n')
    with pytest.raises(BadSetting, match="line 1: the subject is malformed"):
        mapfile.read(path)


def test_a_known_user_is_told_what_to_ask_for(guarded):
    with pytest.raises(NotPermitted, match=r'add "carol" to readers in \[resources.data\]'):
        guarded().connect("carol")


def test_a_token_can_be_revoked_from_a_shell_that_lacks_the_sites_secrets(guarded):
    site = guarded()
    site.table["resources"]["data"]["logins"] = {"bob": "${ONLY_THE_SERVICE_HAS_THIS}"}
    site.rewrite()
    subprocess.run([*GDS, "user", "revoke", "bob", "--config", site.file], check=True)
    with pytest.raises(NotAuthenticated, match="revoked"):
        site.connect("bob")


def test_a_token_for_loopback_does_not_pass_through_a_web_proxy_in_the_clear(guarded, web, monkeypatch):
    site = guarded()
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", web.url)
    with gds.connect(site.factory, token=site.tokens["bob"]) as session:
        assert list(session.query("select n from t")) == [(1,)]
    assert web.seen == []
