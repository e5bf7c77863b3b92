"""The registry's keys in the configuration file."""

from pydantic import Field

from gds.core.settings import Callers, Server

REGISTER = "add entries to the registry"


class RegistryServer(Server):
    """The list of who may change the registry."""

    registrars: Callers = Field((), description="Users who may add entries to the registry, and remove their own.")

    @property
    def permissions(self) -> dict[str, Callers]:
        return super().permissions | {REGISTER: self.registrars}
