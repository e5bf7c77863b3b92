"""Whatever is made of a good message, a site answers with a result or a fault that blames no fault of its own."""

import logging
import os
import random
import re
from copy import deepcopy
from pathlib import Path

import pytest
import requests
from lxml import etree

from tests import calls
from tests.results.keeping import delivery
from tests.servers.programs import eventually
from tests.writing.documents import load

# More rounds, or another seed, search further.
ROUNDS = int(os.environ.get("GDS_MUTATIONS", 1))
SEED = os.environ.get("GDS_MUTATION_SEED", "")
SAMPLES = sorted((Path(__file__).parents[2] / "perform_docs").glob("**/*.xml"))
VALUES = [
    *(
        "",
        " ",
        "0",
        "-1",
        "1",
        "+1",
        "1.5",
        "1e400",
        "NaN",
        "INF",
        "true",
        "9" * 30,
        "9" * 5000,
        "²",
        "٣",
        "é\U0001f438",
    ),
    *(
        "x" * 300,
        "a:b",
        ":",
        "{",
        "{a}b",
        "*",
        "[",
        "%",
        "%00",
        "%s",
        "?",
        "\\",
        "'",
        '"',
        "/",
        ".",
        "..",
        "a/b",
        "\r\n",
    ),
    *("infinity", "0000-00-00T00:00:00Z", "9999-12-31T23:59:59-14:00", "2030-01-01T24:00:00", "http://[", "]]>"),
]
BYTES = [b"\0", b"\xff", b"<", b">", b"&", b'"', b",", b"\n", b"\r", b"&#0;", b"<!--x-->", b"<?p?>", b"<![CDATA[", b"{"]
TABLE = """create table chromFrag (id integer, chromosome integer, start integer, len integer, gc real, motif text);
           insert into chromFrag values (1, 3, 0, 500, 0.5, 'AC'), (2, 3, 9, 1500, 0.25, null);
           create table typed (i integer, d decimal(5, 2), r real, t varchar(9), b blob, day date, at timestamp);
           insert into typed values (1, 1.5, 0.1, 'é,"', x'00ff', '2024-02-29', '2024-02-29 12:00:00');
           insert into typed (i) values (2);
           create table target as select * from typed limit 0"""


def with_changed_tree(message, chance):
    root = etree.fromstring(message)
    nodes = list(root.iter("*"))
    words = [it for node in nodes for it in (*node.attrib.values(), node.text) if it and it.strip()]
    for _ in range(chance.choice([1, 1, 2])):
        node, other, value = chance.choice(nodes[1:] or nodes), chance.choice(nodes), chance.choice(VALUES + words[:20])
        parent = node.getparent()
        match chance.randrange(10):
            case 0 if parent is not None:
                parent.remove(node)
            case 1 if parent is not None:
                node.addnext(deepcopy(node))
            case 2:
                node.append(deepcopy(other))
            case 3:
                node.tag = other.tag
            case 4 if node.attrib:
                del node.attrib[chance.choice(node.keys())]
            case _:
                spots = [(it, key) for it in nodes for key in (*it.keys(), *([] if len(it) else [None]))]
                node, key = chance.choice(spots)
                if key:
                    node.set(key, value)
                else:
                    node.text = value
    return etree.tostring(root)


def with_changed_bytes(message, chance):
    at = chance.randrange(len(message))
    filling = chance.choice([b"", chance.randbytes(1), chance.choice(BYTES), chance.choice(VALUES).encode()])
    return message[:at] + filling + message[at + chance.choice([0, 1, 1, 4, len(message)]) :]


def mutants(message, name, count):
    chance = random.Random(SEED + name)
    for _ in range(count * ROUNDS):
        as_tree = message.startswith(b"<") and chance.random() < 0.85
        yield (with_changed_tree if as_tree else with_changed_bytes)(message, chance)


@pytest.fixture(scope="module")
def site(start_module_site, make_sqlite, tmp_path_factory):
    """It has no remotes, so no mutant can make it contact anything."""
    papers, files = tmp_path_factory.mktemp("papers"), tmp_path_factory.mktemp("files")
    (papers / "frogs").mkdir()
    (papers / "frogs/calls.xml").write_text("<paper><title>Calls</title><keyword>frogs</keyword></paper>")
    (files / "notes").mkdir()
    (files / "notes/pond.txt").write_text("Two frogs.")
    urls = {"data": f"sqlite:///{make_sqlite(TABLE)}", "xml": f"xml:{papers}", "files": f"files:{files}"}
    return start_module_site(resources={name: {"url": it, "write_url": it} for name, it in urls.items()})


