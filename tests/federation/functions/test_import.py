"""From a WSDL to functions, and their calls, with no site around them."""

import pickle
import subprocess
import sys

import pytest

from gds.core.cancellation import Cancellation
from gds.core.settings import Remote, Settings
from gds.errors import AddressRefused, LimitExceeded, SourceFailed, SqlError, TimeLimitExceeded, ValueDoesNotFit
from gds.services.federation.functions.library import FunctionLibrary
from gds.services.federation.functions.xsd_values import from_xml, to_xml
from gds.services.federation.settings import FederationLimits
from gds.services.federation.sources import reachability
from gds.services.federation.sources.access import Import, ImportKind
from gds.transport.guard import Remotes
from tests.federation.functions.services import Lab, Rival, envelope, rpc_wsdl, scripted_server, soap, spyne_server
from tests.servers.web import web_server

pytestmark = pytest.mark.slow


def library(wsdls, *urls, **remote):
    remotes = Remotes({f"r{n}": Remote(url=url, **remote) for n, url in enumerate(urls)})
    return FunctionLibrary(wsdls, remotes, FederationLimits(), {})


def function(library, name):
    (found,) = library.called_by(f"select {name}(1)", Cancellation())
    return found


def call(library, name, *arguments):
    return function(library, name).call([arguments], Cancellation())[0]


@pytest.fixture(scope="module")
def lab():
    with spyne_server(Lab) as server:
        yield server


@pytest.fixture(scope="module")
def rival():
    with spyne_server(Rival) as server:
        yield server


@pytest.fixture(scope="module")
def scripted():
    with scripted_server() as server:
        yield server


@pytest.fixture
def old(web, scripted):
    return library([web.publish("/old.wsdl", rpc_wsdl(scripted.url))], web.url, scripted.url)


def test_check_wants_a_wsdl_whose_port_is_under_a_remote(web, scripted):
    def report(wsdl, *urls):
        return reachability.report(
            "all", Import(ImportKind.WEB_SERVICE, wsdl, wsdl), Settings(), {}, library([], *urls).remotes
        )

    wsdl = web.publish("/old.wsdl", rpc_wsdl(scripted.url))
    assert report(wsdl, web.url, scripted.url).endswith("with 1 usable operation(s) of 1.")
    with pytest.raises(AddressRefused, match=scripted.url):
        report(wsdl, web.url)
    with pytest.raises(SourceFailed, match=r"resources.all.functions: .*no operation"):
        report(web.publish("/page", b"<html/>"), web.url)


def test_operations_are_listed_with_a_signature_or_a_reason(lab):
    (listed,) = library([lab.wsdl], lab.url).service_data("functions", Cancellation())
    said = {it.get("operation"): it.text or it.get("unusable") for it in listed}
    assert said["Repeated"] == "repeated(text text, times bigint) returns text"
    assert said["Reverse"] == "lab_reverse(text text) returns text"
    assert said["Total"] == "its parameter 'numbers' is not of a simple type"
    assert (said["Pair"], said["Forget"]) == ("it has 2 results", "it has no results")
    with pytest.raises(SqlError, match=r"Pair of .* is no function: it has 2 results"):
        function(library([lab.wsdl], lab.url), "pair")


def test_a_name_of_two_services_is_refused(lab, rival):
    both = library([lab.wsdl, rival.wsdl], lab.url, rival.url)
    with pytest.raises(SqlError, match="Write lab_twice or rival_twice"):
        function(both, "Twice")
    assert (call(both, "lab_twice", "4"), call(both, "Rival_Twice", "4"), call(both, "picky", "4")) == ("8", "-4", "4")


def test_a_service_that_is_down_fails_only_what_it_could_answer(lab, web):
    down = web.publish("/down", b"", "503 Service Unavailable")
    both = library([lab.wsdl, down], lab.url, web.url)
    sql = "with c(a) as (select md5(x), cast(y as decimal(4, 1)) from (values (1, 2)) v(x, y)) from c as d(e), c f(g)"
    assert both.called_by(sql, Cancellation()) == [] == web.seen
    assert call(both, "lab_twice", "4") == "8"
    with pytest.raises(SourceFailed, match=r"(?s)/down cannot be imported.*503.*write lab_twice"):
        function(both, "twice")
    assert "503" in list(both.service_data("functions", Cancellation()))[1].get("unusable")


