"""The federation's table in the state database."""

from sqlalchemy import Column, MetaData, Table, Text

from gds.container.state.tables import instance_key

metadata = MetaData()

# Only the names of what a federation's session has imported or been sent, so that it can say what a restart lost.
additions = Table(
    "additions",
    metadata,
    instance_key(),
    Column("name", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
)
