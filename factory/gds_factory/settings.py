"""The factory's keys in the configuration file."""

from pydantic import Field

from gds.core.settings import Limits, Remote, Seconds


class FactoryRemote(Remote):
    """A remote as a site to register in."""

    registry: bool = Field(False, description="Whether it is another site, with whose registry this site registers.")


class FactoryLimits(Limits):
    """The limits on registration."""

    registration_seconds: Seconds = Field(
        90, description="The lifetime of this site's registry entries, which it renews after a third of that time."
    )
