"""The kept results' keys in the configuration file."""

from pydantic import Field

from gds.core.settings import Count, Limits, Seconds


class ResultLimits(Limits):
    """The limits on kept results."""

    kept_seconds: Seconds = Field(86400, description="A kept result's default lifetime.")
    kept_results: Count = Field(1000, description="Kept results of one resource.")
    kept_megabytes: Count = Field(20480, description="Disk space for all kept results together.")
    kept_queries: Count = Field(
        16, title="queries of kept results", description="Queries of kept results running at once on the site."
    )
    kept_downloads: Count = Field(
        64, title="downloads of kept results", description="Downloads and pages of kept results being sent at once."
    )
    kept_query_megabytes: Count = Field(2048, ge=512, description="Memory for one query of a kept result.")
    user_kept_results: Count = Field(250, description="One user's kept results on the site.")
