import pytest
import requests

import gds
from tests import calls
from tests.console.browsing import Visitor, document, page_of, statement
from tests.console.conftest import MARKUP
from tests.servers.programs import free_port


def test_each_visitor_sees_what_they_may_read(visitor):
    def listed(name):
        return visitor(name).get("/").texts("//article/h2/a")

    assert listed(None) == ["frogGenome"]
    assert "private" in listed("alice")
    assert "private" not in listed("bob")
    for name, status in ((None, 401), ("bob", 403)):
        for page in (
            visitor(name).get(page_of("private"), table="frogs"),
            visitor(name).query("private", "select * from frogs"),
            visitor(name).get("/console/audit"),
            visitor(name).get("/console/audit", id=1),
            visitor(name).get("/console/usage"),
        ):
            assert (page.status, "Ada" in page.text) == (status, False)


def test_signing_in_leads_back_to_the_page_but_never_away(visitor, tokens):
    asked = visitor().get(page_of("private"), table="frogs")
    wrong = asked.press("Sign in", token="gds_wrong")
    assert (wrong.status, "gds_wrong" in wrong.response.text) == (401, False)
    assert wrong.press("Sign in", token=tokens["alice"]).rows == [["1", "Ada"]]
    for back in ("//page.example/", "/\\page.example", "https://page.example/console/", "/console/\r\nX: y"):
        form = {"action": "sign_in", "token": tokens["alice"], "back": back}
        guest = visitor()
        reply = guest.http.post(
            guest.at("/console/sign-in"), form, headers={"Origin": guest.origin}, allow_redirects=False
        )
        assert reply.headers["Location"] == "/"


def test_another_users_result_and_session_are_closed(visitor):
    alice = visitor("alice")
    for made in (alice.query("frogGenome", "select 1"), alice.perform("frogGenome", document(statement("select 1")))):
        bob = visitor("bob")
        assert made.url[-32:-24] not in bob.get("/console/sessions").text
        assert {bob.get(made.url).status, bob.get(made.url, download="csv").status} == {403}
        assert bob.post(made.url, action="destroy").status == 403
        # As when two people use one browser.
        bob.http.cookies.update({name: it for name, it in alice.http.cookies.items() if name.endswith("recent")})
        for _ in range(5):
            bob.query("frogGenome", "select 1")
        assert made.again().status == 200


def test_the_reader_of_a_stream_cannot_touch_its_sessions_page(visitor):
    stream = '<outputStream name="out"><fromLocal from="rows"/><reader>bob</reader></outputStream>'
    made, bob = visitor("alice").perform("frogGenome", document(statement("select 4 n"), stream)), visitor("bob")
    assert bob.post(made.url, action="perform", document=document(statement("select 'planted'"))).status == 403
    assert "planted" not in made.again().text
    assert made.again().texts("//pre") == ["\nn\n4\n"]
    assert {bob.get(made.url).status, bob.get(made.url, download="out").status} == {403}


def test_strangers_do_not_see_each_others_handles(visitor):
    name = (made := visitor().query("frogGenome", "select 1")).url[-32:-24]
    assert name in made.visitor.get("/console/sessions").text
    assert name not in visitor().get("/console/sessions").text


def test_the_cookie_is_no_token_and_opens_only_pages(grid, visitor, tokens):
    alice = visitor("alice")
    (cookie,) = alice.http.cookies
    assert tokens["alice"] not in cookie.value
    assert cookie.has_nonstandard_attr("HttpOnly")
    assert cookie.get_nonstandard_attr("SameSite") == "Lax"
    stream = alice.query("private", "select 1").url.replace("/console", "") + "/streams/csvStream"
    assert alice.http.get(stream).status_code == 401
    call = (
        '<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body><createService/></s:Body></s:Envelope>'
    )
    assert alice.http.post(grid.factory_of("private"), call).status_code == 401
    with pytest.raises(gds.errors.NotAuthenticated):
        gds.connect(grid.factory_of("private"), token=cookie.value)


@pytest.mark.parametrize("ending", ["revoked", "replaced", "signed out", "old"])
def test_a_sign_in_ends(start_site, sample, clock, ending):
    site = start_site(resources={"data": sample | {"readers": ["carol"]}}, clock=clock)
    carol = Visitor(site.url, site.token_for("carol"))
    cookies, page, users = carol.http.cookies.get_dict(), carol.get(page_of("data")), site.site.container.access.users
    assert page.status == 200
    match ending:
        case "revoked":
            users.revoke("carol")
        case "replaced":
            users.add("carol", replace=True)
        case "signed out":
            page.press("Sign out")
        case _:
            clock.ahead = 13 * 3600
    assert requests.get(page.url, cookies=cookies).status_code == 401


