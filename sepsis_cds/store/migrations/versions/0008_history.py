"""What an assessment knew of the patient's place and history, and which question it answered."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    for column in (
        sa.Column("area", sa.Text(), nullable=False, server_default="icu"),
        sa.Column("history", sa.JSON(none_as_null=True)),
        sa.Column("question", sa.Text(), nullable=False, server_default="within_4_hours"),
        sa.Column("organs", sa.JSON(none_as_null=True)),
        sa.Column("excused", sa.JSON(none_as_null=True), nullable=False, server_default="[]"),
    ):
        op.add_column("assessments", column)
