"""What a link reads, who may make one, and what ends it."""

import http.client
import io
import logging
import shutil
from decimal import Decimal
from urllib.parse import urlsplit

import pyarrow.parquet as pq
import pytest
import requests

import gds
from gds.container.backup import restoring, saving
from gds.errors import BadMessage, LimitExceeded, NotAuthenticated, NotFound, NotPermitted, SiteBusy, SqlError
from gds.server import configuration
from gds.server.http_server import serving
from tests import calls
from tests.servers.programs import eventually, free_port
from tests.sharing.conftest import get, is_dead

PONDS = "id,name,note\n1,north,007\n2,süd 蛙,\n3,west,x\n"
NUMBERS = "with recursive n(i) as (select 1 union all select i + 1 from n limit {}) "
ENDLESS = NUMBERS.format(10**9) + "select i, hex(zeroblob(500)) from n"
DAY = 86400


def secret_of(link):
    return link.address.split("/")[4]


def call_service(sharing, message):
    return calls.call(f"{sharing.site.url}/ogsa/services/gds/SharingService", message, sharing.site.tokens["sam"])


def as_written(address):
    """A client that sends the path as it is, with its dots."""
    connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=30)
    try:
        connection.request("GET", "/" + address.split("/", 3)[3])
        return (reply := connection.getresponse()).status, reply.read()
    finally:
        connection.close()


def test_a_link_gives_the_present_rows_with_no_token(sharing):
    table = sharing.share(table="ponds")
    assert table.address.endswith("/ponds.csv")
    clicked = {"Sec-Fetch-Site": "cross-site", "User-Agent": "Gecko", "Authorization": "Bearer wrong"}
    assert (reply := get(table, headers=clicked)).text == PONDS
    assert reply.headers["Referrer-Policy"] == "no-referrer"
    assert get(table, "HEAD").headers["Content-Type"].startswith("text/csv")

    values = [1, "1", None, Decimal("1.5"), "a\x01\r\n b "]
    query = sharing.share(sql="select ? a, ? b, ? c, ? d, ? e", parameters=values, format="json", name="my/values")
    assert get(query).json() == [{"a": 1, "b": "1", "c": None, "d": 1.5, "e": values[-1]}]
    assert get(query).headers["Content-Disposition"] == 'inline; filename="my_values.json"'
    assert get(sharing.share(request="pond", parameters={"id": "3"})).text == "name\nwest\n"
    typed = sharing.share(table="ponds", format="parquet", as_text=["id"])
    assert pq.read_table(io.BytesIO(get(typed).content))["id"].to_pylist() == ["1", "2", "3"]

    sharing.site.connect("sam").update("delete from ponds where id > 1")
    assert get(table).text == "id,name,note\n1,north,007\n"


def test_nothing_in_the_request_widens_a_link(sharing):
    link = sharing.share(sql="select name from ponds where id = ?", parameters=[1])
    owner, start = calls.bearer(sharing.site.tokens["olga"]), link.address.rpartition("/")[0]
    for query in ("sql=select * from salaries", "param=2", "request=pond&id=2", "utm_source=mail"):
        assert get(f"{link.address}?{query}", headers=owner).text == "name\nnorth\n"
    for rest in ("", "/", "/data.json", "/salaries.csv", "/data.csv/salaries.csv", "/../../data/data/salaries.csv"):
        assert as_written(start + rest)[0] == 400
    folder = sharing.share(resource="files", path="survey")
    for method in ("POST", "PUT", "DELETE", "MKCOL", "MOVE", "PROPFIND", "OPTIONS"):
        for address in (link.address, folder.address + "may.csv"):
            assert get(address, method, data="sql=delete from ponds", headers=owner).status_code == 405
    assert (sharing.folder / "survey/may.csv").read_text() == "survey/may.csv"
    assert get(f"{sharing.site.url}/data/data/ponds.csv", headers=calls.bearer(secret_of(link))).status_code == 401
    for guess in (secret_of(link)[:-1], link.id, "gds_" + "0" * 48, sharing.site.tokens["sam"], "%ff%00", ""):
        assert is_dead(link.address.replace(secret_of(link), guess))


