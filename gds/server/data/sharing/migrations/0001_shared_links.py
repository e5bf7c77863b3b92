"""Shared links."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "shared_links",
        sa.Column("id", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("digest", "resource", "kind", "reads", "name")),
        *(sa.Column(name, sa.Text) for name in ("maker", "token_digest", "subject")),
        sa.Column("revocations", sa.Integer, nullable=False),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("created", "expires")),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