def test_behind_a_proxy_links_and_cookies_follow_the_public_url(start_site, sample):
    port = free_port()
    server = {"port": port, "public_url": "https://data.example.org/grid", "trusted_proxies": ["127.0.0.1"]}
    site = start_site(resources={"data": sample | {"readers": ["anyone"]}}, server=server)
    headers = {"Origin": "https://data.example.org", "X-Forwarded-For": "192.0.2.1", "X-Forwarded-Proto": "https"}
    form = {"action": "sign_in", "token": site.token_for("carol")}

    def post(path, form, **more):
        return requests.post(f"http://127.0.0.1:{port}{path}", form, headers=headers | more, allow_redirects=False)

    reply = post("/console/sign-in", form)
    assert reply.headers["Location"] == "/grid/"
    assert reply.headers["Set-Cookie"].endswith("; Path=/grid/; HttpOnly; SameSite=Lax; Secure")
    assert post("/console/sign-in", form, **{"X-Forwarded-Proto": "http"}).status_code == 401
    assert post("/console/sign-in", form, Origin="http://data.example.org").status_code == 403
    result = post(page_of("data"), {"action": "query", "sql": "select 1"}).headers["Location"]
    for path in ("/", page_of("data"), result.removeprefix("/grid")):
        links = Visitor(f"http://127.0.0.1:{port}").get(path).root.xpath("//@href | //@src | //@action")
        assert [it for it in links if not it.startswith(("/grid/", "#", site.url))] == []


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": None},
        {"Origin": "null"},
        {"Origin": "https://page.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
    ],
)
def test_no_other_page_can_run_sql_even_on_an_open_site(site, headers):
    assert Visitor(site.url).post(page_of("frogGenome"), headers, action="query", sql="select 1").status == 403
    assert not [it for it in site.site.container.held_instances() if it.noun == "kept result"]


def test_a_rebound_name_gets_no_page(site):
    assert Visitor(site.url).get("/", {"Host": "rebound.example"}).status == 403


def test_only_pages_have_a_policy_of_their_own(site):
    policy = requests.get(site.url).headers["Content-Security-Policy"]
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert "sandbox" not in policy
    for url in (site.factory, f"{site.factory}?wsdl", f"{site.url}/nothing", f"{site.url}/health"):
        assert requests.get(url).headers["Content-Security-Policy"] == "sandbox; default-src 'none'"


def test_markup_stays_text(grid, visitor, tokens):
    alice, olive = visitor("alice"), visitor("olive")
    job = gds.Jobs(grid.url, token=tokens["alice"]).replicate("private", "copy", "frogs", name=MARKUP)
    job.wait()
    text = MARKUP.replace("'", "''")
    table = alice.get(page_of("private"), table=MARKUP)
    result = table.follow("Query this table").press("Run").settled()
    assert table.rows == result.rows == [[MARKUP]]
    escaped = text.replace("&", "&amp;").replace("<", "&lt;")
    pages = [
        alice.get("/", q=MARKUP),
        alice.get(page_of("private")),
        table,
        result,
        result.follow("1"),
        alice.get(page_of("private"), table=f"x{MARKUP}"),
        alice.query("private", f"select [{MARKUP}] --</textarea>"),
        alice.perform("private", document(statement(f"select '{escaped}' as v"))),
        alice.perform("private", f"</textarea>{MARKUP}"),
        alice.get("/console/sessions"),
        alice.get("/console/jobs"),
        alice.get("/console/jobs").follow(MARKUP),
        olive.get("/console/audit", outcome="failed"),
    ]
    for page in pages:
        assert "<script>alert(1)</script>" in page.text
        assert len(page.root.xpath("//script | //img")) == 2
    assert alice.get(page_of("private"), table="what?").rows == [["7"]]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (b"sql=" + b"x" * 2**20, "1 MB"),
        (b"sql=%ff", "UTF-8"),
        (b"action=query&sql=select+?&parameters=%01", "which a page cannot carry"),
        (b"action=fly", "no action"),
        (b"a=1&" * 999, "fields"),
    ],
    ids=["large", "not text", "control character", "unknown action", "many fields"],
)
def test_a_wrong_form_is_refused(site, body, said):
    reply = requests.post(site.url + page_of("frogGenome"), body, headers={"Origin": site.url})
    assert (reply.status_code, said in reply.text) == (400, True)


def test_a_wrong_address_is_a_page_that_says_so(site):
    guest = Visitor(site.url)
    for path in ("/console/nothing", "/console/static/app.py", page_of("newt"), page_of("frogGenome/%00%ff")):
        assert (guest.get(path).status, bool(guest.get(path).problem)) == (404, True)
    assert guest.get(page_of("DAIServiceGroupRegistry")).status == 404


def test_the_page_of_a_session_of_a_resource_called_streams_is_no_download(start_site, sample):
    session = calls.create(start_site(resources={"streams": sample}).factory)
    page = requests.get(session.replace("/ogsa/", "/console/ogsa/"), timeout=30)
    assert (page.status_code, page.headers["Content-Type"]) == (200, "text/html; charset=utf-8")
