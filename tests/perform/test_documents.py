"""Both dialects, stored requests, and documents that are wrong."""

import pytest
from lxml import etree

from tests import calls
from tests.calls import Fault, payload, perform, query, respond, stream, stylesheet, transform

ONE = query("select 1 as n")
ADDER = """<request name="add">
  <parameter name="left"/><parameter name="right"><value name="r">10</value></parameter>
  <sqlQueryStatement name="q">
    <sqlParameter position="2" from="r"/><sqlParameter position="1" from="left"/>
    <expression>select ? - ? as n</expression><csvStream name="rows"/>
  </sqlQueryStatement></request>"""


def execute(name="add", **values):
    given = "".join(f'<withParameter name="{key}">{value}</withParameter>' for key, value in values.items())
    return f'<execute name="run" requestName="{name}">{given}</execute>'


@pytest.mark.parametrize("namespace", [calls.TYPES, "http://ogsadai.org.uk/P2R2/schemas/gds", ""])
@pytest.mark.parametrize("content", [ONE, f'<request name="r">{ONE}{respond()}</request>'])
def test_every_dialect_runs(session, namespace, content):
    location = 'xmlns:i="http://www.w3.org/2001/XMLSchema-instance" i:schemaLocation="a file:///nowhere" i:type="x"'
    document = f'<gridDataServicePerform xmlns="{namespace}" {location}><documentation>Hi</documentation>{content}'
    assert session.perform(f"{document}</gridDataServicePerform>") == {"rows": b"n\n1\n"}


def test_the_reply_has_the_results_then_the_counts_then_the_status(session):
    reply = calls.call(
        session.handle, f'<c:perform xmlns:c="urn:caller"><c:arg>{calls.document(ONE)}</c:arg></c:perform>'
    )
    assert reply.tag == "{urn:caller}performResponse"
    assert [(etree.QName(it).localname, it.prefix, dict(it.attrib)) for it in reply[0]] == [
        ("result", None, {"name": "rows", "status": "COMPLETE"}),
        ("result", None, {"name": "q", "status": "COMPLETE", "rows": "1"}),
        ("request", None, {"status": "COMPLETED"}),
    ]
    assert calls.status(session.handle) == "COMPLETED"


def test_a_request_with_parameters_is_stored_and_runs_on_execute(session):
    assert [it.get("status") for it in perform(session.handle, ADDER)] == ["COMPLETED"]
    assert calls.status(session.handle) == "IDLE"
    assert [it.get("name") for it in session.service_data("definedRequests")[0]] == ["add"]
    assert payload(perform(session.handle, execute(left=15)), "rows") == b"n\n5\n"
    assert payload(perform(session.handle, ADDER.replace(" - ", " + "), execute(left=1, right=2)), "rows") == b"n\n3\n"
    assert payload(perform(session.handle, execute(left=15)), "rows") == b"n\n25\n"


def test_a_fault_in_a_stored_request_names_the_activity_and_no_wrong_line(session):
    perform(session.handle, "\n\n" + ADDER.replace("? - ?", "? - ? + nothing"))
    with pytest.raises(Fault, match=r"^activity 'q': .*nothing"):
        perform(session.handle, execute(left=1))


def test_a_request_can_be_stored_without_running(session):
    assert len(perform(session.handle, f'<request name="later" run="false">{ONE}</request>')) == 1
    assert payload(perform(session.handle, execute("later")), "rows") == b"n\n1\n"


