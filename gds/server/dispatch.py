"""Takes a SOAP message to a service's operation, through spyne's operation table.

spyne's typed models cannot speak OGSI (they drop the prefixes of QName values, and qualified attributes), so
operations get and give XML.
"""

import threading
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any

from gds import markup
from gds.container.access.caller import Caller
from gds.container.calls.link import invoke
from gds.container.ogsi.service import GridService, StreamedReply
from gds.errors import BadMessage, GdsError, nearest, to_public_error
from gds.markup import GDS, Element
from gds.soap import addresses, envelope, raw_results
from gds.soap import spyne_import as spyne

Identify = Callable[[Element], Caller]

_WRONG_SERVICE_HINTS = {
    "perform": "Call createService on a factory, and send perform to the session that it returns.",
    "createService": "This is not a factory. The site's registry lists those, as does `gds find SITE`.",
}


class Dispatcher:
    """The spyne servers of a site, one for each kind of service."""

    def __init__(self) -> None:
        self._servers: dict[type[GridService], Any] = {}
        self._building = threading.Lock()

    def call(
        self, service: GridService, message: bytes, charset: str | None, action: str, identify: Identify
    ) -> bytes | StreamedReply:
        """The reply, in its envelope. `identify` is given the request's envelope."""
        server = self._server(type(service))
        context = _Context(server, spyne.MethodContext.SERVER)
        context.in_string, context.udc = message, (service, action, identify)
        (context,) = server.generate_contexts(context, charset)
        try:
            if not context.in_error:
                server.get_in_object(context)
                server.get_out_object(context)
            if fault := context.out_error:
                raise fault.error
            reply: bytes | StreamedReply = context.out_string
            return reply
        finally:
            # An error holds the context, and so does its `event`. It would keep large blocks until the next collection.
            context.in_string = context.in_document = context.in_body_doc = context.out_string = None
            context.udc = context.event = None
            context.close()

    def _server(self, kind: type[GridService]) -> Any:
        if server := self._servers.get(kind):
            return server
        with self._building:
            if kind not in self._servers:
                table = {
                    name: spyne.rpc(_operation_name=name)(_handler(method))
                    for name, method in kind.operations().items()
                }
                application = spyne.Application(
                    [type(spyne.Service)(kind.port, (spyne.Service,), table)],
                    tns=GDS,
                    name=kind.port,
                    in_protocol=_RawSoap11(),
                    out_protocol=_RawSoap11(),
                )
                self._servers[kind] = _Server(application)
            return self._servers[kind]


class _Context(spyne.MethodContext):  # type: ignore[misc]
    """spyne's context, without what it spends on guarding its attributes and on events that nobody listens to."""

    __setattr__ = object.__setattr__
    TransportContext = None

    def copy(self) -> "_Context":
        """spyne makes one for each function of the operation's name, and there is only one."""
        return self

    def fire_event(self, *_: object) -> None:
        pass


class _Server(spyne.ServerBase):  # type: ignore[misc]
    transport = "http://schemas.xmlsoap.org/soap/http"


class _Fault(spyne.Fault):  # type: ignore[misc]
    def __init__(self, error: GdsError) -> None:
        super().__init__("Client" if error.soap_code == "Client" else "Server", error.message)
        self.error = error


class _AsFaults:
    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, Exception):
            raise _Fault(to_public_error(error)) from None


class _RawSoap11(spyne.Soap11):  # type: ignore[misc]
    def create_in_document(self, context: Any, charset: str | None = None) -> None:
        with _AsFaults():
            context.in_document = markup.parse(context.in_string, charset, context.udc[0].host.limits.xml_depth)

    def decompose_incoming_envelope(self, context: Any, message: object = None) -> None:
        with _AsFaults():
            context.in_body_doc = envelope.body_of(context.in_document)
            service, action, _ = context.udc
            context.method_request_string = service.operation_for(context.in_body_doc, action)

    def get_call_handles(self, context: Any) -> Any:
        name = context.method_request_string
        if found := self.app.interface.service_method_map.get(GDS(name)):
            return found
        service, _, identify = context.udc
        if addresses.resource_at(service.path) and service.host.access.hides_resources_from(Caller()):
            # The list of operations would show that the resource exists.
            with _AsFaults():
                service.admit(identify(context.in_document), name)
        hint = _WRONG_SERVICE_HINTS.get(name) or nearest(name, service.operations())
        raise _Fault(BadMessage(f"This service has no operation '{name}'.", hint=hint))

    def get_context(self, *_: object) -> None:
        """We keep nothing for the protocol."""

    def deserialize(self, context: Any, message: object) -> None:
        context.in_object = []


def _handler(method: str) -> Callable[[Any], None]:
    def handle(context: Any) -> None:
        with _AsFaults():
            service, _, identify = context.udc
            reply = invoke(service, method, context.in_body_doc, identify(context.in_document))
        if not isinstance(reply, StreamedReply):
            reply = envelope.around(reply if isinstance(reply, bytes) else markup.serialise(reply))
        elif reply.media_type != raw_results.MEDIA_TYPE:
            reply = replace(reply, chunks=chain([envelope.START], reply.chunks, [envelope.END]))
        context.out_string = reply

    # spyne tells functions apart by name.
    handle.__name__ = method
    return handle
