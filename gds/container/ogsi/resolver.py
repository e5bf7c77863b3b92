"""The HandleResolver port type, for this site's own handles."""

from urllib.parse import urlsplit

from gds import markup
from gds.container.access.caller import Caller
from gds.container.ogsi.container import Container
from gds.container.ogsi.service import GridService, argument, operation, relayed, response
from gds.container.ogsi.service_data import ServiceData
from gds.errors import InvalidHandle, NoAdditionalReferences
from gds.markup import OGSI, Element, element
from gds.soap import addresses
from gds.soap.locator import Locator, reference_addresses


class HandleResolver(GridService):
    """The service that turns a handle of this site into a reference."""

    port = "HandleResolver"
    interfaces = (*GridService.interfaces, OGSI("HandleResolver"))

    def __init__(self, container: Container) -> None:
        super().__init__(container, addresses.RESOLVER)
        self._container = container

    def service_data(self, caller: Caller) -> ServiceData:
        scheme = urlsplit(self.handle).scheme
        return super().service_data(caller) | {OGSI("handleResolverScheme"): lambda tag: [element(tag, scheme)]}

    @operation("findByHandle")
    @relayed
    def find_by_handle(self, request: Element, caller: Caller) -> Element:
        handles = Locator.from_xml(argument(request, "handleSet")).handles
        path = next(filter(None, map(self._container.path_of, handles)), None)
        if not path:
            raise InvalidHandle(f"This resolver knows only handles that start with {self.host.public_url}/.")
        service = self._container.admitted(path, caller, "findServiceData")
        excluded = markup.child(request, "gsrExclusionSet")
        if excluded is not None and service.handle in reference_addresses(excluded):
            raise NoAdditionalReferences("The service has only the reference that you excluded.")
        return response(request, service.locator.to_xml(OGSI("locator")))
