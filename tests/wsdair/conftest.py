"""zeep, loaded from the WSDL that we serve and from the standard's own. Every reply is checked against the schemas."""

from contextlib import ExitStack
from functools import cache
from importlib.resources import files

import pytest
import requests
import zeep
from lxml import etree

from tests import calls
from tests.wsdair.dair import DAI, DAIR, PATH

WSDL = "{http://schemas.xmlsoap.org/wsdl/}"


@cache
def our_schema():
    return etree.XMLSchema(file=str(files("gds_wsdl") / "wsdair.xsd"))


@cache
def standard_schemas(folder):
    """Its messages are declared inside its WSDL, some of them twice, so each port type has a schema of its own."""
    paths = sorted(folder.glob("*/*_porttypes.wsdl"))
    inline = {it: etree.tostring(etree.parse(it).find(f"{WSDL}types/*")) for it in paths}
    return [etree.XMLSchema(etree.fromstring(text, base_url=str(path))) for path, text in inline.items()]


@cache
def standard_wsdl(folder, name):
    return zeep.wsdl.Document(str(folder / "wsdair" / f"sql{name}_service_service.wsdl"), zeep.Transport())


@cache
def our_wsdl():
    return etree.fromstring((files("gds_wsdl") / "WSDAIR.wsdl").read_bytes())


class Stub:
    """Calls by keywords, and keeps the last reply's element, because zeep drops the attributes of values."""

    def __init__(self, http, url, standard):
        self.http, self.address, self._standard = http, url + PATH, standard
        http.hooks["response"].append(self._note)
        transport = zeep.Transport(session=http)
        if standard:
            documents = [standard_wsdl(standard, it) for it in ("access", "response", "rowset")]
        else:
            documents = [f"{self.address}?wsdl"]
        self._ports, self.called = {}, set()
        for client in (zeep.Client(it, transport=transport) for it in documents):
            for port in next(iter(client.wsdl.services.values())).ports.values():
                proxy = zeep.proxy.ServiceProxy(client, port.binding, address=self.address)
                self._ports |= dict.fromkeys(port.binding.all(), proxy)

    def __getattr__(self, operation):
        def call(name=None, **arguments):
            arguments |= {"DataResourceAbstractName": name} if name else {}
            self.called.add(operation)
            if self._standard:
                part = "GetDataResourcePropertyDocument" if operation.endswith("PropertyDocument") else operation
                arguments = {f"{part}Request": arguments}
            try:
                self.parsed = self._ports[operation][operation](**arguments)
            except zeep.exceptions.Fault as fault:
                self._check(detail := fault.detail[0])
                declared = our_wsdl().findall(f"{WSDL}portType/*[@name='{operation}']/{WSDL}fault")
                assert etree.QName(detail).localname in [it.get("name") for it in declared]
                raise zeep.exceptions.Fault(f"{etree.QName(detail).localname}: {fault.message}") from None
            (reply,) = etree.fromstring(self._last).find("{*}Body")
            self._check(reply := reply[0] if self._standard else reply)
            return reply

        return call

    def _note(self, response, **_):
        self._last = response.content

    def _check(self, reply):
        assert etree.QName(reply).namespace in (DAI, DAIR)
        our_schema().assertValid(alone := etree.fromstring(etree.tostring(reply)))
        if self._standard:
            schemas = standard_schemas(self._standard)
            if alone.tag == f"{{{DAI}}}GenericQueryResponse":
                # The core does not know WebRowSet, and its wildcard is strict.
                etree.strip_elements(alone, "{*}webRowSet")
            assert any(it.validate(alone) for it in schemas), [it.error_log for it in schemas]


def _connector(standard):
    with ExitStack() as stack:

        def connect(url, token=None):
            http = stack.enter_context(requests.Session())
            http.headers.update(calls.bearer(token))
            return Stub(http, url, standard)

        yield connect


@pytest.fixture
def served():
    yield from _connector(None)


@pytest.fixture(params=["served", "standard"])
def connect(request):
    yield from _connector(request.getfixturevalue("standards") / "ws-dair" if request.param == "standard" else None)
