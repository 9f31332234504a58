"""Episodes with their bundles, orders just signed, and the names of staff."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for name in ("episode", "signed", "reasons"):
        op.add_column("patients", sa.Column(name, sa.JSON()))
    for name in ("escalation_due", "bundle_due"):
        op.add_column("patients", sa.Column(name, sa.BigInteger()))
        op.create_index(f"ix_patients_{name}", "patients", [name])
    op.create_index("ix_cards_at", "cards", ["at"])
    op.create_table(
        "staff",
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text()),
        sa.Column("due", sa.BigInteger()),
        sa.PrimaryKeyConstraint("user_id", name="pk_staff"),
    )
    op.create_index("ix_staff_due", "staff", ["due"])
    op.execute("INSERT INTO staff (user_id, due) SELECT DISTINCT user_id, 0 FROM cards")
