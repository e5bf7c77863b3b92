"""SOAP calls written by hand, and the parts of perform documents. Every reply is checked against our schemas."""

import base64
from functools import cache
from importlib.resources import files
from xml.sax.saxutils import escape, quoteattr

import requests
from lxml import etree

OGSI = "http://www.gridforum.org/namespaces/2003/03/OGSI"
GDS = "http://ogsadai.org.uk/namespaces/2003/07/gds"
TYPES = f"{GDS}/types"
SOAP = "http://schemas.xmlsoap.org/soap/envelope/"
HEADERS = {"Content-Type": "text/xml; charset=utf-8"}

ENDLESS = "with recursive n(i) as (select 1 union all select i + 1 from n) select i, 'some text' from n"
SILENT = "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n"


class Fault(Exception):
    def __init__(self, node):
        super().__init__(node.findtext("faultstring"))
        self.soap_code = node.findtext("faultcode").partition(":")[2]
        self.detail = node.find("detail")[0]
        self.name = etree.QName(self.detail).localname
        self.code = self.detail.findtext("{*}faultcode")
        self.cause = self.detail.find(".//{*}cause")


@cache
def our_schemas():
    def location(name):
        return f"schemaLocation={quoteattr((files('gds_wsdl') / name).as_uri())}"

    parts = [f"<include {location(name)}/>" for name in ("kept.xsd", "sharing.xsd", "distribution.xsd")]
    parts += [f'<import namespace="{uri}" {location(it)}/>' for uri, it in ((OGSI, "ogsi.xsd"), (TYPES, "replies.xsd"))]
    root = f'<schema xmlns="http://www.w3.org/2001/XMLSchema" targetNamespace="{GDS}">{"".join(parts)}</schema>'
    return etree.XMLSchema(etree.fromstring(root))


def envelope(body, header=""):
    return f'<s:Envelope xmlns:s="{SOAP}" xmlns:o="{OGSI}" xmlns:g="{GDS}">{header}<s:Body>{body}</s:Body></s:Envelope>'


def post(url, message, headers=None):
    response = requests.post(url, message, headers=HEADERS | (headers or {}), timeout=60)
    (reply,) = etree.fromstring(response.content, etree.XMLParser(huge_tree=True)).find("{*}Body")
    if reply.tag == f"{{{SOAP}}}Fault":
        fault = Fault(reply)
        assert response.status_code == (401 if fault.code == "not-authenticated" else 500)
        our_schemas().assertValid(fault.detail)
        raise fault
    assert response.status_code == 200
    if etree.QName(reply).namespace in (OGSI, GDS):
        our_schemas().assertValid(reply)
    return reply


def call(url, body, token=None):
    return post(url, envelope(body).encode(), bearer(token))


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


def create(factory, content="", token=None):
    return call(factory, f"<o:createService>{content}</o:createService>", token).findtext("{*}locator/{*}handle")


def find(url, expression):
    return call(url, f"<o:findServiceData><o:queryExpression>{expression}</o:queryExpression></o:findServiceData>")[0][
        0
    ]


def service_data(url, *names):
    listed = "".join(f"<o:name>{name}</o:name>" for name in names)
    return list(find(url, f"<o:queryByServiceDataNames>{listed}</o:queryByServiceDataNames>"))


def status(handle):
    return service_data(handle, "requestStatus")[0].text


def last_fault_code(handle):
    return service_data(handle, "lastFault")[0].findtext("*/{*}faultcode")


def perform_message(*activities):
    return envelope(f"<g:perform>{document(*activities)}</g:perform>").encode()


def perform(handle, *activities, token=None):
    """The gridDataServiceResponse."""
    return post(handle, perform_message(*activities), bearer(token))[0]


def payload(response, name):
    result = next(it for it in response if it.get("name") == name)
    return base64.b64decode(result.text or "") if result.get("encoding") else (result.text or "").encode()


def document(*activities):
    return f'<gridDataServicePerform xmlns="{TYPES}">{"".join(activities)}</gridDataServicePerform>'


def text(value):
    return escape(value, {"\r": "&#13;"})


def query(sql, *parameters, output="csvStream", name="q", to="rows", options=""):
    given = "".join(f'<sqlParameter position="{n}">{text(it)}</sqlParameter>' for n, it in enumerate(parameters, 1))
    return (
        f'<sqlQueryStatement name="{name}">{given}<expression>{text(sql)}</expression>'
        f'<{output} name="{to}" {options}/></sqlQueryStatement>'
    )


def stream(name="s", source="rows"):
    return f'<outputStream name={quoteattr(name)}><fromLocal from="{source}"/></outputStream>'


def respond(source="rows"):
    return f'<deliverToResponse name="respond-{source}"><fromLocal from="{source}"/></deliverToResponse>'


def from_url(url, to="fetched", options=""):
    return (
        f'<deliverFromURL name="fetch"><fromURL>{text(url)}</fromURL><toLocal name="{to}" {options}/></deliverFromURL>'
    )


def to_gridftp(server, file, source="rows", name="deliver"):
    target = f'<toGFTP host="{server.host}" port="{server.port}" file={quoteattr(str(file))}/>'
    return f'<deliverToGFTP name="{name}"><fromLocal from="{source}"/>{target}</deliverToGFTP>'


def stylesheet(template, top='<xsl:output method="text"/>'):
    return (
        '<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform" '
        f'xmlns:w="http://java.sun.com/xml/ns/jdbc" exclude-result-prefixes="w">{top}'
        f'<xsl:template match="/">{template}</xsl:template></xsl:stylesheet>'
    )


def transform(inline="", source="rows", to="out", stylesheet_from=None, name="x", options=""):
    link = f' from="{stylesheet_from}"' if stylesheet_from else ""
    return (
        f'<xslTransform name="{name}"><inputXSLT{link}>{inline}</inputXSLT><inputXML from="{source}"/>'
        f'<output name="{to}" {options}/></xslTransform>'
    )
