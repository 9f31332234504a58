"""Encounters with their treatments, so that stays can be labelled."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "visits",
        sa.Column("patient", sa.Integer(), nullable=False),
        sa.Column("encounter_id", sa.Text(), nullable=False),
        sa.Column("encounter", sa.JSON(), nullable=False),
        sa.Column("treatments", sa.JSON()),
        sa.Column("lacking", sa.JSON()),
        sa.Column("read_at", sa.BigInteger()),
        sa.Column("due", sa.BigInteger()),
        sa.ForeignKeyConstraint(["patient"], ["patients.key"], name="fk_visits_patient"),
        sa.PrimaryKeyConstraint("patient", "encounter_id", name="pk_visits"),
    )
    op.create_index("ix_visits_due", "visits", ["due"])
    op.execute(
        "INSERT INTO visits (patient, encounter_id, encounter, due) "
        "SELECT key, {}, encounter, 0 FROM patients WHERE encounter IS NOT NULL".format(
            "json_extract(encounter, '$.id')"
            if op.get_bind().dialect.name == "sqlite"
            else "encounter ->> 'id'"
        )
    )