def test_rights_are_checked_at_each_use_of_a_wsdl_that_is_read_once(old, web):
    function(old, "score")
    for refused in ("r0", "r1"):
        remotes = old.remotes.for_user("bob", lambda name, refused=refused: name != refused)
        with pytest.raises(AddressRefused, match="remotes that you may use"):
            function(FunctionLibrary(old.wsdls, remotes, old.limits, old.cache), "score")
    assert len(web.seen) == 1


def test_no_address_in_a_wsdl_passes_the_guard_by(web, tmp_path):
    (local := tmp_path / "types.xsd").write_text('<schema xmlns="http://www.w3.org/2001/XMLSchema"/>')
    with web_server() as outside:
        included = [f"{outside.url}/types.xsd", local.as_uri()]
        wsdls = [rpc_wsdl(web.url, schema=f'<xsd:include schemaLocation="{it}"/>') for it in included]
        urls = [web.publish(f"/{n}", it) for n, it in enumerate([*wsdls, rpc_wsdl(outside.url), rpc_wsdl(local)])]
        urls += [web.publish("/moved", b"", "302 Found", {"Location": outside.url}), outside.url, local.as_uri()]
        for url in urls:
            with pytest.raises(AddressRefused):
                function(library([url], web.url, tmp_path.as_uri()), "score")
        doctype = f'<!DOCTYPE definitions SYSTEM "{outside.url}/dtd" [<!ENTITY e SYSTEM "{local.as_uri()}">]>'
        with pytest.raises(SourceFailed, match="DTDForbidden"):
            function(library([web.publish("/dtd", doctype.encode() + rpc_wsdl(web.url))], web.url), "score")
        assert outside.seen == []


def test_an_import_under_the_remote_is_read(web):
    schema = """<schema xmlns="http://www.w3.org/2001/XMLSchema" targetNamespace="urn:old">
                <simpleType name="price"><restriction base="decimal"/></simpleType></schema>"""
    web.publish("/a/types.xsd", schema.encode())
    url = web.publish("/a/wsdl", rpc_wsdl(web.url, "t:price", '<xsd:include schemaLocation="types.xsd"/>'))
    assert function(library([url], web.url), "score").result == "decimal"


@pytest.mark.parametrize(
    ("content", "error"),
    [(b"<html/>", SourceFailed), (b"{}", SourceFailed), (b" " * (9 << 20), LimitExceeded)],
    ids=range(3),
)
def test_what_is_no_wsdl_is_refused(web, content, error):
    with pytest.raises(error, match="/wsdl cannot be imported"):
        function(library([web.publish("/wsdl", content)], web.url), "score")


def test_groups_that_double_each_other_end_at_the_time_limit(web):
    groups = '<xsd:attributeGroup name="g0"><xsd:attribute name="a" type="xsd:int"/></xsd:attributeGroup>'
    for level in range(40):
        twice = f'<xsd:attributeGroup ref="t:g{level}"/>' * 2
        groups += f'<xsd:attributeGroup name="g{level + 1}">{twice}</xsd:attributeGroup>'
    groups += '<xsd:complexType name="big"><xsd:attributeGroup ref="t:g40"/></xsd:complexType>'
    url = web.publish("/wsdl", rpc_wsdl(web.url, "t:big", groups))
    with pytest.raises(TimeLimitExceeded, match="function_seconds"):
        FunctionLibrary([url], Remotes({"r": Remote(url=web.url)}), FederationLimits(function_seconds=1), {}).load(
            url, Cancellation()
        )


def test_the_rpc_style(old, scripted):
    scripted.reply = "200 OK", envelope("<anyName><result> +07 </result></anyName>")
    assert call(old, "score", "a<b", "2.0") == "7"
    assert '<ns0:score xmlns:ns0="urn:old"><code>a&lt;b</code><n>2</n></ns0:score>' in scripted.request
    assert scripted.action == '"urn:old#score"'


def test_soap_12():
    with spyne_server(Rival, protocol=soap.Soap12) as server:
        assert call(library([server.wsdl], server.url), "twice", "3") == "-3"


