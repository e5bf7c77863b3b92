"""No secret of a caller is in the clear in the state, yet all that holds one still works."""

import json
import sqlite3
import subprocess
import tarfile
from contextlib import closing, suppress

import pytest

import gds
from gds.container.state.database import open_state
from gds.errors import BadSetting, ServerUnavailable
from gds.soap import addresses
from tests import calls
from tests.notification import sinks
from tests.releases import make_state
from tests.releases.test_stored_state import ARCHIVES
from tests.servers.postgresql import postgres_program
from tests.servers.programs import eventually, free_port

SECRET = "s3cret-0123456789"
SITE = "http://data.example.org"


def pull(web, token=SECRET):
    parts = f'<fromGDT streamId="s" token="{token}">{web.url}/session</fromGDT><toLocal name="rows"/>'
    return f'<request name="r" run="false"><deliverFromGDT name="d">{parts}</deliverFromGDT></request>'


def token_sent(handle, web):
    web.seen.clear()
    with pytest.raises(calls.Fault, match="404"):
        calls.perform(handle, '<execute requestName="r"/>')
    return web.seen[0][1]["Authorization"]


def lists_its_requests(handle):
    with suppress(calls.Fault):
        return calls.service_data(handle, "definedRequests")


def in_folder(folder):
    return b"".join(it.read_bytes() for it in folder.rglob("*") if it.is_file())


def holds(stored, secret):
    return secret.encode() in stored or secret.encode().hex().encode() in stored


def dump(url):
    return subprocess.run([postgres_program("pg_dump"), url], check=True, capture_output=True).stdout


def test_the_state_folder_never_holds_a_secret_and_a_restart_loses_none(start_site, web, tmp_path):
    (out := tmp_path / "out").mkdir()
    remotes = {"web": {"url": web.url, "write": True}, "out": {"url": f"{out.as_uri()}/", "write": True}}
    options = {"server": {"port": free_port()}, "folder": tmp_path, "remotes": remotes}
    site, signed = start_site(**options), f"{web.url}/file?signature={SECRET}"
    storing, failing, mistaken = (calls.create(site.factory) for _ in range(3))
    calls.perform(storing, pull(web))
    with pytest.raises(calls.Fault, match="404"):
        calls.perform(failing, calls.from_url(signed))
    with pytest.raises(calls.Fault, match="token"):
        calls.perform(mistaken, pull(web, f"Bearer {SECRET}"))
    sinks.subscribe(storing, signed, "requestStatus")
    keep = '<deliverToResource name="k"><fromLocal from="fetched"/><output name="handle"/></deliverToResource>'
    document = calls.document(calls.from_url(signed), keep)
    kept = calls.create(site.factory, f"<o:creationParameters>{document}</o:creationParameters>")
    eventually(lambda: calls.status(kept) == "ERROR")
    job = gds.Jobs(site.url).transfer(
        [(signed, f"{out.as_uri()}/a"), (f"{out.as_uri()}/b", signed.replace("file", "copy"))]
    )
    with suppress(gds.GdsError):
        job.wait(seconds=1)
    assert not holds(in_folder(tmp_path / "state"), SECRET)

    site.stop()
    start_site(**options)
    assert token_sent(storing, web) == f"Bearer {SECRET}"
    for handle, name in ((failing, "lastFault"), (kept, "lastFault"), (job.id, "rules")):
        assert signed in "".join(calls.service_data(handle, name)[0].itertext())
    calls.call(storing, "<o:destroy/>")
    assert not holds(in_folder(tmp_path / "state"), SECRET)


