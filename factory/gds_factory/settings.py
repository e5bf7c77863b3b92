"""The factory's keys in the configuration file."""

from pydantic import Field

from gds.core.settings import Limits, Remote, Seconds


class FactoryRemote(Remote):
    """A remote as a site to register in."""

    registry: bool = Field(False, description="Whether it is a site in whose registry our factories register.")


class FactoryLimits(Limits):
    """The limits on registration."""

    registration_seconds: Seconds = Field(
        90, description="The lifetime of our factories' registry entries, renewed at every third of it."
    )
