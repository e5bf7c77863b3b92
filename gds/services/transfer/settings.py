"""The transfer service's keys in the configuration file."""

from pydantic import Field

from gds.core.settings import Count, Limits


class TransferLimits(Limits):
    """The limits on file transfers."""

    transfer_streams: Count = Field(16, description="Parallel streams of one transfer between GridFTP servers.")
    transfer_files: Count = Field(4, description="Files that one transfer copies at once.")
    marker_megabytes: Count = Field(1024, description="The most data sent between two restart markers.")
