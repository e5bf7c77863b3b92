"""The keys that encrypt callers' secrets, the console's forms that have been sent, and kept results' SQL."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("kept_results", sa.Column("sql", sa.Text))
    op.create_table(
        "data_keys",
        sa.Column("recipient", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("sender", sa.Text, nullable=False),
        sa.Column("encrypted", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "form_submissions",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("received", sa.Double, nullable=False),
        sa.Column("redirect", sa.Text),
        sa.Index("ix_form_submissions_name", "name", "received"),
    )