@pytest.fixture
def answer(caplog):
    """Sends a mutant, and checks the reply and the log, which also has the failures of background requests."""
    with requests.Session() as http:

        def answer(url, message, method="POST"):
            reply = http.request(method, url, data=message, headers=calls.HEADERS, timeout=30)
            errors = [it for it in caplog.records if it.levelno >= logging.ERROR]
            assert not errors, (errors[0].exc_info, re.sub(rb"(.)\1{40,}", rb"\1...", message))
            (body,) = etree.fromstring(reply.content, etree.XMLParser(huge_tree=True)).find("{*}Body")
            if body.tag != f"{{{calls.SOAP}}}Fault":
                assert reply.ok
                return body
            assert calls.Fault(body).code not in (None, "internal-error"), message
            return None

        yield answer


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_mutated_perform_documents(site, answer, path):
    handle = calls.create(site.factory_of(path.parent.name if path.parent.name in ("xml", "files") else "data"))
    before, after = calls.envelope("<g:perform>|</g:perform>").encode().split(b"|")
    for document in mutants(etree.tostring(etree.parse(path).getroot()), path.name, 10):
        if answer(handle, before + document + after) is not None:
            answer(handle, calls.perform_message("<terminate/>"))


def test_a_host_that_no_url_can_hold_is_refused(site):
    target = '<fromLocal from="rows"/><toGFTP host="[" file="f"/>'
    with pytest.raises(calls.Fault, match="malformed"):
        calls.perform(
            calls.create(site.factory), calls.query("select 1"), f'<deliverToGFTP name="d">{target}</deliverToGFTP>'
        )


def finding(expression):
    return f"<o:findServiceData><o:queryExpression>{expression}</o:queryExpression></o:findServiceData>"


WHEN = "2100-01-01T00:00:00Z"
WINDOW = f'<o:terminationTime o:after="{WHEN}" o:before="infinity"/>'
NAMES = "<o:queryByServiceDataNames><o:name>ogsi:interface</o:name></o:queryByServiceDataNames>"
LOCATOR = "<o:handle>HANDLE</o:handle><o:interface>g:GridDataServiceFactory</o:interface>"
STREAM = "<g:streamId>s</g:streamId><g:blockNumber>1</g:blockNumber>"
CALLS = {
    "create": ("factory", f"<o:createService>{WINDOW}</o:createService>"),
    "names": ("session", finding(NAMES)),
    "xpath": (
        "registry",
        finding(
            "<g:queryByServiceDataXPath><g:name>entry</g:name><g:XPath>//p:table</g:XPath>"
            "<g:namespaces>xmlns:p=urn:p</g:namespaces></g:queryByServiceDataXPath>"
        ),
    ),
    "set": (
        "session",
        "<o:setServiceData><o:updateExpression><o:setByServiceDataNames><o:interface>a</o:interface>"
        "</o:setByServiceDataNames></o:updateExpression></o:setServiceData>",
    ),
    "renew": (
        "session",
        f"<o:requestTerminationAfter><o:terminationTime>{WHEN}</o:terminationTime></o:requestTerminationAfter>",
    ),
    "add": (
        "registry",
        f"<o:add><o:serviceLocator>{LOCATOR}</o:serviceLocator><o:content><a/></o:content>{WINDOW}</o:add>",
    ),
    "resolve": ("resolver", f"<o:findByHandle><o:handleSet>{LOCATOR}</o:handleSet></o:findByHandle>"),
    "get": ("session", f"<g:getNBlocks>{STREAM}<g:count>2</g:count></g:getNBlocks>"),
    "put": (
        "session",
        '<g:putBlock><g:streamId>in</g:streamId><g:blockNumber>1</g:blockNumber><g:data>eA==</g:data><g:end blocks="1" '
        'bytes="1"/></g:putBlock>',
    ),
    "page": (
        "kept",
        "<g:getRows><g:offset>0</g:offset><g:count>1</g:count><g:format>csvStream</g:format><g:asText>i</g:asText>"
        "</g:getRows>",
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_mutated_envelopes(site, answer, name):
    service, body = CALLS[name]
    session, rows = calls.create(site.factory), calls.query("select * from typed")
    kept = calls.perform(session, rows, delivery())[0].text
    url = {"session": session, "kept": kept}.get(service) or getattr(site, service)
    unread = '<inputStream name="in"><toLocal name="sent"/></inputStream>'
    header = '<s:Header><Security s:mustUnderstand="1"><UsernameToken><Password>x</Password></UsernameToken></Security>'
    message = calls.envelope(body.replace("HANDLE", session), f"{header}</s:Header>").encode()
    for mutant in mutants(message, name, 20):
        if name in ("get", "put"):
            calls.perform(session, "<terminate/>", rows, calls.stream(), unread)
        answer(url, mutant)


@pytest.mark.parametrize(
    "element", ["webRowSetStream", "rowSetStream", "csvStream", "jsonStream", "arrowStream", "parquetStream"]
)
def test_mutated_rows(site, answer, element):
    handle = calls.create(site.factory)
    rows = calls.payload(calls.perform(handle, calls.query("select * from typed", output=element)), "rows")
    loaded = 0
    for number, mutant in enumerate([rows, *mutants(rows, element, 25)]):
        into = load("made", 'create="true" mode="replace"', element=element) if number % 2 else None
        receive = '<inputStream name="in"><toLocal name="rows"/></inputStream>'
        calls.perform(handle, receive, into or load("target", element=element))
        loaded += answer(f"{handle}/streams/in", mutant, "PUT") is not None
        eventually(lambda: calls.status(handle) != "PROCESSING")
    assert 0 < loaded <= 25 * ROUNDS
