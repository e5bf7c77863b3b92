"""Certificate revocation lists in `ca_dir`, for every transport that takes one."""

import shutil
import ssl
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from gds.core.cancellation import Cancellation
from gds.core.settings import Remote
from gds.errors import TransferFailed
from gds.transport.base import Address
from gds.transport.guard import Remotes
from gds.transport.smtp import Smtp
from tests.servers.gridftp import HOST, NAMES, Authority, new_key
from tests.servers.mail import mail_server
from tests.servers.web import running
from tests.transport.place import Place

pytestmark = pytest.mark.slow


def gridftp(request, _):
    server = request.getfixturevalue("gsi_gridftp")
    yield server.authority, lambda ca_dir: Place(server, ca_dir=ca_dir).upload


def web(_, folder, *, is_s3=False):
    authority, tls = Authority(folder), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(authority.issue("localhost", NAMES))
    (folder / "bucket").mkdir()
    (folder / "bucket" / "file").write_bytes(b"data")
    server = HTTPServer((HOST, 0), partial(SimpleHTTPRequestHandler, directory=folder))
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    url = f"https://{HOST}:{server.server_port}"
    remote = {"url": "s3://bucket/", "endpoint": url} if is_s3 else {"url": f"{url}/bucket/"}

    def reader(ca_dir):
        remotes = Remotes({"store": Remote(**remote, ca_dir=ca_dir)})
        return lambda: list(remotes.read(remotes.locate(f"{remote['url']}file"), Cancellation()))

    with running(server):
        yield authority, reader


def mail(_, folder, *, implicit=False):
    def greet(smtp):
        address = Address("mail", "smtp", HOST, int(mailbox.remote["url"].rpartition(":")[2]), "/")
        with smtp.envelope(address, ("alice@partner.test",), 1, Cancellation()):
            pass

    with mail_server(authority := Authority(folder), implicit=implicit) as mailbox:
        yield authority, lambda ca_dir: partial(greet, Smtp(Remote(**mailbox.remote | {"ca_dir": ca_dir})))


SERVERS = {
    "gsiftp": gridftp,
    "https": web,
    "s3": partial(web, is_s3=True),
    "smtp": mail,
    "smtps": partial(mail, implicit=True),
}


@pytest.fixture(scope="module", params=SERVERS)
def server(request, tmp_path_factory):
    """Its authority, and a function that takes a ca_dir and gives a way to connect."""
    yield from SERVERS[request.param](request, tmp_path_factory.mktemp("authority"))


@pytest.fixture
def ca_dir(server, tmp_path):
    return shutil.copytree(server[0].ca_dir, tmp_path / "trusted")


def test_a_certificate_is_refused_from_when_its_crl_lists_it(server, ca_dir):
    authority, connect = server[0], server[1](ca_dir)
    connect()
    authority.write_crl(ca_dir)
    connect()
    authority.write_crl(ca_dir, "localhost")
    with pytest.raises(TransferFailed, match=r"CN=localhost.* is revoked"):
        connect()


def test_a_crl_that_cannot_be_relied_on_refuses_its_authoritys_certificates(server, ca_dir):
    authority, connect = server[0], server[1](ca_dir)
    path = authority.write_crl(ca_dir, days_left=-1)
    with pytest.raises(TransferFailed, match=f"{path.name} expired.*fetch-crl"):
        connect()
    authority.write_crl(ca_dir, key=new_key())
    with pytest.raises(TransferFailed, match=f"{path.name} is not signed"):
        connect()
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(TransferFailed, match=f"{path.name} cannot be read"):
        connect()


def test_the_crl_of_another_authority_does_not_matter(server, ca_dir, tmp_path):
    other = Authority(tmp_path / "other", "Other")
    shutil.copytree(other.ca_dir, ca_dir, dirs_exist_ok=True)
    path = other.write_crl(ca_dir, days_left=-1)
    server[1](ca_dir)()
    path.write_bytes(b"")
    server[1](ca_dir)()


@pytest.mark.parametrize("server", ["https", "smtp"], indirect=True)
def test_a_crl_in_a_single_file_of_certificates_is_read(server, ca_dir, tmp_path):
    (bundle := tmp_path / "bundle.pem").write_bytes(certificate := next(ca_dir.glob("*.0")).read_bytes())
    (connect := server[1](bundle))()
    bundle.write_bytes(certificate + server[0].write_crl(ca_dir, "localhost").read_bytes())
    with pytest.raises(TransferFailed, match="is revoked"):
        connect()
