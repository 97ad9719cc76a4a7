"""The first version of the store."""

from alembic import op

from spcmon.store import schema

revision = "0001"
down_revision = None

# Retention may delete the moves that the process made, but nothing that a person did.
GUARDED = {"update": "true", "delete": "OLD.who <> ''"}
REFUSAL = "'the audit trail is append-only'"


def upgrade() -> None:
    connection = op.get_bind()
    schema.metadata.create_all(connection)
    op.execute(schema.new_shard(schema.MAIN, ""))
    action = f"BEGIN SELECT RAISE(ABORT, {REFUSAL}); END"
    if connection.dialect.name == "postgresql":
        op.execute(
            "CREATE FUNCTION spcmon_refuse() RETURNS trigger LANGUAGE plpgsql"
            f" AS $$ BEGIN RAISE EXCEPTION {REFUSAL}; END $$"
        )
        action = "EXECUTE FUNCTION spcmon_refuse()"
    for verb, when in GUARDED.items():
        op.execute(
            f"CREATE TRIGGER audit_{verb} BEFORE {verb} ON audit"
            f" FOR EACH ROW WHEN ({when}) {action}"
        )