def test_a_state_database_without_its_key_says_so(start_site, web, tmp_path):
    options = {"server": {"port": free_port()}, "folder": tmp_path, "remotes": {"web": {"url": web.url}}}
    calls.perform(handle := calls.create((site := start_site(**options)).factory), pull(web))
    site.stop()
    (tmp_path / "state/private_key").unlink()
    start_site(**options)
    with pytest.raises(calls.Fault, match="private_key") as raised:
        calls.perform(handle, '<execute requestName="r"/>')
    assert raised.value.code == ServerUnavailable.code
    calls.perform(handle, pull(web))
    assert token_sent(handle, web) == f"Bearer {SECRET}"


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_lost_key_stops_only_what_holds_a_secret_and_only_until_it_is_back(kind, request, start_site, web, tmp_path):
    server, signed = {"port": free_port()}, f"{web.url}/file?signature={SECRET}"
    if kind == "postgresql":
        postgres = request.getfixturevalue("postgres")
        server |= {"state_url": postgres.url(postgres.create_database(), "postgres")}
    options = {"server": server, "folder": tmp_path, "remotes": {"web": {"url": web.url, "write": True}}}
    site = start_site(**options)
    plain, failing, watched = (calls.create(site.factory) for _ in range(3))
    with pytest.raises(calls.Fault, match="404"):
        calls.perform(failing, calls.from_url(signed))
    sink = sinks.subscribe(watched, signed, "requestStatus")
    secret_job, plain_job = (gds.Jobs(site.url).transfer([(it, f"{web.url}/b")]).id for it in (signed, f"{web.url}/a"))

    def listed_jobs():
        return {it.findtext("{*}id") for it in calls.service_data(site.url + addresses.JOBS, "rules")}

    site.stop()
    (key := tmp_path / "state/private_key").rename(tmp_path / "backup")
    site = start_site(**options)
    assert calls.status(plain) == "IDLE"
    assert listed_jobs() == {plain_job}
    for handle in (failing, sink, secret_job):
        with pytest.raises(calls.Fault, match="private_key"):
            calls.service_data(handle, "terminationTime")

    site.stop()
    (tmp_path / "backup").rename(key)
    site = start_site(**options)
    assert calls.status(failing) == "ERROR"
    assert listed_jobs() == {plain_job, secret_job}


def test_a_damaged_key_is_named(start_site, tmp_path):
    start_site(folder=tmp_path).stop()
    (tmp_path / "state/private_key").write_bytes(b"")
    with pytest.raises(BadSetting, match="private_key is damaged"):
        start_site(folder=tmp_path)


def test_a_server_that_joins_later_can_use_a_stored_token(start_site, postgres, sample, web):
    url = postgres.url(postgres.create_database(), "postgres")

    def start():
        server = {"state_url": url, "public_url": SITE, "port": (port := free_port())}
        resources, remotes = {"data": sample | {"readers": ["anyone"]}}, {"web": {"url": web.url, "users": ["anyone"]}}
        return start_site(server=server, resources=resources, remotes=remotes), f"http://127.0.0.1:{port}"

    first, first_url = start()
    handle = calls.create(first.factory.replace(SITE, first_url))
    calls.perform(handle.replace(SITE, first_url), pull(web))
    _, second_url = start()
    first.stop()
    eventually(lambda: lists_its_requests(handle.replace(SITE, second_url)))
    assert token_sent(handle.replace(SITE, second_url), web) == f"Bearer {SECRET}"
    assert not holds(dump(url), SECRET)


@pytest.mark.parametrize("kind", make_state.PORTS)
def test_what_the_first_release_stored_in_the_clear_is_encrypted(kind, request, tmp_path):
    with tarfile.open(ARCHIVES[0]) as packed:
        packed.extractall(tmp_path, filter="data")
    folder, url = tmp_path / kind, None
    token = json.loads((folder / "notes.json").read_text())["bob"]
    if kind == "postgresql":
        postgres = request.getfixturevalue("postgres")
        url = postgres.url(postgres.create_database(), "postgres")
        subprocess.run([postgres_program("psql"), "--file", folder / "state.sql", url], check=True, capture_output=True)

    def stored():
        return dump(url) if url else in_folder(folder / "state")

    assert holds(stored(), token)
    if not url:
        with closing(sqlite3.connect(folder / "state/state.db")) as database, database:
            # As a destroyed session leaves it, in a free page.
            database.execute("pragma secure_delete = off")
            database.execute("insert into ended_instances values ('gone', 0, ?)", [SECRET * 1000])
            database.execute("delete from ended_instances where path = 'gone'")
        assert holds(stored(), SECRET)
    with open_state(make_state.settings(kind, folder, url).server):
        assert not holds(stored(), token)
        assert not holds(stored(), SECRET)


def test_a_published_requests_token_is_not_shown(start_site, sample, web, tmp_path):
    (tmp_path / "requests.xml").write_text(calls.document(pull(web)))
    resources = {"data": sample | {"requests": ["requests.xml"]}}
    handle = calls.create(start_site(resources=resources, remotes={"web": {"url": web.url}}, folder=tmp_path).factory)
    assert calls.service_data(handle, "definedRequests")[0].find(".//{*}fromGDT").get("token") == "(hidden)"
    assert token_sent(handle, web) == f"Bearer {SECRET}"