@pytest.mark.parametrize(
    ("status", "body", "error", "words"),
    [
        ("200 OK", envelope("<r><return>seven</return></r>"), ValueDoesNotFit, "'seven' cannot be taken exactly"),
        ("200 OK", envelope("<r><return/></r>"), ValueDoesNotFit, "not a number"),
        ("200 OK", envelope("<r/>"), SourceFailed, "just one return"),
        ("200 OK", envelope("<r><return>1</return><return>2</return></r>"), SourceFailed, "just one return"),
        ("200 OK", envelope("<r><return>1<b/></return></r>"), SourceFailed, "not a simple value"),
        ("200 OK", envelope("<r><return>1</return></r>")[:-5], SourceFailed, "cannot be read"),
        ("200 OK", "<!DOCTYPE r>" + envelope("<r><return>1</return></r>"), SourceFailed, "DOCTYPE"),
        ("200 OK", " " * (2 << 20), SourceFailed, "too great a length"),
        ("502 Bad Gateway", envelope("<r><return>1</return></r>"), SourceFailed, "502"),
        ("307 Temporary Redirect", "", SourceFailed, "307"),
    ],
    ids=range(10),
)
def test_a_reply_that_is_not_one_value_is_never_null(old, scripted, status, body, error, words):
    scripted.reply = status, body
    with pytest.raises(error, match=rf"score\('a', '1'\) of the service {scripted.url} failed: .*{words}"):
        call(old, "score", "a", "1")


def test_a_function_works_in_another_process_with_its_remotes_credentials(lab):
    twice = function(library([lab.wsdl], lab.url, token="open-sesame"), "twice")
    script = """import pickle, sys; from gds.core.cancellation import Cancellation
print(pickle.load(sys.stdin.buffer).call([("1",), ("21",)], Cancellation()))"""
    done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(twice), capture_output=True, check=True)
    assert done.stdout == b"['2', '42']\n"
    assert lab.seen[-1] == ("POST", "Bearer open-sesame")
    assert "sesame" not in repr(twice)


@pytest.mark.parametrize(
    ("name", "text", "sent"),
    [
        ("int", "2.5", None),
        ("int", "2147483648", None),
        ("int", "١", None),
        ("unsignedByte", "-1", None),
        ("integer", "1e+30", "1" + "0" * 30),
        ("decimal", "4e-08", "0.00000004"),
        ("decimal", "nan", None),
        ("double", "9007199254740993", None),
        ("double", "0.10", "0.1"),
        ("double", "5e-324", "5e-324"),
        ("double", "-inf", "-INF"),
        ("float", "0.1", "0.1"),
        ("float", "16777217", None),
        ("float", "1e+300", None),
        ("boolean", "yes", None),
        ("string", "a\x1b", None),
        ("token", "a  b", None),
        ("date", "2024-02-30", None),
        ("date", "0044-03-15 (BC)", None),
        ("date", "2024-02-03 10:00:00", None),
        ("time", "24:00:00", None),
        ("dateTime", "2024-03-10 08:00:00.5+00", "2024-03-10T08:00:00.5+00:00"),
        ("dateTime", "2024-03-10 08:00:00", "2024-03-10T08:00:00"),
        ("dateTime", "infinity", None),
        ("hexBinary", r"\x00ff", "00FF"),
    ],
)
def test_an_argument_goes_exactly_or_not_at_all(name, text, sent):
    if sent is None:
        with pytest.raises(ValueError):
            to_xml(name, text)
    else:
        assert to_xml(name, text) == sent


@pytest.mark.parametrize(
    ("name", "text", "taken"),
    [
        ("integer", "9223372036854775808", None),
        ("decimal", "0." + "0" * 18 + "1", None),
        ("decimal", "1" + "0" * 20, None),
        ("decimal", "-.50", "-0.50"),
        ("double", "1e999", None),
        ("double", "1_0", None),
        ("double", "-INF", "-Infinity"),
        ("float", "0.30000000000000004", "0.30000000000000004"),
        ("boolean", "TRUE!", None),
        ("base64Binary", "AP\n8=", r"\x00ff"),
        ("base64Binary", "AP*8=", None),
        ("date", "2024-03-10+02:00", None),
        ("time", "08:00:00.1234567", None),
        ("time", "08:00:00.1234560", "08:00:00.123456"),
        ("dateTime", "2024-03-10T08:00:00", None),
        ("dateTime", "2024-03-10T08:00:00.25+05:45", "2024-03-10 02:15:00.25+00"),
    ],
)
def test_a_result_arrives_exactly_or_not_at_all(name, text, taken):
    if taken is None:
        with pytest.raises(ValueError):
            from_xml(name, text)
    else:
        assert from_xml(name, text) == taken
