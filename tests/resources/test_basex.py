import pytest

import gds
from gds import errors
from tests import calls
from tests.servers.basex import PASSWORD
from tests.servers.programs import eventually, free_port
from tests.trees import create, found, names, run, stored, values, xpath, xquery, xupdate

pytestmark = pytest.mark.slow

SILENT = "count((1 to 100000000000)[string(.) = 'x'])"


@pytest.fixture(scope="module")
def database(basex):
    return basex.create_database()


@pytest.fixture(scope="module")
def site(start_module_site, database):
    return start_module_site(resources={"papers": database[1]})


def test_every_kind_of_item_arrives(session):
    query = """declare variable $v external;
        <a><b/> &#13;</a>, attribute n {'<"&#10;'}, text {'<'}, $v, 12345678901234567890.5,
        1 = 1, xs:hexBinary('00ff')"""
    items = found(session, xquery(query, '<variable name="v">fetch:text(&lt;&#13;</variable>'))
    assert [(it.get("type"), it.xpath("string()")) for it in items] == [
        ("element", " \r"),
        ("attribute", '<"\n'),
        ("text", "<"),
        ("string", "fetch:text(<\r"),
        ("number", "12345678901234567890.5"),
        ("boolean", "true"),
        ("string", "00FF"),
    ]


def test_a_query_that_fails_midway_fails_the_request(session):
    with pytest.raises(errors.BadExpression, match=r"Line 2 .*divided by zero"):
        run(session, xquery("(1 to 5000) !\n (1 div (4000 - .))"))


OUTWARD = [
    "fetch:text('{text}')",
    "fetch:text (: aside :) ('{text}')",
    "'{text}' => fetch:text()",
    "fetch:text#1('{text}')",
    "Q{{http://basex.org/modules/csv}}doc('{text}')",
    "declare namespace map = 'http://basex.org/modules/fetch'; map:text('{text}')",
    "declare namespace (::) local = 'http://basex.org/modules/fetch'; local:text('{text}')",
    "<a xmlns:math='http://basex.org/modules/fetch'>{{ math:text('{text}') }}</a>",
    "declare default function namespace 'http://basex.org/modules/csv'; doc('{text}')",
    "declare(::)default(::)function namespace 'http://basex.org/modules/csv'; doc('{text}')",
    "<a>'{{ csv:doc('{text}') }}'</a>",
    "import module namespace m = 'm' at '{module}'; $m:v",
    "import(::)module namespace m = 'm' at '{module}'; $m:v",
    """parse-xml('<!DOCTYPE a [<!ENTITY e SYSTEM "{text}">]><a>&amp;e;</a>')""",
]


@pytest.mark.parametrize("query", OUTWARD)
def test_a_way_out_that_basex_leaves_open_is_refused(session, basex, database, tmp_path, query):
    (tmp_path / "text").write_text("not published")
    (tmp_path / "module").write_text("module namespace m = 'm'; declare variable $m:v := 'not published';")
    query = query.format(text=tmp_path / "text", module=tmp_path / "module")
    assert "not published" in basex.run(f"XQUERY {query}", login=f"{database[0]}read")
    with pytest.raises(errors.NotPermitted, match="outside the database"):
        run(session, xquery(query))


@pytest.mark.parametrize(
    "query",
    [
        "environment-variable('HOME')",
        "user:list-details()",
        "function-lookup(xs:QName('db:system'), 0)()",
        "1-proc:property('user.home')",
        "declare option output:parameter-document 'a'; 1",
        "'a' contains text 'a' using stop words at 'a'",
        "(# db:dtd true #) { 1 }",
    ],
)
def test_settings_and_secrets_of_the_server_are_refused(session, query):
    with pytest.raises(errors.NotPermitted):
        run(session, xquery(query))


def test_a_query_too_long_to_check_quickly_is_refused(session):
    with pytest.raises(errors.LimitExceeded, match="2,000,000 characters"):
        run(session, xquery("1," * 1_000_000 + "1"))


