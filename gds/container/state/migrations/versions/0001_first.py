"""The first layout of the state database."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "servers",
        sa.Column("lease", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("public_url", sa.Text, nullable=False),
        sa.Column("secret", sa.Text, nullable=False),
        sa.Column("certificate", sa.Text),
        sa.Column("expires", sa.Double, nullable=False),
        sa.Column("is_draining", sa.Boolean, nullable=False),
    )
    op.create_table(
        "instances",
        sa.Column("path", sa.Text, primary_key=True),
        sa.Column("after", sa.Double, nullable=False, index=True),
        sa.Column("before", sa.Double, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
        sa.Column("owner", sa.Text),
        sa.Column("mark", sa.LargeBinary, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("parent", sa.Text, nullable=False),
        sa.Column("root", sa.Text, nullable=False, index=True),
        sa.Column("home", sa.Text),
        sa.Column("holder", sa.Text, sa.ForeignKey("servers.lease", ondelete="SET NULL")),
        sa.Index("ix_instances_owner", "owner", "mark"),
        sa.Index("ix_instances_holder", "holder", "home"),
    )
    op.create_table(
        "ended_instances",
        sa.Column("path", sa.Text, primary_key=True),
        sa.Column("ended", sa.Double, nullable=False, index=True),
        sa.Column("how", sa.Text, nullable=False),
    )
    op.create_table(
        "session_status",
        sa.Column("path", sa.Text, sa.ForeignKey("instances.path", ondelete="CASCADE"), primary_key=True),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("last_fault", sa.LargeBinary),
        sa.Column("in_transaction", sa.Boolean, nullable=False),
    )
    op.create_table(
        "stored_requests",
        sa.Column("path", sa.Text, sa.ForeignKey("instances.path", ondelete="CASCADE"), primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("definition", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "additions",
        sa.Column("path", sa.Text, sa.ForeignKey("instances.path", ondelete="CASCADE"), primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
    )
    op.create_table(
        "kept_results",
        sa.Column("path", sa.Text, sa.ForeignKey("instances.path", ondelete="CASCADE"), primary_key=True),
        sa.Column("starts", sa.Text),
        sa.Column("fault", sa.LargeBinary),
    )
    op.create_table(
        "quota_usage",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("since", sa.Double, nullable=False),
        sa.Column("row_count", sa.BigInteger, nullable=False),
        sa.Column("byte_count", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "users",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("token_digest", sa.Text, unique=True),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("expires", sa.Double),
        sa.Column("revoked", sa.Double),
        sa.Column("revocations", sa.Integer, nullable=False),
    )
    op.create_table(
        "sign_ins",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("token_digest", sa.Text, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
    )
    op.create_table(
        "audit_records",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("writer", sa.Text, nullable=False),
        sa.Column("shelf", sa.Text, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("started", sa.Double, nullable=False, index=True),
        sa.Column("ended", sa.Double),
        sa.Column("outcome", sa.Text, nullable=False, index=True),
        *(sa.Column(name, sa.Text) for name in ("user", "address", "resource", "service", "operation")),
        *(sa.Column(name, sa.Text) for name in ("fault", "message", "writes", "document_sha256", "parts")),
        *(sa.Column(name, sa.BigInteger) for name in ("rows", "rows_changed", "bytes_out", "bytes_in", "calls")),
        sa.Column("transaction", sa.Text, index=True),
        sa.Column("document_bytes", sa.BigInteger),
        sa.Column("document", sa.LargeBinary),
        sa.Index("ix_audit_records_shelf", "shelf", "user", "id", "size"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "audit_writers",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("seen", sa.Double, nullable=False),
    )
    op.create_table(
        "staged_files",
        sa.Column("url", sa.Text, primary_key=True),
        sa.Column("holder", sa.Text, sa.ForeignKey("servers.lease", ondelete="SET NULL")),
        sa.Column("keeper", sa.Text, index=True),
    )
    op.create_table(
        "copies",
        sa.Column("path", sa.Text, sa.ForeignKey("instances.path", ondelete="CASCADE"), primary_key=True),
        sa.Column("target", sa.Text, primary_key=True),
        sa.Column("run", sa.BigInteger, nullable=False),
        sa.Column("entry", sa.Text, nullable=False),
    )
    op.create_table(
        "jobs",
        sa.Column("path", sa.Text, sa.ForeignKey("instances.path", ondelete="CASCADE"), primary_key=True),
        sa.Column("rules", sa.LargeBinary, nullable=False),
        sa.Column("standing", sa.Text, nullable=False),
        sa.Column("memo", sa.Text, nullable=False),
    )
    op.create_table(
        "queue_heads",
        sa.Column("path", sa.Text, sa.ForeignKey("instances.path", ondelete="CASCADE"), primary_key=True),
        sa.Column("facts", sa.Text, nullable=False),
    )
    op.create_table(
        "deliveries",
        sa.Column("path", sa.Text, sa.ForeignKey("instances.path", ondelete="CASCADE"), primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("facts", sa.Text, nullable=False),
    )
    op.create_table(
        "queue_places",
        sa.Column("path", sa.Text, sa.ForeignKey("instances.path", ondelete="CASCADE"), primary_key=True),
        sa.Column("queue", sa.Text, sa.ForeignKey("instances.path", ondelete="CASCADE"), nullable=False, index=True),
        sa.Column("facts", sa.Text, nullable=False),
    )
