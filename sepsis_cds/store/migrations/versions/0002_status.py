"""The sepsis screen, the ranking and the ICU's context; unread results and filed scores."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for column in (
        sa.Column("icu_kind", sa.Text()),
        sa.Column("hours_before_icu", sa.Double()),
        sa.Column("screen", sa.JSON(), nullable=False, server_default="[]"),
        sa.Column("ranking", sa.Text(), nullable=False, server_default="variance"),
        sa.Column("rise", sa.Double()),
    ):
        op.add_column("assessments", column)
    op.add_column("patients", sa.Column("unreadable", sa.JSON()))
    op.add_column("patients", sa.Column("filed", sa.Boolean()))
