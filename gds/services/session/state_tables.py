"""The sessions' tables in the state database."""

from sqlalchemy import Boolean, Column, MetaData, Table, Text

from gds.container.state.encryption import SecretBinary
from gds.container.state.tables import instance_key

metadata = MetaData()

session_status = Table(
    "session_status",
    metadata,
    instance_key(),
    Column("status", Text, nullable=False),
    Column("last_fault", SecretBinary),
    Column("in_transaction", Boolean, nullable=False),
)

stored_requests = Table(
    "stored_requests",
    metadata,
    instance_key(),
    Column("name", Text, primary_key=True),
    Column("definition", SecretBinary, nullable=False),
    # A session does without a stored request until that is executed.
    info={"read_on_demand": True},
)
