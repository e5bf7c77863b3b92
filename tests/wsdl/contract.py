"""Calls in which every message is checked against the WSDL and the schemas that the site serves."""

from collections import defaultdict
from dataclasses import dataclass
from importlib.resources import files

import requests
from lxml import etree

from gds.markup import SERVICE_DATA, XSD
from gds.soap import addresses
from tests import calls

# tests/wsdair checks the messages of this one, against the standard's schemas too.
WS_DAIR = ("WSDAIR",)
# Every schema that no other includes, by namespace.
_SCHEMAS = {
    calls.GDS: ["kept.xsd", "sharing.xsd", "distribution.xsd"],
    calls.OGSI: ["ogsi_data.xsd"],
    calls.TYPES: ["replies.xsd"],
    SERVICE_DATA: ["service_data.xsd"],
}


def ports():
    """The names of our WSDL files."""
    return sorted(it.name.removesuffix(".wsdl") for it in files("gds_wsdl").iterdir() if it.name.endswith(".wsdl"))


def fetched(url):
    (response := requests.get(url, timeout=60)).raise_for_status()
    return response.content


def _compiled(root, read):
    class Resolver(etree.Resolver):
        def resolve(self, url, _, context):
            return self.resolve_string(read(url), context, base_url=url)

    (parser := etree.XMLParser()).resolvers.add(Resolver())
    return etree.XMLSchema(etree.fromstring(root, parser))


def _tag(node, attribute):
    prefix, name = node.get(attribute).split(":")
    return f"{{{node.nsmap[prefix]}}}{name}"


@dataclass
class Operation:
    request: str
    reply: str
    faults: set


class Wsdl:
    def __init__(self, document):
        root = etree.fromstring(document)
        self.port = root.get("name")
        self.schema = _compiled(etree.tostring(root.find("{*}types/{*}schema")), fetched)
        elements = {it.get("name"): _tag(it[0], "element") for it in root.iterfind("{*}message")}

        def messages(operation, kind):
            return [elements[it.get("message").partition(":")[2]] for it in operation.iterfind(f"{{*}}{kind}")]

        def outline(section):
            operations = root.iterfind(f"{{*}}{section}/{{*}}operation")
            return {it.get("name"): {fault.get("name") for fault in it.iterfind("{*}fault")} for it in operations}

        assert outline("binding") == outline("portType")
        self.operations = {
            it.get("name"): Operation(*messages(it, "input"), *messages(it, "output"), set(messages(it, "fault")))
            for it in root.iterfind("{*}portType/{*}operation")
        }


class Contents:
    """All the schemas at once, with strict wildcards: what travels in an xsd:any must be declared too."""

    def __init__(self, site, perform_schema):
        self._folder, self._made, self.declared = f"{site}{addresses.SCHEMAS}/", {"perform": perform_schema}, set()
        # The names of the service data that has been met, by the port of its service or the kind of its job.
        self.offered = defaultdict(set)
        imports = ""
        for number, (namespace, names) in enumerate(_SCHEMAS.items()):
            names = [*names, "perform"] if namespace == calls.TYPES else names
            includes = "".join(f'<include schemaLocation="{self._folder}{it}"/>' for it in names)
            self._made[f"{number}"] = f'<schema xmlns="{XSD}" targetNamespace="{namespace}">{includes}</schema>'
            imports += f'<import namespace="{namespace}" schemaLocation="{self._folder}{number}"/>'
        self._schema = _compiled(f'<schema xmlns="{XSD}">{imports}</schema>', self._strict)

    def _strict(self, url):
        root = etree.fromstring(self._made.get(url.removeprefix(self._folder)) or fetched(url))
        for wildcard in root.iter(XSD("any")):
            if wildcard.get("processContents") == "lax" and not wildcard.get("namespace"):
                wildcard.set("processContents", "strict")
        self.declared |= {f"{{{root.get('targetNamespace')}}}{it.get('name')}" for it in root.iterfind(XSD("element"))}
        return etree.tostring(root)

    def check(self, message):
        for node in [message, *message.iterfind(".//{*}lastFault/*")]:
            self._schema.assertValid(node)


class Service:
    """One service. It remembers the requests that were answered, and those that were refused, by operation."""

    def __init__(self, handle, contents, token):
        self.handle, self._contents, self._token = handle, contents, token
        self.wsdl = Wsdl(fetched(f"{handle}?wsdl"))
        self.answered, self.refused = {}, {}

    def call(self, body, token=None):
        message = calls.envelope(body).encode()
        (request,) = etree.fromstring(message).find("{*}Body")
        operation = self.wsdl.operations[name := etree.QName(request).localname]
        self._check(request, {operation.request})
        try:
            reply = calls.post(self.handle, message, calls.bearer(token or self._token))
        except calls.Fault as fault:
            self._check(fault.detail, operation.faults)
            self.refused[name] = body
            raise
        self._check(reply, {operation.reply})
        self.answered[name] = body
        return reply

    def _check(self, message, expected):
        assert message.tag in expected
        self.wsdl.schema.assertValid(message)
        self._contents.check(message)

    def find(self, expression):
        return self.call(f"<o:findServiceData><o:queryExpression>{expression}</o:queryExpression></o:findServiceData>")[
            0
        ][0]

    def data(self, *names):
        listed = "".join(f"<o:name>{name}</o:name>" for name in names)
        return self.find(f"<o:queryByServiceDataNames>{listed}</o:queryByServiceDataNames>")

    def check_service_data(self):
        names = self.data("serviceDataName")
        tags = {f"{{{it.nsmap[it.text.partition(':')[0]]}}}{it.text.partition(':')[2]}" for it in names}
        assert tags - self._contents.declared == set()
        values = self.data(*(local := {etree.QName(it).localname for it in tags}))
        kind = values.findtext("{*}job/{*}kind") if self.wsdl.port == "Job" else self.wsdl.port
        self._contents.offered[kind] |= local
