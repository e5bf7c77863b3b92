"""Sites of real `gds serve` processes, which can be killed and started again."""

import sqlite3
import subprocess
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tests import calls
from tests.access.conftest import as_toml
from tests.servers.process import gds_serve
from tests.servers.programs import eventually, free_port, listening, program

EXAMPLES = Path(__file__).parents[2] / "examples"
STORED = f'<request name="r" run="false">{calls.query("select 1 as n")}</request>'
INPUT = '<inputStream name="in"><toLocal name="rows"/></inputStream>'
KEEP = '<deliverToResource name="keep"><fromLocal from="rows"/><output name="handle"/></deliverToResource>'


def numbers(count):
    """A query of about 100 bytes a row, and its CSV."""
    sql = f"with recursive n(i) as (select 1 union all select i + 1 from n limit {count}) select i, hex(zeroblob(45)) z"
    return f"{sql} from n", b"i,z\n" + b"".join(b"%d,%s\n" % (i, b"0" * 90) for i in range(1, count + 1))


def to_file(path):
    return f'<deliverToURL name="out"><fromLocal from="rows"/><toURL>{path.as_uri()}</toURL></deliverToURL>'


def outcome(handle):
    status = eventually(lambda: (it := calls.status(handle)) != "PROCESSING" and it)
    return status if status == "COMPLETED" else (status, calls.last_fault_code(handle))


class Data:
    """A SQLite database with a table `t`, and a folder to deliver to."""

    def __init__(self, folder):
        self.file, self.outbox = folder / "data.db", folder / "outbox"
        self.outbox.mkdir()
        self.select("pragma journal_mode = wal")
        self.select("create table t (n integer)")
        url = f"sqlite:///{self.file}"
        self.settings = {
            "resources": {"data": {"url": url, "write_url": url, "writers": ["anyone"]}},
            "remotes": {"outbox": {"url": f"{self.outbox.as_uri()}/", "write": True, "users": ["anyone"]}},
        }

    def select(self, sql):
        with closing(sqlite3.connect(self.file)) as database:
            return [row[0] for row in database.execute(sql)]

    def delivered(self):
        return list(self.outbox.iterdir())


class Server(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.factory = f"{self.url}/ogsa/services/ogsadai/data"
        self.registry = f"{self.url}/ogsa/services/ogsadai/DAIServiceGroupRegistry"
        self.config, self.state_dir = folder / f"{self.port}.toml", folder / f"state-{self.port}"
        self.process = None

    def configure(self, settings, **server):
        self.config.write_text(
            as_toml(settings | {"server": {"port": self.port, "state_dir": self.state_dir, **server}})
        )
        return self

    def start(self, **options):
        """Unless it is running."""
        if not self.process or self.process.poll() is not None:
            self.process = self.enter_context(gds_serve(self.config, **options)).process
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def at(self, handle):
        """The same service, called straight at this server."""
        return self.url + handle[handle.index("/ogsa/") :]


@contextmanager
def example_nginx(folder, port, servers, certificates):
    """examples/nginx.conf, with only its addresses and the folder of its certificates changed."""
    text = (EXAMPLES / "nginx.conf").read_text().replace("listen 443", f"listen 127.0.0.1:{port}")
    for example, server in zip((8081, 8082), servers, strict=True):
        text = text.replace(f"127.0.0.1:{example} ", f"127.0.0.1:{server.port} ")
    with nginx_with(folder, port, text.replace("/etc/gds/tls", str(certificates.ca.parent))):
        yield


@contextmanager
def nginx_with(folder, port, configuration):
    """`configuration` goes in the `http` block, and listens on `port`."""
    (folder / "gds.conf").write_text(configuration)
    scratch = " ".join(f"{it}_temp_path t;" for it in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}"
        f"http {{ access_log off; {scratch} include gds.conf; }}"
    )
    with subprocess.Popen([program("nginx", "nginx-light"), "-p", folder, "-c", "nginx.conf", "-e", "log"]) as nginx:
        try:
            eventually(lambda: listening(port))
            yield
        finally:
            nginx.terminate()
