"""The routes of the SOAP services: calls, WSDL and schemas, and streams in and out."""

from functools import partial
from importlib.resources import files

from lxml import etree

from gds import markup
from gds.container.access.caller import Caller
from gds.container.site import Site
from gds.errors import BadMessage, GdsError, NoSuchService, NoSuchStream, NotAuthenticated, NotPermitted
from gds.markup import WSDL_SOAP, XSD
from gds.server.dispatch import Dispatcher
from gds.server.routes import Request, Response, Route
from gds.soap import addresses, envelope, raw_results


class ServiceRoute(Route):
    """A route that answers an error with a SOAP fault."""

    def failure(self, request: Request, error: GdsError) -> Response:
        service = self.container.deployed.get(request.path.rstrip("/"))
        detail = service.fault_for(error) if service else None
        fault = envelope.fault(error, request.url, self.container.clock(), detail)
        return Response(fault, _status(error, request.method), envelope.CONTENT_TYPE)

    def _conceals_absence(self, path: str) -> bool:
        return bool(self.container.absent_resource_at(path)) and self.container.access.hides_resources_from(Caller())


class SoapRoute(ServiceRoute):
    """The route of a SOAP call. It takes any POST that no other route does."""

    path = ""
    methods = ("POST",)
    # The credentials may be in the envelope.
    identifies_caller = False

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._dispatcher = Dispatcher()

    def answer(self, request: Request) -> Response:
        container, path, message = self.container, request.path.rstrip("/"), request.body
        if self._conceals_absence(path):
            # The message is judged step by step as a real resource's service would judge it.
            envelope.body_of(root := markup.parse(message, request.charset, container.limits.xml_depth))
            container.check_may_learn_of_absence(path, request.identify(root))
        action = request.headers.get("SOAPAction", "").strip('"')
        reply = self._dispatcher.call(container.find(path), message, request.charset, action, request.identify)
        if isinstance(reply, bytes) or reply.media_type != raw_results.MEDIA_TYPE:
            return Response(reply, media_type=envelope.CONTENT_TYPE)
        return Response(reply, failure=partial(self._raw_failure, request))

    def _raw_failure(self, request: Request, error: GdsError) -> Response:
        """A raw result stands in for a download, so a denial is recorded as one of those is."""
        if isinstance(error, NotPermitted):
            request.call.refusal = error
        return self.failure(request, error)


class WsdlRoute(ServiceRoute):
    """The route of a service's WSDL. It takes any GET that no other route does."""

    path = ""
    # WSDL is the same for every service of a kind, and stub generators send no credentials.
    identifies_caller = False

    def answer(self, request: Request) -> Response:
        path, site = request.path.rstrip("/"), self.container.public_url
        port = self._port_at(path)
        if request.http.scope["query_string"].lower() == b"wsdl":
            return Response(_addressed(f"{port}.wsdl", site + path, site), media_type=envelope.CONTENT_TYPE)
        return Response(f"This is a SOAP service, described at {site}{path}?wsdl\n".encode())

    def _port_at(self, path: str) -> str:
        if self._conceals_absence(path):
            # Every resource has the same services, so any one of them serves as the pattern.
            path = f"{path.rpartition('/')[0]}/{self.container.access.resource_names[0]}"
        return self.container.find(path).port


class SchemaRoute(ServiceRoute):
    """The route of a schema, or of a kind of service's WSDL: stubs for sessions are compiled before there is one."""

    path = f"{addresses.SCHEMAS}/"
    identifies_caller = False

    def answer(self, request: Request) -> Response:
        name, site, folder = request.path.removeprefix(self.path), self.container.public_url, files("gds_wsdl")
        if name not in (file.name for file in folder.iterdir() if file.is_file()):
            raise NoSuchService(f"There is no schema or WSDL '{name}'.")
        document = _addressed(name, f"{site}/", site) if name.endswith(".wsdl") else (folder / name).read_bytes()
        return Response(document, media_type=envelope.CONTENT_TYPE)


class DownloadRoute(ServiceRoute):
    """The route that reads a service's output stream."""

    # After the pages, whose paths may look like a stream's. Before `WsdlRoute`, by the name of its entry point.
    path = ""

    def matches(self, request: Request) -> bool:
        return request.method == "GET" and addresses.split_stream(request.path)[1] is not None

    def answer(self, request: Request) -> Response:
        path, stream = addresses.split_stream(request.path)
        service = self.container.admitted(path, request.caller, "getFully")
        is_lossless = request.http.scope["query_string"].lower() == b"lossless=true"
        return Response(service.stream(stream or "", is_lossless, request.caller))


class UploadRoute(ServiceRoute):
    """The route that writes a session's input stream."""

    path = "/"
    streams_body = True

    def matches(self, request: Request) -> bool:
        return request.method == "PUT" and addresses.STREAMS in request.path

    def answer(self, request: Request) -> Response:
        # The consumer may fail while the sender is silent.
        chunks = request.chunks(on_silence=lambda: upload.check())
        if "Content-Range" in request.headers:
            raise BadMessage("A stream takes its bytes whole, with no Content-Range.", hint="putBlock sends parts.")
        path, stream = addresses.split_stream(request.path)
        if stream is None:
            raise NoSuchStream("Only a session has streams.")
        upload = self.container.admitted(path, request.caller, "putFully").upload(stream, request.caller)
        try:
            for chunk in chunks:
                upload.write(chunk)
        except BaseException:
            upload.abandon()
            raise
        return Response(envelope.around(markup.serialise(upload.finish())), media_type=envelope.CONTENT_TYPE)


def _status(error: GdsError, method: str) -> int:
    if isinstance(error, NotAuthenticated):
        return 401
    if method == "POST":
        return 500
    return 404 if isinstance(error, NoSuchService | NoSuchStream) else 403 if isinstance(error, NotPermitted) else 500


def _addressed(name: str, handle: str, site: str) -> bytes:
    """Our WSDL as it is written, but for its addresses."""
    root = etree.fromstring((files("gds_wsdl") / name).read_bytes())
    for address in root.iter(WSDL_SOAP("address")):
        address.set("location", handle)
    for schema in root.iter(XSD("import")):
        schema.set("schemaLocation", f"{site}{addresses.SCHEMAS}/{schema.get('schemaLocation')}")
    return etree.tostring(root.getroottree(), encoding="UTF-8", xml_declaration=True)
