"""Runs the migrations on the connection that `gds.container.state.database` hands over."""

from alembic import context

context.configure(**context.config.attributes, render_as_batch=True)
context.run_migrations()
