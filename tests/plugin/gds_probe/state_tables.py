from sqlalchemy import Column, Integer, MetaData, Table

from gds.container.state.encryption import SecretText

metadata = MetaData()

notes = Table("probe_notes", metadata, Column("id", Integer, primary_key=True), Column("text", SecretText))
