"""What a job's form offers: the resources, remotes and tables that the visitor may use."""

from dataclasses import dataclass
from typing import Self

from gds import markup
from gds.core.cancellation import Cancellation
from gds.errors import BadMessage, TargetInvalid, TransferFailed
from gds.resources.tree.tables.catalog import FILE_FOLDER
from gds.services.replication.database import name_of
from gds.soap import addresses, catalog
from gds.soap.proxies import ServiceProxy
from gds_registry.console.request import ConsoleRequest

_SECONDS_TO_DESCRIBE = 30


@dataclass(frozen=True)
class OfferedResource:
    """A resource of this site that runs the visitor's SQL."""

    name: str
    product: str
    description: str
    is_writable: bool

    @property
    def is_folder(self) -> bool:
        return self.product == FILE_FOLDER


@dataclass(frozen=True)
class Choices:
    """The visitor's privileges, as `gds jobs --privileges` lists them."""

    resources: list[OfferedResource]
    # Each one's address, and whether it may be written to.
    remotes: dict[str, bool]

    @classmethod
    def of(cls, request: ConsoleRequest) -> Self:
        resources, remotes = [], {}
        for privilege in request.service(addresses.JOBS).service_data("privilege"):
            address, may_write = privilege.text or "", markup.is_true(privilege, "write")
            name = address.removeprefix(request.handle(addresses.factory("")))
            if not (settings := request.site.settings.resources.get(name)):
                remotes[address] = may_write
            elif settings.free_sql and (factory := request.service(addresses.factory(name))).has_service_data(
                "databaseSchema"
            ):
                product = factory.service_data("dataResourceManagementSystem")[0].text or ""
                is_writable = may_write and bool(settings.urls_of(request.caller.name)[1])
                resources.append(OfferedResource(name, product, settings.description or "", is_writable))
        return cls(sorted(resources, key=lambda resource: resource.name.casefold()), remotes)

    @property
    def targets(self) -> list[str]:
        return [resource.name for resource in self.resources if resource.is_writable and not resource.is_folder]

    @property
    def recipients(self) -> list[str]:
        return [address for address, is_writable in self.remotes.items() if is_writable]

    def reaches_other_sites(self, *, to_write: bool) -> bool:
        return any(address.startswith("http") for address in (self.recipients if to_write else self.remotes))


def factory_address(request: ConsoleRequest, given: str) -> str:
    """As in the commands, it is a resource of this site by name, or any factory by its address."""
    # The client's HTTP libraries are slow to load, and no other page needs them.
    from gds.client.link import service_address

    return service_address(given) if "/" in given else request.handle(addresses.factory(given))


def tables_of(request: ConsoleRequest, factory: str) -> dict[str, catalog.Table]:
    """By the names that a job's rules give them. Another site is asked as the job would ask it."""
    link = request.site.jobs.for_caller(request.caller).link() if request.calls.is_remote(factory) else request.calls
    too_slow = TransferFailed(f"It did not list its tables in {_SECONDS_TO_DESCRIBE} s.")
    try:
        with Cancellation().or_after(_SECONDS_TO_DESCRIBE, too_slow) as in_time:
            (schema,) = ServiceProxy(link, factory, in_time).service_data("databaseSchema")
    except (TargetInvalid, ValueError):
        raise BadMessage(f"{request.shortened(factory)} has no tables.") from None
    return {name_of(table): table for table in catalog.from_xml(schema)}
