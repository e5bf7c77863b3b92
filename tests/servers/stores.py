"""Real servers that hold files, on loopback, each behind the same few methods."""

import getpass
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest

from tests.servers.gridftp import HOST, NAMES, Authority, globus
from tests.servers.programs import eventually, free_port, listening, program

PASSWORD = "pa55 word"


@dataclass(frozen=True)
class Store:
    """A writable remote, and a way to see behind it."""

    remote: dict
    folder: Path
    kill: object = None

    def url(self, name):
        return self.remote["url"] + quote(name)

    def fresh(self):
        """An empty remote inside this one."""
        name = secrets.token_hex(6)
        (self.folder / name).mkdir()
        (self.folder / name).chmod(0o777)
        return replace(self, remote=self.remote | {"url": self.url(f"{name}/")}, folder=self.folder / name)

    def put(self, name, content):
        (self.folder / name).write_bytes(content)

    def names(self):
        """Of files and of parts."""
        return sorted(str(path.relative_to(self.folder)) for path in self.folder.rglob("*") if path.is_file())

    def files(self):
        return {name: (self.folder / name).read_bytes() for name in self.names()}


@dataclass(frozen=True)
class Bucket:
    """The same for S3, through botocore's own client."""

    remote: dict
    kill: object
    client: object = field(repr=False)
    name: str = ""

    url = Store.url

    def fresh(self):
        self.client.create_bucket(Bucket=(name := f"b{secrets.token_hex(6)}"))
        return replace(self, remote=self.remote | {"url": f"s3://{name}/"}, name=name)

    def put(self, name, content):
        self.client.put_object(Bucket=self.name, Key=name, Body=content)

    def uploads(self):
        """MinIO also lists those of its other buckets."""
        own = []
        for upload in self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", []):
            with suppress(self.client.exceptions.NoSuchUpload):
                self.client.list_parts(Bucket=self.name, Key=upload["Key"], UploadId=upload["UploadId"])
                own.append(upload)
        return own

    def names(self):
        whole = [it["Key"] for it in self.client.list_objects_v2(Bucket=self.name).get("Contents", [])]
        return sorted(whole + [f"{it['Key']}.part" for it in self.uploads()])

    def files(self):
        get = partial(self.client.get_object, Bucket=self.name)
        return {name: None if name.endswith(".part") else get(Key=name)["Body"].read() for name in self.names()}


@contextmanager
def _home():
    with tempfile.TemporaryDirectory(prefix="store-") as temporary:
        home = Path(temporary).resolve()
        (home / "data").mkdir()
        yield home


def _descendants(pid):
    parents = {}
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parents[int(status.parent.name)] = int(status.read_text().rpartition(")")[2].split()[1])
    family = [pid]
    for member in family:
        family += [child for child, parent in parents.items() if parent == member]
    return family


@contextmanager
def _running(command, port, home, environment=(), **options):
    """Gives the function that kills the server, with the children that serve its connections."""

    def kill():
        if process.returncode is None:
            for pid in _descendants(process.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            process.wait()

    env = {"PATH": os.environ["PATH"], "HOME": str(home), **dict(environment)}
    with (home / "log").open("wb") as log:
        process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options)
    try:
        eventually(lambda: process.poll() is not None or listening(port), 60)
        assert process.poll() is None, (home / "log").read_text()
        yield kill
    finally:
        kill()


@contextmanager
def local():
    with _home() as home:
        yield Store({"url": f"{(home / 'data').as_uri()}/", "write": True}, home / "data")


@contextmanager
def gridftp(gsi):
    with globus(gsi=gsi) as server:
        yield Store(server.remote, server.folder, server.kill)


@contextmanager
def pyftpdlib(*, anonymous=False):
    with _home() as home:
        port, login = free_port(), {} if anonymous else {"login": "alice", "password": PASSWORD}
        command = [sys.executable, "-m", "pyftpdlib", "-i", HOST, "-p", str(port), "-w", "-d", home / "data"]
        with _running(command + (["-u", "alice", "-P", PASSWORD] if login else []), port, home) as kill:
            yield Store({"url": f"ftp://{HOST}:{port}/", "write": True, **login}, home / "data", kill)


