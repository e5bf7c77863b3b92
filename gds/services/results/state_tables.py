"""The kept results' table in the state database."""

from sqlalchemy import Column, MetaData, Table, Text

from gds.container.state.encryption import SecretBinary, SecretText
from gds.container.state.tables import instance_key

metadata = MetaData()

# A result is whole once it has `starts`: a JSON list of the row at which each batch of its file starts.
kept_results = Table(
    "kept_results",
    metadata,
    instance_key(),
    Column("starts", Text),
    Column("fault", SecretBinary),
    Column("sql", SecretText),
)
