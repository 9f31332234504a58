"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "artefacts",
        sa.Column("key", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_artefacts"),
        sa.UniqueConstraint("kind", "hash", name="uq_artefacts_kind_hash"),
    )
    op.create_table(
        "audit_records",
        sa.Column("seq", _SERIAL, autoincrement=False, nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("patient", sa.Integer()),
        sa.Column("user_id", sa.Text()),
        sa.Column("card", sa.Text()),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("mac", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_audit_records"),
    )
    op.create_index("ix_audit_records_at", "audit_records", ["at"])
    op.create_index("ix_audit_records_patient_seq", "audit_records", ["patient", "seq"])
    op.create_table(
        "duties",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("due", sa.BigInteger(), nullable=False),
        sa.Column("succeeded", sa.BigInteger()),
        sa.Column("error", sa.Text()),
        sa.PrimaryKeyConstraint("name", name="pk_duties"),
    )
    op.create_table(
        "patients",
        sa.Column("key", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("mrn", sa.Text()),
        sa.Column("profile", sa.JSON()),
        sa.Column("encounter", sa.JSON()),
        sa.Column("care", sa.JSON()),
        sa.Column("merged_into", sa.Integer()),
        sa.Column("census_has_encounter", sa.Boolean(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("refused", sa.JSON()),
        sa.Column("poll_due", sa.BigInteger()),
        sa.Column("poll_tried", sa.BigInteger()),
        sa.Column("polled", sa.BigInteger()),
        sa.Column("poll_error", sa.Text()),
        sa.Column("sweep_due", sa.BigInteger()),
        sa.Column("score_due", sa.BigInteger()),
        sa.Column("scored_through", sa.BigInteger()),
        sa.Column("latest_assessment", sa.BigInteger()),
        sa.Column("episodes", sa.JSON()),
        sa.Column("last_warning", sa.JSON()),
        sa.ForeignKeyConstraint(["merged_into"], ["patients.key"], name="fk_patients_merged_into"),
        sa.PrimaryKeyConstraint("key", name="pk_patients"),
        sa.UniqueConstraint("id", name="uq_patients_id"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_patients_merged_into", "patients", ["merged_into"])
    op.create_index("ix_patients_mrn", "patients", ["mrn"])
    op.create_index("ix_patients_poll_due", "patients", ["poll_due"])
    op.create_index("ix_patients_score_due", "patients", ["score_due"])
    op.create_table(
        "refusal_counts",
        sa.Column("day", sa.BigInteger(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("code", sa.Text(), nullable=False),
        sa.Column("unit", sa.Text(), nullable=False),
        sa.Column("variable", sa.Text()),
        sa.Column("display", sa.Text(), nullable=False),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("day", "reason", "code", "unit", name="pk_refusal_counts"),
    )
    op.create_table(
        "sessions",
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("state", sa.JSON(), nullable=False),
        sa.Column("expires", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_sessions"),
    )
    op.create_index("ix_sessions_expires", "sessions", ["expires"])
    op.create_table(
        "used_tokens",
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("expires", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_used_tokens"),
    )
    op.create_index("ix_used_tokens_expires", "used_tokens", ["expires"])
    op.create_table(
        "assessments",
        sa.Column("id", _SERIAL, nullable=False),
        sa.Column("patient", sa.Integer(), nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("scheduled_hour", sa.BigInteger()),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("model", sa.Integer(), nullable=False),
        sa.Column("config", sa.Integer(), nullable=False),
        sa.Column("age", sa.Double()),
        sa.Column("sex", sa.Text()),
        sa.Column("encounter_id", sa.Text()),
        sa.Column("unit", sa.Text()),
        sa.Column("gap", sa.Text()),
        sa.Column("tier", sa.Text(), nullable=False),
        sa.Column("why_unknown", sa.Text()),
        sa.Column("risk", sa.Double()),
        sa.Column("low", sa.Double()),
        sa.Column("high", sa.Double()),
        sa.Column("orders", sa.JSON(), nullable=False),
        sa.Column("flags", sa.JSON(), nullable=False),
        sa.Column("measure_more", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["config"], ["artefacts.key"], name="fk_assessments_config"),
        sa.ForeignKeyConstraint(["model"], ["artefacts.key"], name="fk_assessments_model"),
        sa.ForeignKeyConstraint(["patient"], ["patients.key"], name="fk_assessments_patient"),
        sa.PrimaryKeyConstraint("id", name="pk_assessments"),
        sa.UniqueConstraint(
            "patient", "scheduled_hour", name="uq_assessments_patient_scheduled_hour"
        ),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_assessments_patient_at", "assessments", ["patient", "at"])
    op.create_table(
        "audit_head",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("mac", sa.LargeBinary(), nullable=False),
        sa.Column("config", sa.Integer()),
        sa.ForeignKeyConstraint(["config"], ["artefacts.key"], name="fk_audit_head_config"),
        sa.PrimaryKeyConstraint("id", name="pk_audit_head"),
    )
    op.create_table(
        "readings",
        sa.Column("id", _SERIAL, nullable=False),
        sa.Column("patient", sa.Integer(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("observation", sa.Text(), nullable=False),
        sa.Column("variable", sa.Text(), nullable=False),
        sa.Column("value", sa.Double()),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("issued", sa.BigInteger()),
        sa.Column("updated", sa.BigInteger()),
        sa.Column("learned", sa.BigInteger(), nullable=False),
        sa.Column("code", sa.Text()),
        sa.Column("sent_value", sa.Text()),
        sa.Column("sent_unit", sa.Text()),
        sa.Column("void_reason", sa.Text()),
        sa.Column("digest", sa.BigInteger()),
        sa.Column("mapping", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["mapping"], ["artefacts.key"], name="fk_readings_mapping"),
        sa.ForeignKeyConstraint(["patient"], ["patients.key"], name="fk_readings_patient"),
        sa.PrimaryKeyConstraint("id", name="pk_readings"),
    )
    op.create_index("ix_readings_patient_time", "readings", ["patient", "time"])
    op.create_table(
        "snoozes",
        sa.Column("id", _SERIAL, nullable=False),
        sa.Column("patient", sa.Integer(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("until", sa.BigInteger(), nullable=False),
        sa.Column("standing", sa.JSON()),
        sa.ForeignKeyConstraint(["patient"], ["patients.key"], name="fk_snoozes_patient"),
        sa.PrimaryKeyConstraint("id", name="pk_snoozes"),
    )
    op.create_index("ix_snoozes_patient_start", "snoozes", ["patient", "start"])
    op.create_table(
        "cards",
        sa.Column("uuid", sa.Text(), nullable=False),
        sa.Column("patient", sa.Integer(), nullable=False),
        sa.Column("assessment", _SERIAL, nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("hook", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("topic", sa.Text(), nullable=False),
        sa.Column("silent", sa.Boolean(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("standing", sa.JSON(), nullable=False),
        sa.Column("orders", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["assessment"], ["assessments.id"], name="fk_cards_assessment"),
        sa.ForeignKeyConstraint(["patient"], ["patients.key"], name="fk_cards_patient"),
        sa.PrimaryKeyConstraint("uuid", name="pk_cards"),
    )
    op.create_index("ix_cards_assessment", "cards", ["assessment"])
    op.create_index("ix_cards_patient_at", "cards", ["patient", "at"])
    op.create_table(
        "outbox",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("patient", sa.Integer(), nullable=False),
        sa.Column("assessment", _SERIAL, nullable=False),
        sa.Column("payload", sa.JSON(), nullable=False),
        sa.Column("queued", sa.BigInteger(), nullable=False),
        sa.Column("due", sa.BigInteger(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["assessment"], ["assessments.id"], name="fk_outbox_assessment"),
        sa.ForeignKeyConstraint(["patient"], ["patients.key"], name="fk_outbox_patient"),
        sa.PrimaryKeyConstraint("id", name="pk_outbox"),
    )
    op.create_index("ix_outbox_due", "outbox", ["due"])
    op.create_table(
        "feedback",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("card", sa.Text(), nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("orders", sa.JSON(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("comment", sa.Text()),
        sa.ForeignKeyConstraint(["card"], ["cards.uuid"], name="fk_feedback_card"),
        sa.PrimaryKeyConstraint("digest", name="pk_feedback"),
    )
    op.create_index("ix_feedback_card", "feedback", ["card"])
    head = sa.table(
        "audit_head", sa.column("id"), sa.column("seq"), sa.column("mac", sa.LargeBinary)
    )
    op.bulk_insert(head, [{"id": 1, "seq": 0, "mac": b""}])