COPY = stylesheet("x")
WRONG = {
    "unknown activity": (
        "\n" + ONE.replace("sqlQueryStatement", "sqlQuerySatement"),
        "q",
        2,
        "Did you mean 'sqlQueryStatement'",
    ),
    "unknown format": (query("\nselect 1", output="excelStream"), "q", 2, "excelStream.*csvStream"),
    "missing child": ('\n<outputStream name="s"/>', "s", 2, "fromLocal"),
    "missing name": (ONE.replace(' name="q"', ""), None, 1, "'name' is required"),
    "dangling link": (ONE + "\n\n" + stream(source="row"), "s", 3, "No output is called 'row'.*Did you mean 'rows'"),
    "cycle": (transform(COPY, "b", "a") + transform(COPY, "a", "b", name="y"), "x", 1, "cycle: x -> y -> x"),
    "loop": (transform(COPY, "a", "a"), "x", 1, "cycle: x -> x"),
    "two activities": (ONE + "\n" + query("select 2", to="more"), None, 2, "Two activities are called 'q'"),
    "two outputs": (ONE + "\n" + query("select 2", name="p"), None, 2, "Two outputs or parameters are called 'rows'"),
    "two results": (ONE + query("select 2", name="p", to="s") + stream(), "s", 1, "Two results are called 's'"),
    "parameter count": ("\n" + query("select ?, ?", "1") + stream(), "q", 2, r"takes 2 parameter\(s\), and 1 came"),
    "parameter gap": (query("select ?", "1").replace('"1"', '"2"'), "q", 1, "position 1 is missing"),
    "parameter type": (
        query("select ?", "x").replace('"1"', '"1" type="integer"'),
        "q",
        1,
        "1 is not valid as integer",
    ),
    "rows as a value": (
        ONE + query("", name="p", to="o").replace("<expression", '<expression from="rows"'),
        "p",
        1,
        "'rows' is a stream of rows",
    ),
    "other resource": (ONE.replace("<expression>", "<dataResource>toad</dataResource><expression>"), "q", 1, "'toad'"),
    "bad stylesheet": (ONE + "\n" + transform(stylesheet("<xsl:value-of/>")) + stream(source="out"), "x", 2, "select"),
    "unlisted address": (calls.from_url("http://127.0.0.1:9/a") + stream(source="fetched"), "fetch", 1, "remotes"),
    "nothing": ("", None, 1, "asks for nothing"),
    "two requests": (
        f'<request name="a">{ONE}</request><request name="b">{ONE}</request>',
        None,
        None,
        "one at a time",
    ),
    "wrong stored request": (f'<request name="a" run="false">{stream()}</request>', "s", 1, "No output"),
    "unknown request": (ADDER + execute("ad"), None, 6, "Did you mean 'add'"),
    "missing value": (ADDER + execute(), None, 6, "'left' has no value"),
    "unknown value": (ADDER + execute(lft=1), None, 6, "Did you mean 'left'"),
    "two values": (ADDER + execute(left=1, right=2).replace("right", "left"), None, 6, "Duplicate"),
    "dots as a name": (ONE + "\n" + stream(".."), "..", 2, "pattern"),
    "two documents": (f"{ONE}</gridDataServicePerform><gridDataServicePerform>", None, 1, "one grid.*not 2"),
    "unknown target": ('<terminate requestName="r"/>', None, None, "'r', which is no request"),
    "too many": ("".join(stream(f"s{n}") for n in range(201)), None, None, "limits.activities"),
}


@pytest.mark.parametrize(("content", "activity", "line", "cause"), WRONG.values(), ids=WRONG)
def test_a_wrong_document_is_refused_at_once_with_its_cause_and_place(session, content, activity, line, cause):
    with pytest.raises(Fault, match=f"(?s){cause}") as raised:
        perform(session.handle, content)
    fault = raised.value
    assert (fault.soap_code, fault.cause.get("activity"), fault.cause.get("line")) == (
        "Client",
        activity,
        line and str(line),
    )
    assert (calls.status(session.handle), calls.last_fault_code(session.handle)) == ("ERROR", fault.code)
    assert not len(session.service_data("definedRequests")[0])
    assert payload(perform(session.handle, ONE), "rows") == b"n\n1\n"


def test_a_session_stores_a_limited_count_of_requests(start_site):
    handle = calls.create(start_site(stored_requests=1).factory)
    perform(handle, ADDER)
    perform(handle, ADDER)
    with pytest.raises(Fault, match=r"limits\.stored_requests"):
        perform(handle, f'<request name="other">{ONE}</request>')


def test_a_sessions_stored_requests_are_bounded_in_size(start_site):
    handle = calls.create(start_site(message_megabytes=1).factory)

    def store(name):
        calls.perform(handle, f'<request name="{name}" run="false">{calls.query("select ?", "x" * 600_000)}</request>')

    store("a")
    store("a")
    with pytest.raises(calls.Fault, match="message_megabytes"):
        store("b")
    assert [it.get("name") for it in calls.service_data(handle, "definedRequests")[0]] == ["a"]
