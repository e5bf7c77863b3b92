"""The shared links' table in the state database."""

from sqlalchemy import Column, Double, Integer, MetaData, Table, Text

from gds.container.state.encryption import SecretBinary

metadata = MetaData()

# `digest` is that of the link's secret. `token_digest`, `subject` and `revocations` say what identified its maker.
# `content` is the XML that names what it reads. Revoking a link deletes its row.
shared_links = Table(
    "shared_links",
    metadata,
    Column("id", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("digest", "resource", "kind", "reads", "name")),
    *(Column(name, Text) for name in ("maker", "token_digest", "subject")),
    Column("revocations", Integer, nullable=False),
    *(Column(name, Double, nullable=False) for name in ("created", "expires")),
    Column("content", SecretBinary, nullable=False),
)
