"""The site's services as one visitor may call them. Every call is admitted, and recorded, as one over SOAP is."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast

from gds import markup
from gds.container.access.caller import Caller
from gds.container.calls import peers
from gds.container.calls.outgoing import call_here
from gds.container.ogsi.container import Container
from gds.container.ogsi.service import GridService, StreamedReply
from gds.container.ogsi.takeover import HeldByPeer
from gds.errors import GdsError
from gds.markup import OGSI, SOAP, Element, element
from gds.server.routes import CallFacts
from gds.soap import lifetime
from gds.soap.queries import by_names, finding


@dataclass(frozen=True)
class Services:
    container: Container
    caller: Caller
    watched: CallFacts

    def admitted(self, path: str, operation: str) -> GridService:
        return self.container.admitted(path, self.caller, operation)

    def call(self, path: str, request: Element) -> Element:
        with self._noting_refusal(request):
            try:
                return call_here(self.admitted(path, markup.local_name(request)), request, self.caller)
            except HeldByPeer as elsewhere:
                return peers.call(elsewhere.sibling, path, request, self.caller)

    def stream(self, path: str, request: Element) -> StreamedReply:
        """For an operation whose reply may be long. The edge has brought the visit to the service's server."""
        with self._noting_refusal(request):
            service = self.admitted(path, name := markup.local_name(request))
            reply = getattr(service, service.operations()[name])(request, self.caller)
        if isinstance(reply, bytes):
            return StreamedReply(iter([reply]), "text/xml", lambda: None, lambda: False)
        return cast(StreamedReply, reply)

    def ask(self, path: str, query: Element) -> list[Element]:
        return self.call(path, finding(query)).findall("{*}result/*/*")

    def data(self, path: str, *names: str) -> dict[str, Element]:
        """The service data of those names that has a value, and only one."""
        return {markup.local_name(it): it for it in self.ask(path, by_names(*names))}

    def has(self, path: str, name: str) -> bool:
        """Whether it has service data of that name."""
        return any((it.text or "").endswith(f":{name}") for it in self.ask(path, by_names("serviceDataName")))

    def is_running(self, path: str) -> bool:
        return self.data(path, "requestStatus")["requestStatus"].text == "PROCESSING"

    def create(self, factory: str, *parameters: Element) -> str:
        """The path of the new service."""
        given = [element(OGSI("creationParameters"), it) for it in parameters]
        reply = self.call(factory, element(OGSI("createService"), *given))
        return self.container.path_of(reply.findtext("{*}locator/{*}handle") or "") or ""

    def renew(self, path: str, seconds: float) -> None:
        """Have it live at least that long from now, as far as the site allows."""
        now, window = self.container.clock(), self.data(path, "terminationTime")["terminationTime"]
        end = lifetime.spell(max(now + seconds, lifetime.time_in(window, "after") or now))
        self.call(path, element(OGSI("requestTerminationAfter"), element(OGSI("terminationTime"), end)))

    def destroy(self, path: str) -> None:
        self.call(path, element(OGSI("destroy")))

    @contextmanager
    def _noting_refusal(self, request: Element) -> Iterator[None]:
        try:
            yield
        except GdsError as error:
            self.watched.envelope = element(SOAP("Envelope"), element(SOAP("Body"), request))
            self.watched.refusal = error
            raise
