import gzip

import pytest
import requests
from lxml import etree

from tests import calls
from tests.calls import Fault

CREATE = calls.envelope("<o:createService/>")


@pytest.mark.parametrize(
    ("message", "headers", "soap_code", "cause"),
    [
        ("", {}, "Client", "malformed"),
        (CREATE.replace("<o:createService/>", "\n\n<o:createService>"), {}, "Client", "line 3: .*mismatch"),
        ("<html/>", {}, "Client", "not a SOAP envelope"),
        (calls.envelope(""), {}, "Client", "one element"),
        (calls.envelope("<o:createservice/>"), {}, "Client", "Did you mean 'createService'"),
        (calls.envelope("<g:perform/>"), {}, "Client", "Call createService"),
        (calls.envelope("<o:findServiceData/>"), {}, "Client", "needs a queryExpression"),
        (CREATE.replace(calls.SOAP, "http://www.w3.org/2003/05/soap-envelope"), {}, "VersionMismatch", "SOAP 1.1"),
        (
            calls.envelope("<o:createService/>", '<s:Header><x s:mustUnderstand="1"/></s:Header>'),
            {},
            "MustUnderstand",
            "x",
        ),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "file:///no/such">]>' + calls.envelope("<a>&e;</a>"), {}, "Client", "DOCTYPE"),
        (calls.envelope("<a>" * 5000 + "</a>" * 5000), {}, "Client", "depth"),
        (CREATE, {"Content-Type": "text/xml; charset=klingon"}, "Client", "klingon"),
        (CREATE, {"Content-Encoding": "gzip"}, "Client", "gzip"),
        (CREATE, {"Content-Encoding": "br"}, "Client", "'br'"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_message_gets_a_fault_that_names_the_cause(site, message, headers, soap_code, cause):
    with pytest.raises(Fault, match=cause) as raised:
        calls.post(site.factory, message.encode(), headers)
    assert raised.value.soap_code == soap_code


@pytest.mark.parametrize(
    ("encode", "headers"),
    [
        (lambda text: gzip.compress(text.encode()), {"Content-Encoding": "gzip"}),
        (lambda text: text.encode("utf-8-sig"), {}),
        (lambda text: text.encode("latin-1"), {"Content-Type": 'text/xml; charset="ISO-8859-1"'}),
        (lambda text: text.encode("utf-16"), {"Content-Type": "text/xml; charset=utf-16"}),
        (
            lambda text: b'<?xml version="1.0" encoding="ISO-8859-1"?>' + text.encode("latin-1"),
            {"Content-Type": "text/xml"},
        ),
        (lambda text: text.replace("<s:Body>", '<s:Header><a id="1" href="#1"/></s:Header><s:Body>').encode(), {}),
        (str.encode, {"SOAPAction": '"urn:anything"'}),
    ],
)
def test_a_message_is_read_however_it_is_sent(session, encode, headers):
    message = calls.perform_message(calls.query("select 'é' as v")).decode()
    assert calls.payload(calls.post(session.handle, encode(message), headers)[0], "rows").decode() == "v\né\n"


@pytest.mark.parametrize("compress", [False, True])
def test_a_message_past_the_limit_is_refused(start_site, compress):
    message = (CREATE + " " * 2**20).encode()
    message, headers = (gzip.compress(message), {"Content-Encoding": "gzip"}) if compress else (message, {})
    with pytest.raises(Fault, match=r"limits\.message_megabytes"):
        calls.post(start_site(message_megabytes=1).factory, message, headers)


@pytest.mark.parametrize(
    "headers", [{"Host": "rebound.example"}, {"Origin": "https://page.example"}, {"Origin": "null"}]
)
def test_a_web_page_cannot_call_the_site(site, headers):
    assert requests.post(site.factory, CREATE, headers=headers).status_code == 403


def test_each_wsdl_has_one_port_with_all_of_its_services_operations(site, session):
    container = site.site.container
    entry = calls.service_data(site.registry, "entry")[0].findtext("{*}serviceGroupEntryLocator/{*}handle")
    for handle in (site.factory, site.registry, site.resolver, session.handle, entry):
        served = requests.get(f"{handle}?wsdl").content
        assert requests.get(f"{handle}?WSDL").content == served
        wsdl = etree.fromstring(served)
        assert [it.get("location") for it in wsdl.iterfind("{*}service/{*}port/{*}address")] == [handle]
        for section in ("portType", "binding"):
            listed = {it.get("name") for it in wsdl.iterfind(f"{{*}}{section}/{{*}}operation")}
            assert listed == container.find(container.path_of(handle)).operations().keys()


def test_a_browser_is_pointed_to_the_services(site):
    assert f"{site.registry}?wsdl" in requests.get(site.url).text
    assert f"{site.factory}?wsdl" in requests.get(site.factory).text
    for path in ("/nothing", "/ogsa/schemas/..%2Fgds%2Ferrors.py", "/ogsa/schemas/None.wsdl", "/%00%ff"):
        assert requests.get(site.url + path).status_code == 404
    assert requests.delete(site.factory).status_code == 405
