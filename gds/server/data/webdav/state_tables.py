"""WebDAV's tables in the state database, so that every server of a site knows them. A `path` is percent-encoded."""

from sqlalchemy import Column, Double, LargeBinary, MetaData, Table, Text

metadata = MetaData()

# `user` took the lock. `owner` is the XML by which their program describes them to others.
locks = Table(
    "webdav_locks",
    metadata,
    Column("token", Text, primary_key=True),
    Column("resource", Text, nullable=False, index=True),
    Column("path", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("scope", Text, nullable=False),
    Column("depth", Text, nullable=False),
    Column("owner", LargeBinary, nullable=False),
    Column("expires", Double, nullable=False),
)

# What clients have set with PROPPATCH. A path may be too long for an index.
properties = Table(
    "webdav_properties",
    metadata,
    Column("resource", Text, nullable=False, index=True),
    Column("path", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("xml", LargeBinary, nullable=False),
)
