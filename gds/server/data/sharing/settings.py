"""The shared links' keys in the configuration file."""

from pydantic import Field

from gds.core.settings import Callers, Count, Limits, Seconds, Server

SHARE = "make links to what is not public"


class SharingServer(Server):
    """Who may make links, and for how long. Unlike limits, these follow a change at once."""

    links: bool = Field(True, description="Whether shared links can be made and used.")
    sharers: Callers = Field((), description="Users who may make links to whatever they may read, as owners may.")
    link_seconds: Seconds = Field(2592000, description="A shared link's default lifetime.")
    longest_link_seconds: Seconds = Field(
        31622400, description="The longest lifetime of a shared link. It also holds for those that exist."
    )

    @property
    def permissions(self) -> dict[str, Callers]:
        return super().permissions | {SHARE: self.sharers}


class SharingLimits(Limits):
    """The limits on the number of links."""

    links: Count = Field(10000, description="Shared links on the site.")
    user_links: Count = Field(1000, description="One user's shared links.")
