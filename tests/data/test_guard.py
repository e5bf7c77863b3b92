"""Who may use a plain address, and what happens when the site is busy or a right is withdrawn."""

import json

import pytest
import requests
from selenium.webdriver.common.by import By

from gds.soap.data_addresses import query_url
from tests import calls
from tests.audit import records
from tests.console.chromium import chromium
from tests.servers.programs import eventually

BROWSER = "Mozilla/5.0 (X11; Linux x86_64; rv:60.0) Gecko/20100101 Firefox/60.0"


@pytest.fixture(scope="module")
def site(start_module_site, sample, postgres, tmp_path_factory):
    postgres.execute("create role own_login login password 'own'")
    database = postgres.create_database("create table t as select 1 as n; grant select on t to own_login")
    own = postgres.url(database).replace("reader:s3cret-w0rd", "own_login:own")
    resources = {
        "public": sample | {"readers": ["anyone"]},
        "private": {"url": postgres.url(database), "readers": ["alice", "bob"], "logins": {"bob": own}},
        "folder": {"url": f"files:{tmp_path_factory.mktemp('folder')}", "readers": ["alice"]},
    }
    site = start_module_site(resources=resources)
    site.tokens = {name: site.token_for(name) for name in ("alice", "bob", "carol")}
    return site


def get(site, path, user=None, method="GET", headers=None, **options):
    headers = calls.bearer(user and site.tokens[user]) | (headers or {})
    return requests.request(method, f"{site.url}/data/{path}", headers=headers, timeout=30, **options)


def test_the_token_is_a_bearer_token_or_a_password(site):
    assert get(site, "private.csv?sql=select 1", "alice").ok
    assert get(site, "private.csv?sql=select 1", auth=("anything", site.tokens["alice"])).ok
    for reply in (get(site, "private.csv?sql=select 1"), get(site, "private.csv?sql=select 1", auth=("a", "wrong"))):
        assert (reply.status_code, reply.json()["code"]) == (401, "not-authenticated")
        assert reply.headers["WWW-Authenticate"].startswith("Basic ")
    assert get(site, "private.csv?sql=select 1", "carol").status_code == 403
    records.has(records.last(site), user="carol", resource="private", outcome="denied")


def test_a_token_in_the_address_opens_nothing_and_is_not_recorded(site):
    token = site.tokens["alice"]
    for path in (f"private.csv?sql=select 1&token={token}", f"{token}/t.csv", f"public/t.csv?access_token={token}"):
        assert not get(site, path).ok
    assert token not in str(records.of(site))


def test_each_user_reads_through_their_own_login(site):
    for user, login in (("alice", "reader"), ("bob", "own_login")) * 2:
        assert get(site, "private.json?sql=select current_user as u", user).json() == [{"u": login}]
    assert [get(site, "private/t.csv", user).status_code for user in ("alice", "bob")] == [404, 200]


@pytest.mark.parametrize("user", [None, "carol"])
@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "PROPFIND"])
@pytest.mark.parametrize("path", ["{}.csv?sql=select 1", "{}.other?sql=", "{}.csv", "{}/t.csv", "{}/", "{}"])
def test_a_hidden_resource_is_refused_like_an_absent_one(site, path, method, user):
    replies = {name: get(site, path.format(name), user, method) for name in ("private", "folder", "absent")}
    answers = {(reply.status_code, reply.text.replace(name, ""), *reply.headers) for name, reply in replies.items()}
    assert [status for status, *_ in answers] == [403 if user else 401]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "none", "Sec-Purpose": "prefetch"}, 403),
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "rebound.example"}, 403),
        ({"User-Agent": BROWSER}, 403),
        ({"User-Agent": BROWSER, "Referer": "https://elsewhere.example/{site}/"}, 403),
        ({"User-Agent": BROWSER, "Referer": "{site}/console/"}, 200),
        ({"User-Agent": BROWSER, "Sec-Fetch-Site": "none"}, 200),
        ({"User-Agent": BROWSER, "Sec-Fetch-Site": "same-origin"}, 200),
        ({"User-Agent": "Mozilla/5.0 (Windows NT 10.0) PowerShell/7.4"}, 200),
    ],
)
def test_what_another_sites_page_may_have_asked_for_is_refused(site, headers, status):
    headers = {name: value.format(site=site.url) for name, value in headers.items()}
    for user in (None, "alice"):
        reply = get(site, "public.json?sql=select 1", user, headers=headers)
        assert (reply.status_code, "json" in reply.headers["Content-Type"]) == (status, True)
        assert "WWW-Authenticate" not in reply.headers


