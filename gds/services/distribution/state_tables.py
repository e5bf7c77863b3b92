"""The queues' tables in the state database."""

from sqlalchemy import BigInteger, Column, ForeignKey, MetaData, Table, Text

from gds.container.state.tables import instance_key, instances

metadata = MetaData()

# The queue of a subscription or a publication. `facts` is JSON: see gds.services.distribution.queue.records.
queue_heads = Table("queue_heads", metadata, instance_key(), Column("facts", Text, nullable=False))

deliveries = Table(
    "deliveries",
    metadata,
    instance_key(),
    Column("number", BigInteger, primary_key=True),
    Column("facts", Text, nullable=False),
)

# `path` is the reader's.
queue_places = Table(
    "queue_places",
    metadata,
    instance_key(),
    Column("queue", Text, ForeignKey(instances.c.path, ondelete="CASCADE"), nullable=False, index=True),
    Column("facts", Text, nullable=False),
)
