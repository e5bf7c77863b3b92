"""The factory of a resource that federates others."""

from copy import copy

from gds.container.access.caller import Caller
from gds.container.ogsi.instance import Instance
from gds.container.ogsi.service import argument
from gds.container.ogsi.service_data import ServiceData
from gds.container.site import Site
from gds.markup import GDS, Element
from gds.perform.engine import Engine
from gds.services.federation.perform_engine import FederatingEngine
from gds.services.federation.service import QueryService
from gds.services.federation.sources.data_service import VIA
from gds.services.federation.sources.recent import RecentSources
from gds.services.results import creation
from gds.services.results.activity import KEPT
from gds.services.results.store import ResultStore
from gds.services.session.sessionless import SessionlessRequests
from gds_factory.factory import Factory


class FederatingFactory(Factory):
    """A factory whose sessions are federated query services."""

    interfaces = (*Factory.interfaces, GDS("GridDistributedQueryServiceFactory"))
    engine: FederatingEngine

    def __init__(self, site: Site, engine: Engine, store: ResultStore) -> None:
        super().__init__(site, engine, store)
        self._recent = RecentSources(site.container)
        self.sessionless = SessionlessRequests(lambda: self.engine.without_session(self._recent))

    def stop(self) -> None:
        super().stop()
        self._recent.close()

    def instance(self, path: str, content: bytes) -> Instance:
        return super().instance(path, content) if content == KEPT else QueryService(self, path, lambda: self.engine)

    def service_data(self, caller: Caller) -> ServiceData:
        return super().service_data(caller) | creation.factory_data(self.engine, caller, QueryService)

    def find_service_data(self, request: Element, caller: Caller) -> Element:
        """Every query starts by reading its sources' schemas, so this is where a circle of federations shows."""
        via = [mark for query in argument(request, "queryExpression") for mark in query.get(VIA, "").split()]
        asked = copy(self)
        asked.engine = self.engine.asked_via(self.handle, via)
        return Factory.find_service_data(asked, request, caller)
