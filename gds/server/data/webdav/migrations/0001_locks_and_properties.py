"""WebDAV's locks, and the properties that clients set."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "webdav_locks",
        sa.Column("token", sa.Text, primary_key=True),
        sa.Column("resource", sa.Text, nullable=False, index=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("path", "user", "scope", "depth")),
        sa.Column("owner", sa.LargeBinary, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
    )
    op.create_table(
        "webdav_properties",
        sa.Column("resource", sa.Text, nullable=False, index=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("path", "name")),
        sa.Column("xml", sa.LargeBinary, nullable=False),
    )
