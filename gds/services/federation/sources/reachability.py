"""For `gds check`: whether a federation's sources can be reached, while its own site need not be running."""

from gds.container.access.caller import Caller
from gds.container.calls.link import Link
from gds.core.cancellation import Cancellation
from gds.core.settings import Settings
from gds.errors import BadSetting, GdsError, nearest
from gds.resources.login_checks import Opened
from gds.resources.relational import Database
from gds.services.federation.functions.library import FunctionLibrary
from gds.services.federation.functions.soap_operation import Operation
from gds.services.federation.functions.web_function import locate_http
from gds.services.federation.sources.access import Import, ImportKind, listed_in
from gds.services.federation.sources.data_service import ServiceSource
from gds.soap import addresses
from gds.transport.guard import Remotes


def report(federation: str, listed: Import, settings: Settings, opened: Opened, remotes: Remotes) -> str:
    """A line that says so, or the problem raised. Other sites are called with their remotes' tokens."""
    is_function = listed.kind is ImportKind.WEB_SERVICE
    setting = f"resources.{federation}.{'functions' if is_function else f'federates.{listed.name}'}"
    try:
        if is_function:
            found = FunctionLibrary([], remotes, settings.limits, {}).load(listed.address, Cancellation())
            usable = [locate_http(operation.url, remotes) for operation in found if isinstance(operation, Operation)]
            return f"{setting}: {listed.address} answers, with {len(usable)} usable operation(s) of {len(found)}."
        if own := _own_resource(listed.address, settings):
            if listed.kind is ImportKind.SOURCE:
                _check_own(own, settings, opened, {federation})
            return f"{setting}: {listed.address} is this site's own."
        service = ServiceSource(listed.address, Link(None, Caller(), remotes))
        if listed.kind is ImportKind.GLOBAL_SCHEMA:
            service.service_data(["membershipContentRule"], Cancellation())
            return f"{setting}: {listed.address} answers."
        return f"{setting}: {listed.address} answers, with {len(service.tables(Cancellation()))} table(s)."
    except GdsError as error:
        raise type(error)(f"{setting}: {error.message}", hint=error.hint) from None


def _own_resource(address: str, settings: Settings) -> str | None:
    server = settings.server
    host = f"[{server.host}]" if ":" in server.host else server.host
    site = server.public_url or f"{'https' if server.tls_cert else 'http'}://{host}:{server.port}"
    folder = site.rstrip("/") + addresses.factory("")
    return address.removeprefix(folder) if address.startswith(folder) else None


def _check_own(name: str, settings: Settings, opened: Opened, above: set[str]) -> None:
    if not (resource := settings.resources.get(name)):
        raise BadSetting(f"This site has no resource '{name}'.", hint=nearest(name, settings.resources))
    if name in above:
        raise BadSetting(f"The federation '{name}' is among its own sources.")
    if not resource.free_sql:
        raise BadSetting(f"'{name}' runs only its published requests (free_sql is off).")
    if not all(isinstance(database, Database) for database in opened.get(name, {}).values()):
        raise BadSetting(f"'{name}' is not a relational database.")
    for listed in listed_in(resource):
        if listed.kind is ImportKind.SOURCE and (own := _own_resource(listed.address, settings)):
            _check_own(own, settings, opened, above | {name})
