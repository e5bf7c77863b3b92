"""Whole requests that deliver by every transport at once, and the samples."""

import json
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests

import gds
from gds.errors import AddressRefused, BadDocument, SqlError
from gds.server import configuration
from gds.transport.guard import Remotes
from tests import calls
from tests.calls import document, query, text
from tests.manual import blocks
from tests.servers.mail import mail_server
from tests.servers.process import gds_serve
from tests.servers.programs import eventually
from tests.servers.stores import SERVERS, ssh_key

pytestmark = pytest.mark.slow

SAMPLES = sorted((Path(__file__).parents[2] / "perform_docs/delivery").glob("*.xml"))
COUNTING = "with recursive n(i) as (select 1 union all select i + 1 from n)"


def to_url(url, name="push", source="rows"):
    return f'<deliverToURL name="{name}"><fromLocal from="{source}"/><toURL> {text(url)} </toURL></deliverToURL>'


def to_file(path):
    return f'<deliverToFile name="save"><fromLocal from="rows"/><toFile>{text(str(path))}</toFile></deliverToFile>'


@pytest.fixture
def stores(new_store):
    return {kind: new_store(kind) for kind in SERVERS}


def to_all(stores):
    return "".join(to_url(store.url("a.csv"), kind) for kind, store in stores.items())


def remotes_of(stores):
    return {kind: store.remote for kind, store in stores.items()}


def test_every_store_gets_the_rows_and_keeps_them_when_a_later_request_fails(start_site, stores):
    with gds.connect(start_site(remotes=remotes_of(stores)).factory) as session:
        rows = session.perform(document(query("select * from chromFrag"), to_all(stores), calls.respond()))["rows"]
        late = query(f"{COUNTING} select i, abs(-9223372036854475808 - i) from n")
        with pytest.raises(SqlError, match="overflow"):
            session.perform(document(late, to_all(stores)))
        for store in stores.values():
            assert store.files() == {"a.csv": rows}
            assert session.perform(document(calls.from_url(store.url("a.csv")))) == {"fetched": rows}


def test_nothing_is_published_when_the_database_refuses_to_commit(start_site, stores, postgres):
    database = postgres.create_database("create table t (n int unique deferrable initially deferred)")
    postgres.execute("grant all on t to writer", database)
    resource = {"url": postgres.url(database), "write_url": postgres.url(database, "writer")}
    twice = '<sqlUpdateStatement name="u"><expression>insert into t values (1), (1)</expression></sqlUpdateStatement>'
    site = start_site(resources={"data": resource}, remotes=remotes_of(stores))
    with gds.connect(site.factory) as session, pytest.raises(SqlError, match="duplicate key"):
        session.perform(document(query("select 1"), to_all(stores), twice))
    assert [store.names() for store in stores.values()] == [[]] * len(stores)


def test_terminate_stops_reads_that_nobody_consumes(start_site, stores):
    handle = calls.create(start_site(remotes=remotes_of(stores)).factory)
    for store in stores.values():
        store.put("large", b"x" * (32 << 20))
        link = calls.perform(handle, calls.from_url(store.url("large")), calls.stream(source="fetched"))[0].get("url")
        with requests.get(link, stream=True, timeout=60) as begun:
            assert begun.ok
            assert calls.perform(handle, "<terminate/>")[-1].get("status") == "TERMINATED"


def test_the_manuals_remotes_are_accepted(tmp_path, monkeypatch):
    for name in ("WEB_TOKEN", "ACCESS_KEY", "SECRET_KEY", "MAIL_PASSWORD"):
        monkeypatch.setenv(name, "x")
    monkeypatch.setenv("CLUSTER_HOST_KEY", ssh_key(tmp_path / "id_ed25519"))
    (shown,) = blocks("docs/running/remotes.md", "toml")
    settings = configuration.validate(tomllib.loads(shown.replace("/srv/exports", str(tmp_path))), tmp_path)
    assert {it.scheme for it in Remotes(settings.remotes).writable()} == {"https", "sftp", "s3", "file", "smtp"}


def test_after_a_crash_every_part_is_swept(stores, sample, tmp_path):
    config = tmp_path / "site.toml"
    lines = [f"resources.data.url = {json.dumps(sample['url'])}"]
    for kind, remote in remotes_of(stores).items():
        lines += [f"remotes.{kind}.{key} = {json.dumps(value)}" for key, value in remote.items()]
    config.write_text("\n".join(lines))
    with gds_serve(config, "--port", 0) as first:
        stalling = query(f"{COUNTING} select hex(zeroblob(500)) from n where i < 5000")
        calls.perform(calls.create(first.factory), stalling, to_all(stores))
        eventually(lambda: all(store.names() for kind, store in stores.items() if kind != "https"))
        first.process.kill()
    assert all(name.endswith(".part") for store in stores.values() for name in store.names())
    with gds_serve(config, "--port", 0):
        eventually(lambda: not any(store.names() for store in stores.values()))


def test_to_file_reaches_only_a_file_remote_and_never_the_sites_state(start_site, tmp_path):
    remotes = {"disk": {"url": tmp_path.as_uri(), "write": True}}
    with gds.connect(start_site(folder=tmp_path, remotes=remotes).factory) as session:
        for path in ("a #1?", tmp_path / "b", (tmp_path / "c d").as_uri()):
            session.perform(document(query("select 1"), to_file(path)))
        for path in ("state/state.db", "../a", tmp_path.parent / "a", ""):
            with pytest.raises(AddressRefused):
                session.perform(document(query("select 1"), to_file(path)))
        with pytest.raises(AddressRefused, match="state_dir"):
            session.perform(document(calls.from_url((tmp_path / "state/state.db").as_uri())))
        (tmp_path / "link").symlink_to("b")
        with pytest.raises(BadDocument, match="also delivers"):
            session.perform(document(query("select 1"), to_file("b"), to_url((tmp_path / "link").as_uri())))
    with gds.connect(start_site().factory) as session, pytest.raises(AddressRefused, match=r"\[remotes\.files\]"):
        session.perform(document(query("select 1"), to_file(tmp_path / "e")))
    assert sorted(it.name for it in tmp_path.iterdir()) == ["a #1?", "b", "c d", "link", "state"]


def test_a_name_that_globus_would_change_is_refused_by_url_too(start_site, new_store):
    store = new_store("globus")
    site = start_site(remotes={"store": store.remote})
    with gds.connect(site.factory) as session, pytest.raises(AddressRefused, match="outside ASCII"):
        session.perform(document(query("select 1"), to_url(store.url("é"))))
    assert store.names() == []


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_a_sample_delivers_the_short_fragments(start_site, stores, path):
    del stores["globus"], stores["ftp"]
    written = path.read_text().replace("s3://results/", stores["s3"].url(""))
    written = written.replace("sftp://localhost/incoming/", stores["sftp"].url(""))
    source = urlsplit(stores["gsiftp"].url(""))
    written = written.replace('host="localhost" port="2811"', f'host="{source.hostname}" port="{source.port}"')
    with mail_server() as mail:
        site = start_site(remotes=remotes_of(stores) | {"mail": mail.remote | {"encrypt": False}})
        with gds.connect(site.factory) as session:
            rows = session.perform(document(query("select * from chromFrag where len < 20000")))["rows"]
            stores.pop("gsiftp").put("short-fragments.csv", rows)
            session.perform(written)
    arrived = [item for store in stores.values() for item in store.files().items()]
    arrived += [(it.get_filename(), it.get_content()) for sent in mail.messages() for it in sent.iter_attachments()]
    assert arrived == [("short-fragments.csv" if "mail" in path.name else "frogs/short-fragments.csv", rows)]