def test_the_login_keeps_a_query_from_files_other_databases_and_writes(session, basex, tmp_path):
    (file := tmp_path / "a.xml").write_text("<a/>")
    basex.run("CREATE DB private <a/>")
    run(session, create("kept.xml", "<kept/>"))
    for query in (f"doc('{file}')", "collection('private')", "db:open('private')", "'private' => collection()"):
        with pytest.raises(errors.NotPermitted):
            run(session, xquery(query))
    for query in (
        f"put(<b/>, '{file}')",
        "delete node /kept",
    ):
        with pytest.raises(errors.BadExpression, match=r"permission|updating"):
            run(session, xquery(query))
    assert values(session, xquery("count(collection()/kept)")) == ["1"]
    with pytest.raises(errors.TransactionError, match="cannot see writes"):
        run(session, create("more.xml", "<a/>"), xquery("1"))


def test_basex_holds_the_documents_nodes_with_their_whitespace(session):
    run(session, create("space.xml", "<![CDATA[<!DOCTYPE s [<!ENTITY e 'é'>]><s> <b> &e; </b>\n</s>]]>"))
    assert values(session, xquery("/s")) == ["  é \n"]


def test_a_change_made_in_basex_is_seen_and_not_overwritten(session, basex, database):
    run(session, create("n.xml", "<n>1</n>"))
    with pytest.raises(errors.TransactionError, match=r"n\.xml"), session.transaction():
        run(session, create("also.xml", "<a/>"), xupdate('<x:update select="/n">2</x:update>'))
        basex.run(f"OPEN {database[0]}", "XQUERY replace value of node /n with 3", "ADD TO made/there.xml <n>4</n>")
    assert stored(session, "n.xml") == b"<n>3</n>"
    assert values(session, xpath("/n")) == ["4", "3"]
    assert "also.xml" not in names(session)


def test_a_query_that_basex_stops_fails_as_out_of_time(site, basex, database):
    calls.perform(handle := calls.create(site.factory), xquery(SILENT), calls.stream(source="x-out"))
    eventually(lambda: basex.running(database[0]))
    basex.run("XQUERY jobs:list-details()[@user != 'admin'] ! jobs:stop(@id)")
    eventually(lambda: calls.status(handle) == "ERROR")
    assert calls.last_fault_code(handle) == "time-limit-exceeded"


def faults_of(handles):
    return [it.findtext(".//{*}description") for handle in handles for it in calls.service_data(handle, "lastFault")]


def test_destroying_sessions_stops_their_queries_even_when_they_fill_the_server(start_site, basex):
    # With a login of its own, no other test's job is counted.
    database = basex.create_database()
    site = start_site(resources={"papers": database[1]})
    handles = [calls.create(site.factory) for _ in range(8)]
    for count, handle in enumerate(handles, 1):
        calls.perform(handle, xquery(f"for-each(collection(), document-uri#1), {SILENT}"), calls.stream(source="x-out"))
        eventually(lambda: basex.running(database[0]) == count or faults_of(handles))  # noqa: B023
    assert faults_of(handles) == []
    for handle in handles[1:]:
        calls.call(handle, "<o:destroy/>")
    eventually(lambda: basex.running(database[0]) == 1)
    assert calls.status(handles[0]) == "PROCESSING"
    calls.call(handles[0], "<o:destroy/>")
    eventually(lambda: not basex.running(database[0]))


@pytest.mark.parametrize(
    "grant", ["GRANT create TO {}", "GRANT read TO {}", "GRANT write ON {1} TO {0}", "GRANT read ON * TO {}"]
)
def test_a_login_with_more_than_it_needs_is_refused_with_the_commands_that_mend_it(start_site, basex, grant):
    name, settings = basex.create_database()
    basex.run(grant.format(f"{name}read", name))
    with pytest.raises(errors.BadSetting, match="and no other") as refusal:
        start_site(resources={"papers": settings})
    basex.run(*refusal.value.hint.partition("run: ")[2].split("; "))
    with gds.connect(start_site(resources={"papers": settings}).factory) as session:
        assert values(session, xquery("1")) == ["1"]


def test_a_wrong_address_is_explained_without_its_password(start_site, basex, database):
    url = database[1]["url"]
    for wrong, message in [
        (url.replace(PASSWORD, f"{PASSWORD}!"), "refused the login"),
        (url.replace(str(basex.port), str(free_port())), "does not answer"),
        (url.replace("admin:admin", f"{database[0]}write:{PASSWORD}"), "no administrator"),
        (url.replace(f":{PASSWORD}", ""), "lacks"),
    ]:
        with pytest.raises(gds.GdsError, match=message) as refusal:
            start_site(wrong)
        assert PASSWORD not in str(refusal.value)