def test_a_link_to_a_folder_reads_only_what_is_below_it(sharing):
    folder = sharing.share(resource="files", path="survey").address
    assert folder.endswith("/survey/")
    page = get(folder.rstrip("/"))
    assert page.headers["Referrer-Policy"] == "no-referrer"
    assert 'href="may.csv"' in page.text and "hidden" not in page.text and "../" not in page.text
    assert get(folder + "deep/a%20b.txt").text == "survey/deep/a b.txt"
    assert get(folder + "may.csv", headers={"Range": "bytes=7-"}).text == "may.csv"
    inner = sharing.share(resource="files", path="survey/deep").address
    assert "survey" not in "".join(get(inner + rest).text for rest in ("", "?format=csv", "absent"))
    for rest in ("../survey-private.txt", "%2e%2e/survey-private.txt", "..%2Fsurvey-private.txt", ".hidden", "absent"):
        assert as_written(folder + rest)[0] in (400, 404)
    assert as_written(folder.rstrip("/") + "-private.txt")[0] == 400
    assert get(sharing.share(resource="files", path="/").address + "survey-private.txt").ok


def test_a_link_to_a_file_never_reads_a_folder_that_takes_its_name(sharing):
    link = sharing.share(resource="files", path="survey/may.csv")
    assert get(link).text == "survey/may.csv"
    (file := sharing.folder / "survey/may.csv").unlink()
    shutil.copytree(sharing.folder / "survey/deep", file)
    statuses = [get(link.address + rest).status_code for rest in ("", "?format=csv", "/", "/a%20b.txt")]
    assert statuses == [404, 404, 400, 400]


def test_what_could_not_be_read_gets_no_link(sharing):
    for error, what in [
        (SqlError, {"sql": "select * from pond"}),
        (gds.GdsError, {"sql": "delete from ponds returning id"}),
        (NotFound, {"table": "pond"}),
        (NotFound, {"request": "ponds"}),
        (NotFound, {"table": "ponds", "format": "pdf"}),
        (NotFound, {"resource": "files", "path": "absent"}),
        (BadMessage, {"resource": "files", "path": "survey", "format": "csv"}),
        (BadMessage, {"resource": "files", "path": ""}),
        (BadMessage, {"path": "ponds"}),
        (BadMessage, {}),
        (BadMessage, {"table": "ponds", "sql": "select 1"}),
        (BadMessage, {"table": "ponds", "parameters": [1]}),
        (BadMessage, {"table": "ponds", "seconds": float("nan")}),
        (LimitExceeded, {"table": "ponds", "seconds": 400 * DAY}),
        (LimitExceeded, {"sql": "select 1" + " " * 70000}),
    ]:
        with pytest.raises(error):
            sharing.share(**what)
    cut_short = "<g:content><g:sql>select * from ponds <b>where id = 1</b></g:sql></g:content>"
    with pytest.raises(calls.Fault, match="an element within its text"):
        call_service(sharing, f"<g:createLink><g:resource>data</g:resource>{cut_short}</g:createLink>")
    assert sharing.links("olga") == []
    assert get(sharing.share(table="ponds")).text == PONDS


def test_a_failure_tells_the_holder_nothing_of_the_resource(sharing):
    table, query = sharing.share(table="ponds"), sharing.share(sql="select note from ponds")
    failing = "select hex(zeroblob(500)), iif(i < 9000, 1, json_extract('{}', secret)) from n, salaries"
    late = sharing.share(sql=NUMBERS.format(9000) + failing)
    sharing.site.connect("sam").update("alter table ponds rename to ponds2")
    for reply in (get(table), get(query)):
        assert reply.status_code in (400, 404) and "pond" not in reply.text
    with get(late, stream=True) as reply, pytest.raises(requests.exceptions.ChunkedEncodingError):
        for chunk in reply.iter_content(None):
            last = chunk
    assert b"cut off here. sql-error" in last and b"hush" not in last
    causes = {record["service"]: record["message"] for record in sharing.records()}
    assert "ponds" in causes[f"/shared/{table.id}"] and "ponds" in causes[f"/shared/{query.id}"]
    assert "hush" in causes[f"/shared/{late.id}"]


