"""The console's tables in the state database."""

from sqlalchemy import Column, Double, Index, MetaData, Table, Text

metadata = MetaData()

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
