"""The same requests give the same answers on a folder and on BaseX."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from lxml import etree

import gds
from gds import errors
from tests import calls
from tests.servers.web import web_server
from tests.trees import collection, create, found, manage, names, only, run, stored, values, xpath, xupdate

pytestmark = pytest.mark.slow

SAMPLES = Path(__file__).parents[2] / "perform_docs/xml"
DECLARATION = b'<?xml version="1.0" encoding="UTF-8"?>\n'


@pytest.fixture(scope="module")
def source():
    with web_server() as server:
        yield server


@pytest.fixture(scope="module", params=["folder", "basex"])
def site(request, start_module_site, tmp_path_factory, source):
    if request.param == "basex":
        settings = request.getfixturevalue("basex").create_database()[1]
    else:
        settings = dict.fromkeys(("url", "write_url"), f"xml:{tmp_path_factory.mktemp('papers')}")
    return start_module_site(
        resources={"papers": settings | {"keywords": ["herps"]}}, remotes={"web": {"url": source.url}}
    )


@pytest.fixture
def session(site):
    with gds.connect(site.factory) as session:
        yield session
        removals = [manage(f'<removeResource name="{it}"/>', name=f"r{n}") for n, it in enumerate(names(session))]
        removals += [collection("remove", it, f"k{n}") for n, it in enumerate(names(session, "Collection"))]
        if removals:
            run(session, *removals)


@pytest.fixture
def upload(session, source):
    def upload(path, data):
        source.publish("/upload", data)
        run(session, calls.from_url(f"{source.url}/upload"), create(path, "", options='from="fetched"'))

    return upload


@pytest.fixture
def papers(session):
    run(
        session,
        collection("create", "frogs"),
        create("frogs/calls.xml", '<paper year="1999"><title>Calls</title></paper>', "a"),
        create("frogs/legs.xml", '<paper year="1780"><title>Legs</title></paper>', "b"),
    )


SAMPLE_RESULTS = {
    "xpath.xml": {
        "titles": b'<resourceSet>\n<resource collection="frogs" resourceId="calls.xml" type="element">'
        b"<title>Calls</title></resource>\n</resourceSet>\n"
    },
    "xupdate.xml": {"count": b"<modifiedNodes>1</modifiedNodes>"},
    "collections.xml": {
        "made": b'<createdCollection name="toads"/>',
        "names": b'<collectionNames count="2"><name>frogs</name><name>toads</name></collectionNames>',
    },
    "resources.xml": {
        "stored": b'<createdResource name="eggs.xml"/>',
        "document": DECLARATION + b'<paper year="2003"><title>Eggs</title></paper>',
    },
    "xquery.xml": {
        "citations": b'<resourceSet>\n<resource type="element"><cite>Calls</cite></resource>\n'
        b'<resource type="element"><cite>Legs</cite></resource>\n</resourceSet>\n'
    },
}


@pytest.mark.parametrize("file", sorted(SAMPLES.glob("*.xml")), ids=lambda path: path.name)
def test_a_sample_runs(session, papers, file):
    if file.name == "xquery.xml" and session.service_data("dataResourceManagementSystem")[0].text != "BaseX":
        with pytest.raises(errors.BadDocument, match="does not apply"):
            session.perform(file.read_bytes())
    else:
        assert session.perform(file.read_bytes()) == SAMPLE_RESULTS[file.name]


def test_the_registry_and_the_schema_describe_it(site, session, papers):
    run(session, collection("create", "frogs/größe"))
    dbms = session.service_data("dataResourceManagementSystem")[0].text
    assert [it.factory for it in gds.find(site.url, "herps", dbms=dbms)] == [site.factory]
    (schema,) = calls.service_data(site.factory, "collectionSchema")
    calls.our_schemas().assertValid(schema)
    assert [it.values() for it in schema] == [["/", "0"], ["/frogs", "2"], ["/frogs/größe", "0"]]


def test_a_match_says_what_it_is_and_where_it_is_from(session):
    run(session, create("a.xml", '<!--top--><a xmlns:p="urn:p" p:n="1&#10;"> <b/>x&#13;]]&gt;<?go on?></a>'))
    matches = found(session, xpath("/ | /comment() | a/@q:n | a/node()", '<namespace prefix="q">urn:p</namespace>'))
    assert [(it.get("type"), it.get("name"), it.text, len(it)) for it in matches] == [
        ("document", None, None, 2),
        ("comment", None, None, 1),
        ("attribute", "p:n", "1\n", 0),
        ("text", None, " ", 0),
        ("element", None, None, 1),
        ("text", None, "x\r]]>", 0),
        ("processing-instruction", None, None, 1),
    ]
    for expression, value in [
        ("0.1 + 0.2", "0.30000000000000004"),
        ("count(//*) * 50", "100"),
        ("-1 div 0", "-Infinity"),
    ]:
        assert values(session, xpath(expression)) == [value]
    hostile = "'] | //* | x['"
    assert values(session, xpath("string($v)", f'<variable name="v">{hostile}</variable>')) == [hostile]


def test_a_collection_includes_those_below_it(session, papers):
    run(session, collection("create", "frogs2"), create("frogs2/a.xml", "<title>Other</title>"))
    run(session, collection("create", "frogs/old"), create("frogs/old/a.xml", "<title>Old</title>"))
    assert values(session, xpath("//title", "<collection>frogs</collection>")) == ["Calls", "Legs", "Old"]
    run(session, manage('<removeResource name="frogs/old/a.xml"/>'))
    assert names(session, "Collection", "frogs") == ["old"]
    run(session, collection("remove", "frogs"))
    assert values(session, xpath("//title")) == ["Other"]


@pytest.mark.parametrize(
    ("activity", "error", "message"),
    [
        (xpath("//a["), errors.BadExpression, "is wrong"),
        (xpath("1) or (1"), errors.BadExpression, "is wrong"),
        (xpath("//p:a"), errors.BadExpression, "prefix"),
        (xpath("document('a.xml')"), errors.BadExpression, "function"),
        (xpath("/", "<collection>toads</collection>"), errors.NotFound, "no collection 'toads'"),
        (xpath("/", only("frogs")), errors.NotFound, "no document 'frogs'"),
        (xpath("/", only("../x.xml")), errors.BadDocument, "starts with a dot"),
        (create("frogs/legs.xml", "<a/>"), errors.BadInput, 'replace="true"'),
        (create("toads/a.xml", "<a/>"), errors.NotFound, "no collection 'toads'"),
        (create("a.xml", "&lt;a>"), errors.BadInput, "'a.xml'.*not well-formed"),
        (create("a\\b.xml", "<a/>"), errors.BadDocument, "backslash"),
        (collection("create", "frogs"), errors.BadInput, "already a collection"),
        (collection("remove", "/"), errors.BadDocument, "needs a name"),
    ],
)
def test_a_wrong_request_says_why(session, papers, activity, error, message):
    with pytest.raises(error, match=message):
        run(session, activity)


DOCTYPE = """<!DOCTYPE a SYSTEM "{}/a.dtd" [
  <!-- it's ]> here --><!ENTITY % iso SYSTEM "iso.ent">%iso;
  <!ENTITY who "<i>Zoë</i>"><!ATTLIST a lang CDATA "fr">
]>"""
BODY = '\r\n<!-- kept --><a xmlns="urn:a" xmlns:same="urn:a"><b>é</b> <b><![CDATA[<&]]></b>\t&who;</a><?after all?>\r\n'


@pytest.mark.parametrize(
    ("declared", "codec"),
    [("", "utf-8-sig"), ("", "utf-16"), ("windows-1252", "cp1252")],
)
def test_a_document_as_people_save_it_is_kept_read_and_updated(session, upload, source, declared, codec):
    doctype = DOCTYPE.format(source.url)
    source.publish("/a.dtd", b'<!ATTLIST a fetched CDATA "yes">')
    data = ((f'<?xml version="1.0" encoding="{declared}"?>' if declared else "") + doctype + BODY).encode(codec)
    upload("a.xml", data)
    assert stored(session, "a.xml") == data
    in_a = '<namespace prefix="a">urn:a</namespace>'
    assert values(session, xpath("/* | /*/@* | //a:i", in_a)) == ["é <&\tZoë", "fr", "Zoë"]
    assert [it[0].text for it in found(session, xpath("//comment() | //processing-instruction()"))] == [" kept ", "all"]
    run(session, xupdate('<x:append select="/*">🐸</x:append>'))
    assert stored(session, "a.xml").decode() == (
        f'{DECLARATION.decode()}{doctype}\n<!-- kept --><a xmlns="urn:a" xmlns:same="urn:a" lang="fr">'
        "<b>é</b> <b>&lt;&amp;</b>\t<i>Zoë</i>🐸</a><?after all?>\n"
    )


def test_awkward_documents_come_back_byte_for_byte(session):
    documents = [
        '<a xmlns="urn:a"><b xmlns=""><c xmlns="urn:a"/></b><d xmlns="urn:a"/></a>',
        '<p:a xmlns:q="urn:q" xmlns:p="urn:p"><p:b xmlns:p="urn:p" q:n=" 1&#9;&#10; "/><q:c xmlns:q="urn:r"/></p:a>',
        "<a  xmlns=''  xml:space='default' >\u0085\u2028🐸&#13;<b></b> <?p  ?><!----></a>",
    ]
    run(session, *(create(f"{n} é?.xml", calls.text(it), f"c{n}") for n, it in enumerate(documents)))
    assert [stored(session, f"{n} é?.xml") for n in range(3)] == [DECLARATION + it.encode() for it in documents]


def test_what_only_an_outside_file_could_supply_fails(session, upload, tmp_path):
    (tmp_path / "secret").write_text("secret")
    with pytest.raises(errors.BadInput, match="external entity"):
        upload("a.xml", f'<!DOCTYPE a [<!ENTITY e SYSTEM "{tmp_path}/secret">]><a>&e;</a>'.encode())
    with pytest.raises(errors.BadInput, match=r"'nbsp' not defined.*external DTD is never fetched"):
        upload("a.xml", b'<!DOCTYPE a SYSTEM "a.dtd"><a>&nbsp;</a>')
    with pytest.raises(errors.BadInput, match="End its name in"):
        upload("a", b"<a/>")
    assert names(session) == []


def test_an_inline_document_is_stored_as_it_was_written(session):
    xsi = 'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"'
    written = f'<?style x?><a {xsi} xsi:type="t">1<!-- c -->2<b> </b></a><!--end-->'
    run(session, "<!-- ours -->", create("no-suffix", written))
    assert stored(session, "no-suffix") == DECLARATION + written.encode()


def test_an_update_can_use_a_prefix_that_the_request_declares(session):
    run(session, create("a.xml", "<a/>"))
    run(session, xupdate('<x:rename select="/a">g:b</x:rename>').replace("<expression", '<expression xmlns:g="urn:g"'))
    assert stored(session, "a.xml") == DECLARATION + b'<g:b xmlns:g="urn:g"/>\n'


def test_a_requests_writes_are_seen_by_it_and_apply_together(session, papers):
    writes = [create("new.xml", "<title>New</title>"), xupdate('<x:append select="//title">!</x:append>')]
    writes += [manage('<removeResource name="frogs/legs.xml"/>')]
    with pytest.raises(errors.NotFound):
        run(session, *writes, xpath("/", only("frogs/legs.xml")))
    assert values(session, xpath("//title")) == ["Calls", "Legs"]
    assert values(session, *writes, xpath("//title")) == ["Calls!", "New!"] == values(session, xpath("//title"))


def test_a_sessions_transaction_is_its_own_until_it_commits(site, session, papers):
    with gds.connect(site.factory) as other:
        with session.transaction():
            run(session, collection("remove", "frogs"))
            run(session, collection("create", "frogs"), create("frogs/legs.xml", "<title>Again</title>"))
            assert values(session, xpath("//title")) == ["Again"]
            assert values(other, xpath("//title")) == ["Calls", "Legs"]
        assert values(other, xpath("//title")) == ["Again"]


@pytest.mark.parametrize(
    ("mine", "theirs", "after"),
    [
        (create("a.xml", "<title>Mine</title>"), create("a.xml", "<title>New</title>"), ["New", "Calls", "Legs"]),
        (create("frogs/a.xml", "<title>Mine</title>"), collection("remove", "frogs"), []),
        (collection("remove", "frogs"), create("frogs/a.xml", "<title>New</title>"), ["New", "Calls", "Legs"]),
    ],
)
def test_a_commit_that_would_undo_anothers_fails_whole(site, session, papers, mine, theirs, after):
    with (
        gds.connect(site.factory) as other,
        pytest.raises(errors.CallerError, match="nothing was"),
        session.transaction(),
    ):
        run(session, create("0.xml", "<title>First</title>", "first"), mine)
        run(other, theirs)
    assert values(session, xpath("//title")) == after


def test_concurrent_updates_lose_none(site, session):
    def count(_):
        with gds.connect(site.factory) as own:
            run(own, xupdate('<x:update select="/n"><x:value-of select="/n + 1"/></x:update>'))

    run(session, create("n.xml", "<n>0</n>"))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(8)))
    assert values(session, xpath("/n")) == ["8"]


def test_a_stalled_reader_holds_up_no_writer_and_sees_none_of_its_commit(site, session, upload):
    # Every match repeats the padding, so the first document fills all the buffers on the way.
    upload("a.xml", b"<i>" * 200 + b"." * 150_000 + b"</i>" * 200)
    run(session, create("y.xml", "<n>old</n>", "y"), create("z.xml", "<n>old</n>", "z"))
    with gds.connect(site.factory) as reader:
        parts = reader.perform_in_parts(calls.document(xpath("//i | /n"), calls.stream(source="x-out")))
        start = next(parts)[1] + next(parts)[1]
        run(
            session,
            xupdate('<x:update select="/n">new</x:update>', only("y.xml")),
            manage('<removeResource name="z.xml"/>'),
        )
        matches = etree.fromstring(start + b"".join(chunk for _, chunk in parts))
    assert matches.xpath("resource/n/text()") == ["old", "old"]
