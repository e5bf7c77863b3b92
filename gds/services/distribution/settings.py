"""The distribution service's keys in the configuration file."""

from pydantic import Field

from gds.core.settings import Count, Limits


class DistributionLimits(Limits):
    """The limits on subscriptions and publications."""

    backlog_deliveries: Count = Field(1000, description="Deliveries in one subscription's queue.")
    backlog_megabytes: Count = Field(2048, description="Disk space for one subscription's queue.")
    distribution_megabytes: Count = Field(20480, description="Disk space for one server's queues and baselines.")
    publish_requests: Count = Field(
        16, title="calls of publishData", description="Calls of `publishData` whose data is being read at once."
    )
