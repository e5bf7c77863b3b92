"""Real Globus GridFTP servers on loopback, and the certificates that they need."""

import getpass
import ipaddress
import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.servers.programs import eventually, free_port, listening, program

HOST = "127.0.0.1"
NAMES = (x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address(HOST)))


def subject(common_name):
    return x509.Name(
        [
            x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, "Test"),
            x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name),
        ]
    )


def new_key():
    return rsa.generate_private_key(65537, 2048)


def pem(item):
    if isinstance(item, x509.Certificate):
        return item.public_bytes(serialization.Encoding.PEM)
    return item.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


class Authority:
    """A certificate authority, which keeps its files in `folder`."""

    def __init__(self, folder, name="Authority"):
        self.folder = folder
        self.ca_dir = folder / "certificates"
        self.ca_dir.mkdir(parents=True)
        self._serial_numbers = {}
        self._name, self._key = subject(name), new_key()
        signs_certificates = x509.KeyUsage(*[False] * 5, True, True, False, False)
        certificate = pem(self._sign(self._name, self._key, x509.BasicConstraints(True, None), signs_certificates))
        command = [program("openssl", "openssl"), "x509", "-noout", "-subject_hash"]
        self._stem = stem = subprocess.check_output(command, input=certificate).decode().strip()
        (self.ca_dir / f"{stem}.0").write_bytes(certificate)
        (self.ca_dir / f"{stem}.signing_policy").write_text(
            f"access_id_CA X509 '/O=Test/CN={name}'\npos_rights globus CA:sign\ncond_subjects globus '\"/O=Test/*\"'\n"
        )

    def _sign(self, name, key, *extensions):
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._name,
            name,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=1),
            now + timedelta(days=2),
        )
        # Python 3.13 demands these.
        own_key = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        signing_key = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for extension in (*extensions, own_key, signing_key):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256())

    def issue(self, common_name, alternative_names=()):
        """One file with a certificate and its key."""
        key = new_key()
        extensions = [x509.SubjectAlternativeName(alternative_names)] if alternative_names else []
        certificate = self._sign(subject(common_name), key, x509.BasicConstraints(False, None), *extensions)
        self._serial_numbers[common_name] = certificate.serial_number
        path = self.folder / f"{certificate.serial_number:x}.pem"
        path.touch(0o600)
        path.write_bytes(pem(certificate) + pem(key))
        return path

    def write_crl(self, ca_dir, *common_names, days_left=1, key=None):
        """Revokes the latest certificates with those names, in the file that fetch-crl would write."""
        end = datetime.now(UTC) + timedelta(days=days_left)
        builder = x509.CertificateRevocationListBuilder(self._name, start := end - timedelta(days=7), end)
        for name in common_names:
            entry = x509.RevokedCertificateBuilder(self._serial_numbers[name], start).build()
            builder = builder.add_revoked_certificate(entry)
        crl = builder.sign(key or self._key, hashes.SHA256())
        (path := ca_dir / f"{self._stem}.r0").write_bytes(crl.public_bytes(serialization.Encoding.PEM))
        return path

    def proxy(self, user):
        credential = self.issue(user)
        path = credential.with_suffix(".proxy")
        command = [program("grid-proxy-init", "globus-proxy-utils"), "-q", "-rfc", "-certdir", self.ca_dir]
        subprocess.run([*command, "-cert", credential, "-key", credential, "-out", path], check=True)
        return path


@dataclass
class GridFtpServer:
    host: str
    port: int
    folder: Path
    remote: dict
    authority: Authority | None
    launch: object
    log: Path
    process: subprocess.Popen | None = None

    def start(self):
        """Also after a kill."""
        with self.log.open("ab") as output:
            self.process = self.launch(stdout=output, stderr=output)
        eventually(lambda: self.process.poll() is not None or listening(self.port))
        assert self.process.poll() is None, self.log.read_text()

    def kill(self):
        """Stop the server, and the child that it forked for each connection."""
        if self.process and self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


@contextmanager
def globus(*options, gsi=False, common_name="localhost", alternative_names=NAMES, environment=()):
    """A server with one writable folder. With `gsi` it knows one user, Alice."""
    server = program("globus-gridftp-server", "globus-gridftp-server-progs")
    # Under root the server works as nobody, who cannot enter pytest's own folders.
    account = "nobody" if os.geteuid() == 0 else getpass.getuser()
    with tempfile.TemporaryDirectory(prefix="gridftp-") as temporary:
        home = Path(temporary).resolve()
        home.chmod(0o755)
        folder = home / "data"
        folder.mkdir()
        folder.chmod(0o777)
        (home / "empty.conf").touch()
        port = free_port()
        command = [server, "-c", home / "empty.conf", "-p", str(port), "-disable-usage-stats"]
        command += ["-hostname", HOST, "-control-interface", HOST, "-data-interface", HOST]
        command += ["-home-dir", folder, "-rp", f"RW{folder}", "-allow-disabled-login", *options]
        env = {"PATH": os.environ["PATH"], "HOME": str(home), **dict(environment)}
        remote = {"url": f"{'gsiftp' if gsi else 'ftp'}://{HOST}:{port}{folder}/", "write": True}
        authority = Authority(home / "authority") if gsi else None
        if authority:
            credential = authority.issue(common_name, alternative_names)
            (home / "gridmap").write_text(f'"/O=Test/CN=Alice" {account}\n')
            env |= {"X509_USER_CERT": credential, "X509_USER_KEY": credential}
            env |= {"X509_CERT_DIR": authority.ca_dir, "GRIDMAP": home / "gridmap"}
            remote |= {"proxy": str(authority.proxy("Alice")), "ca_dir": str(authority.ca_dir)}
        else:
            command += ["-aa", *(["-anonymous-user", account] if os.geteuid() == 0 else [])]
        launch = partial(
            subprocess.Popen, command, env=env, stdin=subprocess.DEVNULL, start_new_session=True, umask=0o022
        )
        running = GridFtpServer(HOST, port, folder, remote, authority, launch, home / "server.log")
        try:
            running.start()
            yield running
        finally:
            running.kill()


@pytest.fixture(scope="session")
def anonymous_gridftp():
    with globus() as server:
        yield server


@pytest.fixture(scope="session")
def gsi_gridftp():
    with globus(gsi=True) as server:
        yield server
