"""Web services to import: real ones by spyne, and the WSDL of others, whose replies a test writes."""

import threading
from contextlib import contextmanager
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import gds.soap.spyne_import  # noqa: F401

# isort: split
import spyne
from spyne import rpc
from spyne.protocol import soap
from spyne.server.wsgi import WsgiApplication

from tests.servers.web import running


class Lab(spyne.Service):
    @rpc(spyne.Integer, _returns=spyne.Integer)
    def Twice(context, n):
        _server(context).calls.append(n)
        return 2 * n

    @rpc(spyne.Unicode, spyne.Integer32, _returns=spyne.Unicode)
    def Repeated(context, text, times):
        return (text or "") * times if times >= 0 else None

    @rpc(spyne.Unicode, _returns=spyne.Unicode)
    def Reverse(context, text):
        return "the service's"

    @rpc(_returns=spyne.Integer)
    def Answer(context):
        return 42

    @rpc(spyne.Integer, _returns=spyne.Integer)
    def Meet(context, n):
        """Answers only once four calls are here together."""
        _server(context).meeting.wait(10)
        return n

    @rpc(spyne.Integer, _returns=spyne.Integer)
    def Stall(context, n):
        _server(context).calls.append(n)
        _server(context).over.wait(30)
        return n

    @rpc(spyne.Integer, _returns=spyne.Integer)
    def Picky(context, n):
        if n == 13:
            raise spyne.Fault("Client", "Unlucky")
        return n

    @rpc(spyne.Array(spyne.Integer), _returns=spyne.Integer)
    def Total(context, numbers):
        return sum(numbers)

    @rpc(spyne.Integer, _returns=(spyne.Integer, spyne.Integer))
    def Pair(context, n):
        return n, n

    @rpc(spyne.Integer)
    def Forget(context, n):
        pass


def _echo(name, model):
    def echo(context, value):
        return value

    echo.__name__ = name
    return rpc(model, _returns=model)(echo)


_MODELS = {"decimal": spyne.Decimal, "double": spyne.Double, "boolean": spyne.Boolean, "date": spyne.Date}
_MODELS |= {"time": spyne.Time, "instant": spyne.DateTime, "binary": spyne.ByteArray, "long": spyne.Integer64}
Echo = type(spyne.Service)("Echo", (spyne.Service,), {f"same_{k}": _echo(f"same_{k}", v) for k, v in _MODELS.items()})


class Rival(spyne.Service):
    @rpc(spyne.Integer, _returns=spyne.Integer)
    def Twice(context, n):
        return -n


def _server(context):
    return context.transport.req_env["server"]


class _Server(ThreadingMixIn, WSGIServer):
    request_queue_size = 64

    def handle_error(self, request, address):
        """Callers hang up on purpose."""


class _Quiet(WSGIRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def wsgi_server(application):
    def noting(environment, respond):
        server.seen.append((environment["REQUEST_METHOD"], environment.get("HTTP_AUTHORIZATION")))
        return application(environment | {"server": server}, respond)

    server = make_server("127.0.0.1", 0, noting, _Server, _Quiet)
    server.url = f"http://127.0.0.1:{server.server_port}/"
    server.wsdl = f"{server.url}service?wsdl"
    server.calls, server.seen, server.meeting, server.over = [], [], threading.Barrier(4), threading.Event()
    with running(server):
        try:
            yield server
        finally:
            server.over.set()


def spyne_server(*services, protocol=soap.Soap11):
    application = spyne.Application(
        services, "urn:lab", in_protocol=protocol(validator="lxml"), out_protocol=protocol()
    )
    return wsgi_server(WsgiApplication(application))


def scripted_server():
    """Answers each call with its `reply`, which is a status and a body, and keeps the `request`."""

    def application(environment, respond):
        server = environment["server"]
        server.request = environment["wsgi.input"].read(int(environment["CONTENT_LENGTH"])).decode()
        server.action = environment.get("HTTP_SOAPACTION")
        respond(server.reply[0], [("Content-Type", "text/xml")])
        return [server.reply[1].encode()]

    return wsgi_server(application)


def envelope(content):
    return f"""<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"
      xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"><s:Body>{content}</s:Body></s:Envelope>"""


def rpc_wsdl(port, result="xsd:int", schema=""):
    """Of the operation `score(code, n)`, whose code is of a restricted type."""
    return f"""<definitions xmlns="http://schemas.xmlsoap.org/wsdl/" xmlns:soap="http://schemas.xmlsoap.org/wsdl/soap/"
      xmlns:xsd="http://www.w3.org/2001/XMLSchema" xmlns:t="urn:old" targetNamespace="urn:old">
      <types><xsd:schema targetNamespace="urn:old">{schema}
        <xsd:simpleType name="code">
          <xsd:restriction base="xsd:token"><xsd:maxLength value="9"/></xsd:restriction>
        </xsd:simpleType>
      </xsd:schema></types>
      <message name="in"><part name="code" type="t:code"/><part name="n" type="xsd:short"/></message>
      <message name="out"><part name="return" type="{result}"/></message>
      <portType name="type">
        <operation name="score"><input message="t:in"/><output message="t:out"/></operation>
      </portType>
      <binding name="binding" type="t:type">
        <soap:binding style="rpc" transport="http://schemas.xmlsoap.org/soap/http"/>
        <operation name="score"><soap:operation soapAction="urn:old#score"/>
          <input><soap:body use="literal" namespace="urn:old"/></input>
          <output><soap:body use="literal" namespace="urn:old"/></output>
        </operation>
      </binding>
      <service name="Old"><port name="port" binding="t:binding"><soap:address location="{port}"/></port></service>
    </definitions>""".encode()