def test_only_owners_and_sharers_share_what_is_not_public(sharing, make_sqlite):
    assert get(sharing.share("olga", table="ponds")).ok
    with pytest.raises(NotPermitted, match="sharers"):
        sharing.share("bob", table="ponds")
    with pytest.raises(NotAuthenticated):
        sharing.share("nobody", "open", table="ponds")
    assert get(public := sharing.share("bob", "open", table="ponds")).ok

    # Each of these shows Bob more than it shows a stranger.
    sharing.site.table["resources"]["all"] = {"federates": {"data": sharing.site.factory}, "readers": ["anyone"]}
    sharing.change("open", logins={"bob": f"sqlite:///{make_sqlite('create table ponds (n)')}"})
    assert is_dead(public)
    with pytest.raises(NotPermitted, match="sharers"):
        sharing.share("bob", "all", table="data.ponds")
    assert get(sharing.share("sam", "all", sql="select count(*) n from data.ponds")).text == "n\n3\n"


def test_makers_and_owners_list_and_revoke(sharing):
    sams, bobs = sharing.share(sql="select ?", parameters=[5]), sharing.share("bob", "open", table="ponds")
    (listed,) = sharing.links("sam")
    assert (listed.id, listed.maker, listed.reads, listed.address) == (sams.id, "sam", "select ? -- with 5", None)
    assert (listed.expires - listed.created).days == 30
    assert [link.id for link in sharing.links("olga")] == [sams.id, bobs.id]
    assert gds.shared_links(sharing.site.factory, token=sharing.site.tokens["olga"]) == [listed]
    with pytest.raises(NotAuthenticated):
        sharing.links("nobody")
    with pytest.raises(NotPermitted):
        sharing.revoke("bob", sams.address)
    sharing.revoke("sam", sams.address)
    assert is_dead(sams) and get(bobs).ok
    sharing.revoke("olga", bobs.id)
    assert is_dead(bobs) and sharing.links("olga") == []
    with pytest.raises(NotFound):
        sharing.revoke("olga", bobs)


def test_a_link_says_that_it_ends_with_its_makers_token(sharing):
    sharing.site.tokens["sam"] = users_of(sharing).add("sam", 2.5 * DAY, replace=True)
    link = sharing.share(table="ponds")
    assert (link.expires - link.created).days == 2


def users_of(sharing):
    return sharing.site.site.container.access.users


def remove_resource(sharing, *_):
    del sharing.site.table["resources"]["data"]
    sharing.site.reload()


def change_in_a_file_that_is_refused(sharing, **settings):
    sharing.site.table["resources"]["broken"] = {"url": "files:absent", "readers": []}
    with pytest.raises(gds.GdsError):
        sharing.change("server", **settings)


