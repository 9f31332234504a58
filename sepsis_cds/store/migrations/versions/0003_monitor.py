"""Sweeps and backfill as work of their own, and what shows that the monitor is blind."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    moments = "swept context_until future_until missed_since backfill_due unlisted_since"
    for name in moments.split():
        op.add_column("patients", sa.Column(name, sa.BigInteger()))
    for name in ("sweep_error", "listed_on"):
        op.add_column("patients", sa.Column(name, sa.Text()))
    for name in ("sweep_due", "backfill_due"):
        op.create_index(f"ix_patients_{name}", "patients", [name])