def ssh_key(path, kind="ed25519", passphrase=""):
    """Writes a private key, and returns the line of its public one."""
    command = [program("ssh-keygen", "openssh-client"), "-q", "-t", kind, "-N", passphrase, "-f", path]
    subprocess.run(command, check=True)
    return path.with_suffix(".pub").read_text()


@contextmanager
def openssh(*, most_bytes=None):
    """It serves the account that runs the tests, which must not be locked. A write past `most_bytes` fails."""
    command = [program("sshd", "openssh-server"), "-D", "-e", "-f", "sshd_config"]
    if os.geteuid() == 0:
        # Under root sshd needs this empty folder, which otherwise its system service makes.
        Path("/run/sshd").mkdir(0o755, exist_ok=True)
    with _home() as home:
        port, host_key = free_port(), ssh_key(home / "host")
        ssh_key(home / "user")
        (home / "sshd_config").write_text(
            f"ListenAddress {HOST}:{port}\nHostKey {home}/host\nAuthorizedKeysFile {home}/user.pub\nPidFile none\n"
            "StrictModes no\nUsePAM no\nPasswordAuthentication no\nDisableForwarding yes\n"
            "Subsystem sftp internal-sftp\nForceCommand internal-sftp\n"
        )
        if most_bytes:
            command = ["prlimit", f"--fsize={most_bytes}", *command]
        remote = {"url": f"sftp://{HOST}:{port}{home}/data/", "write": True, "login": getpass.getuser()}
        with _running(command, port, home, cwd=home) as kill:
            yield Store(remote | {"key": str(home / "user"), "host_key": host_key}, home / "data", kill)


@contextmanager
def webdav():
    """nginx, over TLS and behind a password."""
    nginx = program("nginx", "nginx-light")
    with _home() as home:
        port, authority = free_port(), Authority(home / "authority")
        credential = authority.issue("localhost", NAMES)
        (home / "logins").write_text(f"alice:{{PLAIN}}{PASSWORD}\n")
        (home / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log off; client_max_body_size 100m;
                client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
                server {{
                    listen {HOST}:{port} ssl; ssl_certificate {credential}; ssl_certificate_key {credential};
                    root data; dav_methods PUT; create_full_put_path on;
                    auth_basic store; auth_basic_user_file logins;
                }}
            }}""")
        remote = {"url": f"https://{HOST}:{port}/", "write": True, "login": "alice", "password": PASSWORD}
        with _running([nginx, "-p", home, "-c", "nginx.conf", "-e", "errors"], port, home) as kill:
            yield Store(remote | {"ca_dir": str(authority.ca_dir)}, home / "data", kill)


@contextmanager
def minio():
    # An extra, which the tests that use no bucket can do without.
    import botocore.config
    import botocore.session

    command = [program("minio", "minio-server of conda-forge"), "server", "--quiet"]
    environment = {"MINIO_ROOT_USER": "alice", "MINIO_ROOT_PASSWORD": PASSWORD}
    environment |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    # Under this domain, it also takes the bucket from the host's name.
    environment["MINIO_DOMAIN"] = "s3.test"
    with _home() as home:
        port = free_port()
        endpoint = f"http://{HOST}:{port}"
        with _running([*command, "--address", f"{HOST}:{port}", home / "data"], port, home, environment) as kill:
            eventually(lambda: httpx.get(f"{endpoint}/minio/health/cluster", trust_env=False).is_success, 60)
            client = botocore.session.Session().create_client(
                "s3",
                "us-east-1",
                endpoint_url=endpoint,
                aws_access_key_id="alice",
                aws_secret_access_key=PASSWORD,
                config=botocore.config.Config(proxies={}, defaults_mode="legacy"),
            )
            remote = {"write": True, "endpoint": endpoint, "access_key": "alice", "secret_key": PASSWORD}
            try:
                yield Bucket(remote, kill, client)
            finally:
                client.close()


SERVERS = {
    "file": local,
    "ftp": pyftpdlib,
    "globus": partial(gridftp, False),
    "gsiftp": partial(gridftp, True),
    "https": webdav,
    "s3": minio,
    "sftp": openssh,
}


@pytest.fixture(scope="session")
def new_store():
    """Gives an empty remote of a kind, on a server that all tests share."""
    with ExitStack() as servers:
        shared = cache(lambda kind: servers.enter_context(SERVERS[kind]()))
        yield lambda kind: shared(kind).fresh()
