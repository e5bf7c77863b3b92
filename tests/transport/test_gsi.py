"""Credentials, delegation and host names, against real Globus servers."""

from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from gds.core.settings import Remote
from gds.errors import BadSetting
from gds.transport.gridftp import gsi
from gds.transport.gridftp.transport import GridFtp
from tests.servers.gridftp import HOST, Authority, globus, new_key, pem, subject
from tests.transport.place import Place, fails

pytestmark = pytest.mark.slow


def request_for(key):
    request = x509.CertificateSigningRequestBuilder(subject("proxy")).sign(key, hashes.SHA256())
    return request.public_bytes(serialization.Encoding.DER)


def test_an_untrusted_server_is_refused(gsi_gridftp, tmp_path):
    with fails("certificate is not trusted"):
        Place(gsi_gridftp, ca_dir=Authority(tmp_path, "Other").ca_dir).upload()


def test_a_user_from_an_untrusted_authority_is_refused(gsi_gridftp, tmp_path):
    with fails("530 .*Authentication"):
        Place(gsi_gridftp, proxy=Authority(tmp_path, "Other").proxy("Alice")).upload()


def test_an_unmapped_user_is_refused(gsi_gridftp):
    with fails("Could not map /O=Test/CN=Bob"):
        Place(gsi_gridftp, proxy=gsi_gridftp.authority.proxy("Bob")).upload()


def test_the_server_must_have_the_name_in_the_url():
    with globus(gsi=True, common_name="host/localhost", alternative_names=()) as server:
        place = Place(server)
        with fails("is for localhost, not for 127.0.0.1"):
            place.upload()
        place.upload(host="localhost")


@pytest.mark.parametrize(
    ("common_name", "alternatives", "matches"),
    [
        ("Store.Example.org", [], True),
        ("host/store.example.org", [], True),
        ("ftp/store.example.org", [], True),
        ("ldap/store.example.org", [], False),
        ("store.example.org.example.net", [], False),
        ("other", ["other", "store.example.org"], True),
        ("other", ["*.example.org"], True),
        ("other", ["*.org"], False),
        ("store.example.org", ["other.example.org"], False),
    ],
)
def test_host_names_match_by_the_grid_conventions(gsi_gridftp, common_name, alternatives, matches):
    issued = gsi_gridftp.authority.issue(common_name, [x509.DNSName(name) for name in alternatives])
    with ExitStack() if matches else pytest.raises(gsi.GsiError):
        gsi.check_host(x509.load_pem_x509_certificate(issued.read_bytes()), "store.example.org")


@pytest.mark.parametrize("encrypt", [True, False])
def test_a_server_that_speaks_only_tls_1_2_works(encrypt):
    with globus(gsi=True, environment={"GLOBUS_GSSAPI_MAX_TLS_PROTOCOL": "TLS1_2_VERSION"}) as server:
        place = Place(server, encrypt=encrypt)
        place.upload()
        assert (place.files(), place.read()) == ({"file": b"data"}, b"data")


def test_an_expired_proxy_says_so_and_works_once_renewed(gsi_gridftp, tmp_path, monkeypatch):
    current, key = gsi.Credential.read(Path(gsi_gridftp.remote["proxy"])), new_key()
    with monkeypatch.context() as patch:
        patch.setattr(gsi, "DELEGATED_LIFE", timedelta(minutes=-1))
        expired = current.sign(request_for(key))
    proxy = tmp_path / "proxy"
    proxy.write_bytes(b"".join(map(pem, [expired, key, *current.chain])))
    place = Place(gsi_gridftp, proxy=proxy)
    with fails("(?s)expired at .*grid-proxy-init"):
        place.upload()
    proxy.unlink()
    with fails("not a usable credential: No such file"):
        place.upload()
    proxy.write_bytes(current.path.read_bytes())
    place.upload()


def test_a_delegated_proxy_is_short_lived(gsi_gridftp):
    delegated = gsi.Credential.read(Path(gsi_gridftp.remote["proxy"])).sign(request_for(new_key()))
    assert delegated.not_valid_after_utc <= datetime.now(UTC) + timedelta(minutes=15)


@pytest.mark.parametrize("key", ["proxy", "ca_dir"])
def test_gsiftp_needs_its_settings(gsi_gridftp, key):
    with pytest.raises(BadSetting, match=f"needs {key}"):
        GridFtp(Remote(**gsi_gridftp.remote | {key: None}))


def test_a_proxy_is_refused_where_it_would_not_be_used(gsi_gridftp):
    with pytest.raises(BadSetting, match="proxy is set"):
        GridFtp(Remote(url=f"ftp://{HOST}/", proxy=gsi_gridftp.remote["proxy"]))


@pytest.mark.parametrize("flaw", ["empty", "no key", "wrong key", "locked key"])
def test_a_proxy_file_must_be_a_credential(gsi_gridftp, tmp_path, flaw):
    good = gsi.Credential.read(Path(gsi_gridftp.remote["proxy"]))
    locked = good.key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"phrase"),
    )
    keys = {"no key": b"", "wrong key": pem(new_key()), "locked key": locked}
    (tmp_path / "bad").write_bytes(b"" if flaw == "empty" else pem(good.chain[0]) + keys[flaw])
    with pytest.raises(BadSetting, match="proxy file bad is not a usable credential"):
        GridFtp(Remote(**gsi_gridftp.remote | {"proxy": tmp_path / "bad"}))
