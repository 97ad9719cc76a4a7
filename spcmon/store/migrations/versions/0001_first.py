"""The first version of the store. A new store is made by `schema.create`, at the last version."""

revision = "0001"
down_revision = None


def upgrade() -> None:
    """There is no earlier version to upgrade from."""