ENDINGS = {
    "revoked": lambda sharing, link, _: sharing.revoke("sam", link),
    "expired": lambda _, __, clock: setattr(clock, "ahead", 31 * DAY),
    "longest lifetime lowered": lambda sharing, *_: sharing.change("server", longest_link_seconds=0.001),
    "maker revoked": lambda sharing, *_: sharing.site.revoke("sam"),
    "token replaced": lambda sharing, *_: users_of(sharing).add("sam", replace=True),
    "no reader": lambda sharing, *_: sharing.change("data", writers=["olga"]),
    "no sharer": lambda sharing, *_: sharing.change("server", sharers=[]),
    "turned off": lambda sharing, *_: sharing.change("server", links=False),
    "turned off in vain": lambda sharing, *_: change_in_a_file_that_is_refused(sharing, links=False),
    "resource removed": remove_resource,
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_link_and_its_download_end_together(sharing, clock, ending):
    link, audit = sharing.share(sql=ENDLESS), sharing.site.site.container.audit
    with get(link, stream=True) as reply:
        next(chunks := reply.iter_content(1 << 16))
        assert audit.running_requests == 1
        ENDINGS[ending](sharing, link, clock)
        eventually(lambda: not audit.running_requests)
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            list(chunks)
    assert is_dead(link)
    assert all(listed.suspended for listed in sharing.links("olga"))


def test_revoking_stops_the_download_of_a_file(sharing):
    with (sharing.folder / "large").open("wb") as file:
        file.truncate(1 << 28)
    link, audit = sharing.share(resource="files", path="large"), sharing.site.site.container.audit
    with get(link, stream=True) as reply:
        sharing.revoke("sam", link)
        eventually(lambda: not audit.running_requests)
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            _ = reply.content


def test_a_right_that_returns_brings_a_link_back_but_a_name_that_returns_does_not(sharing):
    link = sharing.share(table="ponds")
    sharing.change("server", links=False)
    with pytest.raises(NotPermitted, match=r"server\.links"):
        sharing.share("olga", table="ponds")
    sharing.change("server", links=True)
    assert get(link).ok
    sharing.site.revoke("sam")
    sharing.site.tokens["sam"] = users_of(sharing).add("sam")
    assert is_dead(link) and sharing.links("sam") == []


def test_a_lower_longest_lifetime_holds_in_a_refused_file_and_after_it_is_raised_again(sharing, clock):
    link = sharing.share(table="ponds")
    clock.ahead = 2 * DAY
    change_in_a_file_that_is_refused(sharing, longest_link_seconds=DAY)
    assert is_dead(link)
    del sharing.site.table["resources"]["broken"]
    sharing.site.reload()
    sharing.change("server", longest_link_seconds=90 * DAY)
    assert is_dead(link)


def test_links_are_bounded_and_spend_their_makers_quota(start_sharing, clock):
    sharing = start_sharing(limits={"links": 3, "user_links": 2, "quota_rows": 4})
    link, _ = sharing.share(table="ponds"), sharing.share(table="ponds", seconds=60)
    with pytest.raises(SiteBusy, match="user_links"):
        sharing.share(table="ponds")
    others = sharing.share("olga", table="ponds")
    with pytest.raises(SiteBusy, match=r"limits\.links"):
        sharing.share("olga", table="ponds")
    assert [get(each).status_code for each in (link, link, others)] == [200, 429, 200]
    clock.ahead = 61
    sharing.share(table="ponds")


def test_a_link_is_audited_by_its_id_and_its_secret_is_kept_nowhere(sharing, caplog):
    with caplog.at_level(logging.INFO, "gds.requests"):
        link = sharing.share(table="ponds")
        secret, site = secret_of(link), sharing.site
        replies = [
            get(link),
            get(link.address + "x"),
            get(link, "POST"),
            get(link.address.replace(secret, secret[:-1])),
        ]
        get(link.address.replace("/shared/", "/wrong/"), "POST")
        call_service(sharing, f"<g:revokeLink><g:id>{link.address}</g:id></g:revokeLink>")
        replies += [get(link), get(f"{site.url}/metrics", headers=calls.bearer(site.tokens["olga"]))]
        sharing.share(table="ponds")
    about = [record for record in sharing.records() if record["service"] == f"/shared/{link.id}"]
    assert [(record["user"], record["operation"], record["outcome"], record["rows"]) for record in about] == [
        ("sam", "createLink", "completed", 0),
        ("sam", "perform", "completed", 3),
        ("sam", "perform", "refused", 0),
        ("sam", "revokeLink", "completed", 0),
        (None, "perform", "denied", 0),
    ]
    stored = b"".join(file.read_bytes() for file in site.site.settings.server.state_dir.glob("state.db*"))
    shown = "".join([*(reply.text for reply in replies), *(str(vars(line)) for line in caplog.records)])
    assert link.id.encode() in stored and "createLink" in shown
    assert secret[4:-1].encode() not in stored + shown.encode()


@pytest.mark.parametrize("replaces", [True, False])
def test_a_link_outlasts_a_restart_and_no_restore_undoes_a_revocation(start_sharing, replaces):
    sharing = start_sharing(server={"port": free_port()})
    kept, revoked = sharing.share(table="ponds"), sharing.share(table="salaries")
    saving.save(server := sharing.site.site.settings.server, archive := io.BytesIO(), lambda _: None)
    sharing.revoke("sam", revoked)
    sharing.change("server", longest_link_seconds=DAY)
    sharing.site.stop()
    if not replaces:
        shutil.rmtree(server.state_dir)
    notes = restoring.restore(server, io.BytesIO(archive.getvalue()), replaces=replaces, tokens="keep")
    assert any(note.endswith(f"have been ended: {2 - replaces}.") for note in notes)
    with serving(configuration.from_file(sharing.site.file, {}), sharing.site.file.parent):
        assert is_dead(revoked)
        assert get(kept).text == PONDS if replaces else is_dead(kept)
        assert [(link.expires - link.created).days for link in sharing.links("sam")] == [1] * replaces
