"""Run by Alembic, inside the transaction that `Database.claim` opens."""

from alembic import context

from spcmon.store.database import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
