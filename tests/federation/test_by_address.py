"""What a federation keeps at its sources for callers who have no session."""

import pytest
import requests

from gds.services.federation.sources import recent
from tests import calls
from tests.access.conftest import guarded  # noqa: F401
from tests.servers.programs import eventually, free_port


@pytest.fixture
def site(guarded, make_sqlite, monkeypatch):  # noqa: F811
    monkeypatch.setattr(recent, "_KEPT_SECONDS", 600)
    url, port = f"sqlite:///{make_sqlite('create table frogs (n integer); insert into frogs values (7)')}", free_port()
    resources = {
        "all": {"federates": {"s": f"http://127.0.0.1:{port}/ogsa/services/ogsadai/s"}, "readers": ["alice", "bob"]},
        "s": {"url": url, "readers": ["alice", "bob"]},
    }
    return guarded(resources, server={"port": port})


def get(site, user, table="frogs"):
    return requests.get(f"{site.url}/data/all/s/{table}.json", headers=calls.bearer(site.tokens[user]), timeout=30)


def sessions(site):
    held = site.site.container.deployed["/ogsa/services/ogsadai/s"].instances.copy()
    return sorted((session.owner, path) for path, session in held.items())


def test_each_user_keeps_a_session_until_they_are_revoked(site):
    assert get(site, "alice").json() == get(site, "bob").json() == [{"n": 7}]
    kept = sessions(site)
    assert [owner for owner, _ in kept] == ["alice", "bob"]
    assert get(site, "alice").json() == [{"n": 7}] and sessions(site) == kept
    site.revoke("alice")
    eventually(lambda: sessions(site) == kept[1:])


def test_a_user_who_loses_a_source_keeps_neither_its_session_nor_its_schema(site):
    assert get(site, "bob").ok
    site.table["resources"]["s"]["readers"] = ["alice"]
    site.reload()
    for table in ("frogs", "frog"):
        assert (reply := get(site, "bob", table)).status_code == 403 and "frogs" not in reply.text
    eventually(lambda: not sessions(site))


def test_the_sessions_end_after_a_while(site, monkeypatch):
    monkeypatch.setattr(recent, "_KEPT_SECONDS", 0.2)
    assert get(site, "alice").ok
    eventually(lambda: not sessions(site))
