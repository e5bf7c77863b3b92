"""The factory of a resource that federates others."""

from copy import copy

from gds.access.caller import Caller
from gds.federation.assembly import FederatingEngine
from gds.federation.service import QueryService
from gds.federation.sources.service import VIA
from gds.kept import creation
from gds.kept.activity import KEPT
from gds.markup import GDS, Element
from gds.ogsi.instance import Instance
from gds.ogsi.service import argument
from gds.ogsi.service_data import ServiceData
from gds_factory.factory import Factory


class FederatingFactory(Factory):
    interfaces = (*Factory.interfaces, GDS("GridDistributedQueryServiceFactory"))
    _engine: FederatingEngine

    def instance(self, path: str, content: bytes) -> Instance:
        return super().instance(path, content) if content == KEPT else QueryService(self, path, self._engine)

    def service_data(self, caller: Caller) -> ServiceData:
        return super().service_data(caller) | creation.factory_data(self._engine, caller, QueryService)

    def find_service_data(self, request: Element, caller: Caller) -> Element:
        """Every query starts by reading its sources' schemas, so this is where a circle of federations shows."""
        via = [mark for query in argument(request, "queryExpression") for mark in query.get(VIA, "").split()]
        asked = copy(self)
        asked._engine = self._engine.asked_via(self.handle, via)
        return Factory.find_service_data(asked, request, caller)
