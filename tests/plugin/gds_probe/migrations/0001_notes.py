import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade():
    op.create_table("probe_notes", sa.Column("id", sa.Integer, primary_key=True), sa.Column("text", sa.Text))
