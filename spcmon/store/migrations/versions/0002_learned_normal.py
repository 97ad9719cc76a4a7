"""The band and states of a learned normal, adaptations, changeovers, and where it was upgraded."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("monitor", sa.Column("upgraded_at", sa.BigInteger))
    op.add_column("baselines", sa.Column("low", sa.Double))
    op.add_column("baselines", sa.Column("high", sa.Double))
    op.add_column("baselines", sa.Column("states", sa.Text))
    op.add_column("baselines", sa.Column("stored", sa.BigInteger))
    op.create_table(
        "adaptations",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("channel", sa.Text),
        sa.Column("product", sa.Text),
        sa.Column("kind", sa.Text),
        sa.Column("alarm_row", sa.BigInteger),
        sa.Column("row", sa.BigInteger),
        sa.Column("time", sa.BigInteger),
        sa.Column("explanation", sa.Text),
        sa.Column("stored", sa.BigInteger),
        sa.Column("undone_by", sa.Text),
        sa.Column("undone_at", sa.BigInteger),
        sqlite_autoincrement=True,
    )
    op.create_index("adaptations_by_alarm", "adaptations", ["channel", "alarm_row"])
    op.create_index("adaptations_by_time", "adaptations", ["time"])
    op.create_table(
        "changeovers",
        sa.Column("channel", sa.Text, primary_key=True),
        sa.Column("row", sa.BigInteger, primary_key=True),
        sa.Column("product", sa.Text),
        sa.Column("time", sa.BigInteger),
        sa.Column("stored", sa.BigInteger),
    )
