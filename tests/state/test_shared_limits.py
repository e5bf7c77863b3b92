"""A user's limits and records hold for the whole site, whichever of its servers is called."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests import calls
from tests.audit import records
from tests.limits.users import published
from tests.results.keeping import numbers
from tests.servers.programs import free_port

SITE = "http://data.example.org"


@pytest.fixture
def servers(start_site, postgres, make_sqlite):
    shared = {"state_url": postgres.url(postgres.create_database(), "postgres"), "public_url": SITE}
    resources = published(f"sqlite:///{make_sqlite('create table t (n integer)')}")

    def start(**limits):
        ports = free_port(), free_port()
        sites = [start_site(resources=resources, server=shared | {"port": it}, **limits) for it in ports]
        return sites[0], [f"http://127.0.0.1:{it}" for it in ports]

    return start


def test_sessions_made_on_two_servers_at_once_stay_within_the_users_limit(servers):
    site, urls = servers(user_sessions=1)

    def create(url):
        with suppress(calls.Fault):
            return calls.create(site.factory.replace(SITE, url)).replace(SITE, url)

    with ThreadPoolExecutor(2) as pool:
        for _ in range(15):
            (made,) = filter(None, pool.map(create, urls))
            calls.call(made, "<o:destroy/>")


def test_two_servers_share_a_quota_and_record_a_forwarded_request_once(servers):
    site, urls = servers(quota_rows=30, quota_seconds=10**9)
    token = site.token_for("alice")

    def ask(number):
        handle = calls.create(site.factory.replace(SITE, urls[number % 2]), token=token)
        with suppress(calls.Fault):
            calls.perform(handle.replace(SITE, urls[number // 4]), calls.query(numbers(10)), token=token)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, range(8)))
    found = sorted((it["user"], it["outcome"], it["fault"], it["rows"]) for it in records.of(site))
    assert found == [("alice", "completed", None, 10)] * 3 + [("alice", "failed", "site-busy", 0)] * 5
