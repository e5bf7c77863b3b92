import pickle
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

import gds
from gds.core import plugins
from gds.core.settings import Limits, _extended
from gds.errors import AddressRefused, BadSetting, NotFound, NotPermitted
from gds.server import configuration
from gds_factory.settings import FactoryRemote
from tests import calls
from tests.servers.process import gds_serve

RESOURCE = '[resources.frogs]\nurl = "postgresql://reader:hunter2@localhost/frogs"\n'


@pytest.fixture
def load(tmp_path):
    def load(content, **server):
        (tmp_path / "site.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return configuration.load(str(tmp_path / "site.toml"), server, tmp_path)[0]

    return load


def test_paths_start_at_the_file_and_secrets_can_come_from_the_environment(load, tmp_path, monkeypatch):
    monkeypatch.setenv("WORD", "hunter2")
    (tmp_path / "certificates").mkdir()
    text = '[server]\nport = 1\n[remotes.a]\nurl = "https://localhost/"\ntoken = "${WORD}"\nca_dir = "certificates"\n'
    settings = load((RESOURCE + text).replace("\n", "\r\n").encode("utf-8-sig"), port=2)
    assert (settings.server.port, settings.server.state_dir) == (2, tmp_path / "state")
    assert settings.remotes["a"].ca_dir == tmp_path / "certificates"
    assert settings.remotes["a"].token.get_secret_value() == "hunter2"
    assert "hunter2" not in repr(settings)
    assert load(RESOURCE).server.state_dir == tmp_path / "state"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[servr]", "servr: there is no such setting.*Did you mean 'server'"),
        (RESOURCE.replace("url", "uri"), "resources.frogs.uri: .*Did you mean 'url'"),
        ("[limits]\nquery_second = 1", "limits.query_second: .*Did you mean 'query_seconds'"),
        ("[limits]\nquery_seconds = 0", "limits.query_seconds: .*greater than 0"),
        ("[limits]\nquery_rows = true", "limits.query_rows: .*integer"),
        ('[server]\nport = "http"', "server.port: .*integer"),
        ('[server]\nhost = "0.0.0.0"', "server: .*set public_url"),
        (RESOURCE + '[server]\nhost = "192.0.2.1"', "resources.frogs.readers"),
        (RESOURCE + 'readers = ["ann"]\n[server]\nhost = "192.0.2.1"', "in the clear"),
        (RESOURCE + '[server]\ntrusted_proxies = ["127.0.0.1"]', "resources.frogs.readers"),
        ('server.trusted_proxies = ["proxy"]', "trusted_proxies.0: write an IP address"),
        ('server = "x"', "server: write this as a .section."),
        ("[resources.frogs]", "resources.frogs: set either url or federates"),
        (RESOURCE.replace("frogs]", '"a/b"]'), "resources.a/b: a name is part of an address"),
        (RESOURCE + 'keywords = "frog"', "keywords: write a list"),
        (RESOURCE + 'readers = ["alice, bob"]', "readers.0: a user's name"),
        (RESOURCE + 'readers = "alice"', "readers: write a list"),
        (RESOURCE + '[server]\npublic_url = "https://localhost/grid"', "resources.frogs.readers"),
        ('server.public_url = "https://localhost"\nremotes.a.url = "http://localhost"', "remotes.a.users"),
        ('remotes.a.url = "ftp://me:hunter2@localhost/"', "remotes.a.url: write no user name or password"),
        ('remotes.a.url = "localhost:2811"', "remotes.a.url: write it as scheme://"),
        ('remotes.a = { url = "gsiftp://localhost", proxy = "absent.pem" }', "remotes.a.proxy: .*absent.pem does not"),
        ('resources.a.url = "${NOT_SET_ANYWHERE}"', "resources.a.url: .*NOT_SET_ANYWHERE is not set"),
        (RESOURCE.replace('"', ""), r"not valid TOML.*line 2"),
        (RESOURCE.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_wrong_setting_is_named_and_no_password_is(load, content, cause):
    with pytest.raises(BadSetting, match=f"(?s)site.toml: .*{cause}") as raised:
        load(content)
    assert "hunter2" not in str(raised.value)


def test_a_resource_cannot_take_the_registrys_address(start_site, sample):
    with pytest.raises(BadSetting, match="another name"):
        start_site(resources={"DAIServiceGroupRegistry": sample})


def test_the_sites_own_files_are_not_published_with_their_folder(tmp_path):
    (tmp_path / "data.txt").write_text("frogs")
    (tmp_path / "site.toml").write_text(
        f"""resources.here = {{ url = "files:.", write_url = "files:." }}
            remotes.here = {{ url = "{tmp_path.as_uri()}", write = true }}"""
    )
    before = (tmp_path / "site.toml").read_text()
    with gds_serve("site.toml", "--port", 0, cwd=tmp_path) as server, gds.connect(server.factory) as session:
        listing = session.perform(calls.document('<listDirectory name="l"><csvStream name="rows"/></listDirectory>'))
        assert [line.split(b",")[0] for line in listing["rows"].splitlines()] == [b"path", b"data.txt"]
        for activity in (
            '<readFile name="r"><path>site.toml</path><output name="o"/></readFile>',
            '<writeFile name="w"><path>site.toml</path><content replace="true">x</content></writeFile>',
            '<writeFile name="w"><path>SITE.toml</path><content replace="true">x</content></writeFile>',
            '<removeFile name="r"><path>site.toml</path></removeFile>',
            calls.from_url((tmp_path / "site.toml").as_uri()),
        ):
            with pytest.raises((AddressRefused, NotFound, NotPermitted)):
                session.perform(calls.document(activity))
    assert (tmp_path / "site.toml").read_text() == before


def test_reading_settings_loads_no_features_code():
    script = "import sys; from gds.core import settings as s; s.extended(s.Settings); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"sqlalchemy", "lxml", "pyarrow", "sqlglot"} & set(loaded)
    assert {name.split(".")[3] for name in loaded if re.match(r"gds\.services\.\w+\.", name)} == {"settings"}


def test_two_features_cannot_declare_one_setting(monkeypatch):
    class Rival(Limits):
        transfer_files: int = 1

    modules = [*plugins.load_all("settings"), SimpleNamespace(Rival=Rival)]
    monkeypatch.setattr(plugins, "load_all", lambda _: modules)
    with pytest.raises(BadSetting, match=r"gds\.services\.transfer\.settings and .* 'transfer_files'"):
        _extended.__wrapped__(Limits)


def test_a_remote_can_be_sent_to_another_process_with_its_features_keys(load):
    remote = load('remotes.a = { url = "https://localhost/", registry = true }').remotes["a"]
    assert FactoryRemote.of(pickle.loads(pickle.dumps(remote))).registry
