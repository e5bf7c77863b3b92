"""The tables of the state database. A change here needs a migration beside it."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

from gds.container.state.encryption import SecretBinary, SecretText

metadata = MetaData()


def _of_an_instance() -> Column[str]:
    return Column("path", Text, ForeignKey("instances.path", ondelete="CASCADE"), primary_key=True)


def _holder() -> Column[str]:
    """Deleting a lease frees all that it held."""
    return Column("holder", Text, ForeignKey("servers.lease", ondelete="SET NULL"))


# Times are seconds since 1970. Only servers that share a PostgreSQL database have leases.
servers = Table(
    "servers",
    metadata,
    Column("lease", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("url", Text, nullable=False),
    Column("public_url", Text, nullable=False),
    Column("secret", Text, nullable=False),
    Column("certificate", Text),
    Column("expires", Double, nullable=False),
    Column("is_draining", Boolean, nullable=False),
)

# See gds.container.state.keys. `recipient` and `sender` are the public keys of two state folders, in hex.
data_keys = Table(
    "data_keys",
    metadata,
    Column("recipient", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("sender", Text, nullable=False),
    Column("encrypted", LargeBinary, nullable=False),
)

# An instance below another goes with its `root`, and has no `home` or `holder`. See `gds.container.state.instances`.
instances = Table(
    "instances",
    metadata,
    Column("path", Text, primary_key=True),
    Column("after", Double, nullable=False, index=True),
    Column("before", Double, nullable=False),
    Column("content", SecretBinary, nullable=False),
    Column("owner", Text),
    # The start of `content`, by which a user's instances of one kind are counted without reading the others.
    Column("mark", LargeBinary, nullable=False),
    Column("created", Double, nullable=False),
    Column("parent", Text, nullable=False),
    Column("root", Text, nullable=False, index=True),
    Column("home", Text),
    _holder(),
    Index("ix_instances_owner", "owner", "mark"),
    Index("ix_instances_holder", "holder", "home"),
)

ended_instances = Table(
    "ended_instances",
    metadata,
    Column("path", Text, primary_key=True),
    Column("ended", Double, nullable=False, index=True),
    Column("how", Text, nullable=False),
)

session_status = Table(
    "session_status",
    metadata,
    _of_an_instance(),
    Column("status", Text, nullable=False),
    Column("last_fault", SecretBinary),
    Column("in_transaction", Boolean, nullable=False),
)

stored_requests = Table(
    "stored_requests",
    metadata,
    _of_an_instance(),
    Column("name", Text, primary_key=True),
    Column("definition", SecretBinary, nullable=False),
)

# Only the names of what a federation's session has imported or been sent, so that it can say what a restart lost.
additions = Table(
    "additions",
    metadata,
    _of_an_instance(),
    Column("name", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
)

# A result is whole once it has `starts`: a JSON list of the row at which each batch of its file starts.
kept_results = Table("kept_results", metadata, _of_an_instance(), Column("starts", Text), Column("fault", SecretBinary))

users = Table(
    "users",
    metadata,
    Column("name", Text, primary_key=True),
    Column("token_digest", Text, unique=True),
    Column("created", Double, nullable=False),
    Column("expires", Double),
    Column("revoked", Double),
    Column("revocations", Integer, nullable=False),
)

# A browser that has shown a user's token to the console. `digest` is that of its cookie.
sign_ins = Table(
    "sign_ins",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("token_digest", Text, nullable=False),
    Column("expires", Double, nullable=False),
)

# A form that a user has sent to the console. `redirect` is the answer's headers as JSON, once there is one.
form_submissions = Table(
    "form_submissions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("received", Double, nullable=False),
    Column("redirect", Text),
    Index("ix_form_submissions_name", "name", "received"),
)

# An audit record. `writer` is a server's name in `audit_writers`, where it shows that it lives.
audit_records = Table(
    "audit_records",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("writer", Text, nullable=False),
    Column("shelf", Text, nullable=False),
    Column("size", Integer, nullable=False),
    Column("started", Double, nullable=False, index=True),
    Column("ended", Double),
    Column("outcome", Text, nullable=False, index=True),
    *(Column(name, Text) for name in ("user", "address", "resource", "service", "operation")),
    *(Column(name, Text) for name in ("fault", "message", "writes", "document_sha256", "parts")),
    *(Column(name, BigInteger) for name in ("rows", "rows_changed", "bytes_out", "bytes_in", "calls")),
    Column("transaction", Text, index=True),
    Column("document_bytes", BigInteger),
    Column("document", LargeBinary),
    Index("ix_audit_records_shelf", "shelf", "user", "id", "size"),
    sqlite_autoincrement=True,
)

audit_writers = Table(
    "audit_writers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("seen", Double, nullable=False),
)

# What a user has read in the period that began at `since`. Callers without a token have the empty name.
quota_usage = Table(
    "quota_usage",
    metadata,
    Column("name", Text, primary_key=True),
    Column("since", Double, nullable=False),
    Column("row_count", BigInteger, nullable=False),
    Column("byte_count", BigInteger, nullable=False),
)

# One with a `keeper` is to be resumed, and is not swept while the instance at that path lives.
staged_files = Table(
    "staged_files", metadata, Column("url", Text, primary_key=True), _holder(), Column("keeper", Text, index=True)
)

# The files of a job's latest run. `entry` is gds.services.transfer.file_status.FileEntry as JSON.
copies = Table(
    "copies",
    metadata,
    _of_an_instance(),
    Column("target", SecretText, primary_key=True),
    Column("run", BigInteger, nullable=False),
    Column("entry", SecretText, nullable=False),
)

# `rules` is XML, `standing` is the job's state as JSON, and `memo` is what the kind of job makes of it.
jobs = Table(
    "jobs",
    metadata,
    _of_an_instance(),
    Column("rules", SecretBinary, nullable=False),
    Column("standing", SecretText, nullable=False),
    Column("memo", SecretText, nullable=False),
)

# The queue of a subscription or a publication. `facts` is JSON: see gds.services.distribution.queue.entries.
queue_heads = Table("queue_heads", metadata, _of_an_instance(), Column("facts", Text, nullable=False))

deliveries = Table(
    "deliveries",
    metadata,
    _of_an_instance(),
    Column("number", BigInteger, primary_key=True),
    Column("facts", Text, nullable=False),
)

# `path` is the reader's.
queue_places = Table(
    "queue_places",
    metadata,
    _of_an_instance(),
    Column("queue", Text, ForeignKey("instances.path", ondelete="CASCADE"), nullable=False, index=True),
    Column("facts", Text, nullable=False),
)
