"""The transfers' table in the state database."""

from sqlalchemy import BigInteger, Column, MetaData, Table

from gds.container.state.encryption import SecretText
from gds.container.state.tables import instance_key

metadata = MetaData()

# The files of a job's latest run. `entry` is gds.services.transfer.file_status.FileEntry as JSON.
copies = Table(
    "copies",
    metadata,
    instance_key(),
    Column("target", SecretText, primary_key=True),
    Column("run", BigInteger, nullable=False),
    Column("entry", SecretText, nullable=False),
)
