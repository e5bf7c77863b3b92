"""Text in an editor is never lost: it runs, or the editor comes back with it."""

import pytest

from tests.console.browsing import Visitor, document, page_of, statement

INSERT = "insert into t values (?), (?)"


@pytest.fixture(scope="module")
def writable(start_module_site, make_sqlite):
    urls = dict.fromkeys(("url", "write_url"), f"sqlite:///{make_sqlite('create table t (n integer)')}")
    resources = {"data": urls | {"writers": ["carol"]}, "open": urls | {"readers": ["anyone"], "writers": ["carol"]}}
    return start_module_site(resources=resources)


@pytest.fixture(scope="module")
def token(writable):
    return writable.token_for("carol")


def editors(page):
    return [text.removeprefix("\n") for text in page.texts("//form//textarea")]


def test_a_query_runs_from_the_page_of_a_result_that_has_ended(visitor):
    first = visitor().query("frogGenome", "select 1")
    # The first click discards the page's result, as any later query does before Back is pressed.
    assert [first.press("Run", sql="select 2").settled().rows for _ in range(2)] == [[["2"]], [["2"]]]
    assert "select 3" in editors(first.press("Edit as a document", sql="select 3"))[0]


def test_the_address_of_an_ended_result_gives_its_text_back_to_its_owner_alone(visitor):
    first = visitor("alice").query("frogGenome", "select ?, ?", "secret\n\n")
    first.press("Run", sql="select 2", parameters="")
    back = first.again()
    assert (back.status, editors(back)) == (410, ["select ?, ?", "secret\n\n"])
    assert back.press("Run").settled().rows == [["secret", "empty"]]
    assert editors(visitor("bob").get(first.url)) == ["", ""]


def test_a_document_for_an_ended_session_comes_back_and_is_not_run(writable, token):
    carol = Visitor(writable.url, token)
    begun = carol.perform("data", document("<beginTransaction/>"))
    begun.press("Destroy")
    text = document(
        '<sqlUpdateStatement name="u"><expression>insert into t values (7)</expression></sqlUpdateStatement>'
    )
    back = begun.press("Run in this session", document=text)
    assert (editors(back), "new session" in back.problem) == ([text], True)
    assert carol.query("data", "select count(*) from t where n = 7").rows == [["0"]]
    assert "1 row changed" in back.press("Run").settled().text


@pytest.mark.parametrize("resource", ["data", "open"])
@pytest.mark.parametrize("button", ["Run", "Run as a change"])
def test_text_comes_back_after_a_new_sign_in(writable, token, resource, button):
    carol = Visitor(writable.url, token)
    page, cookies = carol.query(resource, "select 1"), carol.http.cookies.copy()
    page.press("Sign out")
    carol.http.cookies = cookies
    typed = ['select ?,\n  "</textarea>"', "a&b"]
    asked = page.press(button, sql=typed[0], parameters=typed[1])
    assert (asked.status, typed[0] in asked.texts("//textarea")[0]) == (401, True)
    editor = asked.press("Sign in", token="gds_wrong").press("Sign in", token=token)
    assert (editor.status, editors(editor), editor.rows) == (200, typed, [])
    assert editor.press("Run", sql="select ?").settled().rows == [["a&b"]]


def test_a_refusal_that_has_no_editor_still_shows_the_text(visitor):
    text = document(statement("select 1"))
    refused = visitor("bob").perform("private", text)
    assert (refused.status, refused.texts("//textarea")) == (403, [f"\n{text}"])


def test_a_change_says_how_many_rows_it_changed_under_its_sql(writable, token):
    editor = Visitor(writable.url, token).get(page_of("data"), view="sql")
    changed = editor.press("Run as a change", sql=INSERT, parameters="1\n2").settled()
    assert (changed.texts("//*[@role='status']"), editors(changed)) == (["2 rows changed"], [INSERT, "1\n2"])
    failed = changed.press("Run as a change", sql="delete from absent", parameters="").settled()
    assert ("no such table" in failed.problem, editors(failed)[0]) == (True, "delete from absent")
    assert "changed" not in failed.text
    assert failed.press("Run", sql="select sum(n) from t where n < 3").settled().rows == [["3"]]