@pytest.mark.slow
def test_in_a_real_browser_only_its_user_can_run_a_query(site, web, tmp_path):
    address, outcomes = query_url(site.url, "public", "json", "select 6 * 7 as answer"), []
    site.site.container.audit.listeners.append(lambda record: outcomes.append(record.outcome))
    tags = '<img src="{0}"><iframe src="{0}"></iframe><script src="{0}"></script><a href="{0}">rows</a>'
    script = f"<script>fetch('{address}', {{mode: 'no-cors', credentials: 'include'}})</script>"
    rules = {kind: [{"urls": [f"{address}--{kind}"]}] for kind in ("prefetch", "prerender")}
    script += f'<script type="speculationrules">{json.dumps(rules)}</script>'
    page = web.publish("/", (tags.format(address) + script).encode(), headers={"Content-Type": "text/html"})
    with chromium(tmp_path) as browser:
        browser.get(page)
        eventually(lambda: len(outcomes) >= 6)
        browser.find_element(By.TAG_NAME, "a").click()
        eventually(lambda: len(outcomes) >= 7)
        assert set(outcomes) == {"denied"}
        browser.get(address)
        assert "42" in browser.find_element(By.TAG_NAME, "body").text


def test_the_consoles_cookie_opens_none(site):
    with requests.Session() as browser:
        browser.headers.update({"Origin": site.url, "Sec-Fetch-Site": "same-origin"})
        browser.post(f"{site.url}/console/sign-in", {"action": "sign_in", "token": site.tokens["alice"]})
        assert browser.get(f"{site.url}/console/ogsa/services/ogsadai/private").status_code == 200
        cookies = {"Cookie": "; ".join(f"{name}={value}" for name, value in browser.cookies.items())}
        assert browser.get(f"{site.url}/data/private.csv?sql=select 1", headers=cookies).status_code == 401


def test_a_busy_site_says_when_to_ask_again_and_a_revoked_user_is_cut_off(start_site, sample):
    site = start_site(resources={"data": sample | {"readers": ["alice"]}}, running_requests=1, queue_seconds=0.1)
    site.tokens = {"alice": site.token_for("alice")}
    with get(site, "data.csv", "alice", params={"sql": calls.ENDLESS}, stream=True) as running:
        refused = get(site, "data.csv?sql=select 1", "alice")
        assert (refused.status_code, refused.json()["code"], refused.headers["Retry-After"]) == (429, "site-busy", "5")
        assert site.site.container.deployed["/ogsa/services/ogsadai/data"].is_busy
        site.site.container.access.users.revoke("alice")
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            for _ in running.iter_content(1 << 20):
                pass
    records.has(records.of(site)[0], fault="not-authenticated")


def test_a_used_quota_says_when_it_is_renewed(start_site):
    site = start_site(quota_rows=1, quota_seconds=10**9)
    assert get(site, "frogGenome.csv?sql=select 1").ok
    refused = get(site, "frogGenome.csv?sql=select 1")
    renewal = site.site.container.clock() + int(refused.headers["Retry-After"])
    assert refused.status_code == 429 and renewal % 10**9 < 30


def test_a_server_that_drains_says_to_ask_again(start_site):
    (site := start_site()).site.container.drain()
    refused = get(site, "frogGenome.csv?sql=select 1")
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "5")
