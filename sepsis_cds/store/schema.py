"""The tables. A change here needs a migration; a test compares the two."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

from sepsis_cds.store.columns import Moment, SafeText, Serial

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)
_Json = JSON(none_as_null=True)


def _only_where(name: str, condition: str, *columns: str) -> Index:
    return Index(name, *columns, sqlite_where=text(condition), postgresql_where=text(condition))


# The facts about each patient. Locking this row orders all other writes about them.
patients = Table(
    "patients",
    metadata,
    Column("key", Integer, primary_key=True),
    Column("id", SafeText, nullable=False, unique=True),
    Column("mrn", SafeText, index=True),
    Column("merged_into", ForeignKey("patients.key"), index=True),
    Column("revision", Integer, nullable=False, default=0),
    Column("sought", Moment),
    *(Column(name, _Json) for name in ("profile", "encounter", "whereabouts", "listing", "care")),
    *(Column(name, _Json) for name in ("reads", "refused", "scores", "warnings", "filings")),
    # Audit records cite the key, so a forgotten patient's must never go to someone else.
    sqlite_autoincrement=True,
)

# What is owed for each patient. It follows from their facts, and is stored to be claimed in order.
work = Table(
    "work",
    metadata,
    Column("patient", ForeignKey("patients.key", ondelete="CASCADE"), primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("due", Moment, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("leased", Moment),
    Index(None, "kind", "due"),
)

replicas = Table(
    "replicas",
    metadata,
    Column("id", Text, primary_key=True),
    Column("config", ForeignKey("artefacts.key"), nullable=False),
    Column("standing", Integer),
    Column("started", Moment, nullable=False),
    Column("seen", Moment, nullable=False),
    Column("disagrees", Boolean, nullable=False),
)

# Each Encounter that was watched, with the treatments that label it. No recommendation cites a row
# of this table.
visits = Table(
    "visits",
    metadata,
    Column("patient", ForeignKey("patients.key"), primary_key=True),
    Column("encounter_id", SafeText, primary_key=True),
    Column("encounter", _Json, nullable=False),
    Column("treatments", _Json),
    Column("lacking", _Json),
    Column("read_at", Moment),
    Column("due", Moment, index=True),
    Column("case_due", Moment, index=True),
)

# How each watched stay turned out. It follows from the rest, and is stored so that lists are quick.
cases = Table(
    "cases",
    metadata,
    Column("patient", ForeignKey("patients.key", ondelete="CASCADE"), primary_key=True),
    Column("encounter_id", SafeText, primary_key=True),
    Column("at", Moment, nullable=False, index=True),
    Column("unit", SafeText),
    Column("live", Boolean, nullable=False),
    Column("labelled", Boolean, nullable=False),
    Column("reviewed", Boolean, nullable=False),
    *(Column(name, Text) for name in ("outcome", "reason", "answer")),
    *(Column(name, Moment) for name in ("onset", "first_warning", "first_antimicrobial")),
    *(Column(name, Double, nullable=False) for name in ("hours", "alerts", "observed", "expected")),
    *(Column(name, Double) for name in ("minutes_to_answer", "minutes_to_antibiotics")),
)

# The versions of readings, which are only ever appended. A row without a value says why the
# Observation gives none, or none any more.
readings = Table(
    "readings",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("patient", ForeignKey("patients.key"), nullable=False),
    Column("revision", Integer, nullable=False),
    Column("observation", SafeText, nullable=False),
    Column("variable", Text, nullable=False),
    Column("value", Double),
    Column("time", Moment, nullable=False),
    Column("issued", Moment),
    Column("updated", Moment),
    Column("learned", Moment, nullable=False),
    Column("code", SafeText),
    Column("sent_value", SafeText),
    Column("sent_unit", SafeText),
    Column("void_reason", Text, key="refusal"),
    Column("preliminary", Boolean),
    Column("uncounted", Double),
    Column("digest", BigInteger),
    Column("mapping", ForeignKey("artefacts.key"), nullable=False),
    Index(None, "patient", "time"),
)

# The assessments, which are only ever appended. `revision` names the versions of the readings that
# were known.
assessments = Table(
    "assessments",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("patient", ForeignKey("patients.key"), nullable=False),
    Column("at", Moment, nullable=False),
    Column("kind", Text, nullable=False),
    Column("scheduled_hour", Moment),
    Column("revision", Integer, nullable=False),
    Column("model", ForeignKey("artefacts.key"), nullable=False),
    Column("config", ForeignKey("artefacts.key"), nullable=False),
    Column("age", Double),
    Column("sex", Text),
    Column("encounter_id", SafeText),
    Column("unit", SafeText),
    Column("gap", Text),
    Column("tier", Text, nullable=False),
    Column("why_unknown", Text),
    Column("risk", Double),
    Column("low", Double),
    Column("high", Double),
    Column("orders", _Json, nullable=False),
    Column("flags", _Json, nullable=False),
    Column("measure_more", Boolean, nullable=False, default=False),
    Column("icu_kind", Text),
    Column("hours_before_icu", Double),
    Column("screen", _Json, nullable=False, server_default="[]"),
    Column("ranking", Text, nullable=False, server_default="variance"),
    Column("rise", Double),
    Column("area", Text, nullable=False, server_default="icu"),
    Column("history", _Json),
    Column("question", Text, nullable=False, server_default="within_4_hours"),
    Column("organs", _Json),
    Column("excused", _Json, nullable=False, server_default="[]"),
    UniqueConstraint("patient", "scheduled_hour"),
    Index(None, "patient", "at"),
    sqlite_autoincrement=True,
)

# Cards that were shown or, in silent mode, would have been. Their text is in the audit record.
cards = Table(
    "cards",
    metadata,
    Column("uuid", Text, primary_key=True),
    Column("patient", ForeignKey("patients.key"), nullable=False),
    Column("assessment", ForeignKey("assessments.id"), nullable=False, index=True),
    Column("at", Moment, nullable=False, index=True),
    Column("hook", Text, nullable=False),
    Column("user_id", SafeText, nullable=False),
    Column("topic", Text, nullable=False),
    Column("silent", Boolean, nullable=False),
    Column("summary", SafeText, nullable=False),
    Column("standing", _Json, nullable=False, key="snapshot"),
    Column("orders", _Json, nullable=False),
    Index(None, "patient", "at"),
)

feedback = Table(
    "feedback",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("card", ForeignKey("cards.uuid"), nullable=False, index=True),
    Column("at", Moment, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("orders", _Json, nullable=False),
    Column("reason", SafeText),
    Column("comment", SafeText),
)

# Everyone who has called or signed in. A name is looked up in the EHR when it is due.
staff = Table(
    "staff",
    metadata,
    Column("user_id", SafeText, primary_key=True),
    Column("name", SafeText),
    Column("due", Moment, index=True),
)

# HL7 v2 messages, one row for each patient in them. Once a message is used, its row keeps only
# enough to recognise a resend.
inbox = Table(
    "inbox",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("digest", LargeBinary, nullable=False, unique=True),
    Column("received", Moment, nullable=False, index=True),
    Column("sender", SafeText, nullable=False),
    Column("kind", SafeText, nullable=False),
    Column("control_id", SafeText, nullable=False),
    Column("identifier", SafeText),
    Column("content", LargeBinary),
    Column("state", Text, nullable=False),
    Column("reason", Text),
    Column("due", Moment),
    Index(None, "state", "id"),
)

# The patient that the EHR found for each `system|value` identifier that the feed has used.
identifiers = Table(
    "identifiers",
    metadata,
    Column("identifier", SafeText, primary_key=True),
    Column("patient_id", SafeText, nullable=False),
    Column("found", Moment, nullable=False),
)

feed_counts = Table(
    "feed_counts",
    metadata,
    Column("day", Moment, primary_key=True),
    Column("what", Text, primary_key=True),
    Column("name", SafeText, primary_key=True),
    Column("count", Integer, nullable=False),
    Column("latest", Moment, nullable=False),
)

audit_records = Table(
    "audit_records",
    metadata,
    Column("seq", Serial, primary_key=True, autoincrement=False),
    Column("at", Moment, nullable=False, index=True),
    Column("kind", Text, nullable=False),
    Column("patient", Integer),
    Column("user_id", Text),
    Column("card", Text),
    Column("body", Text, nullable=False),
    Column("key_id", Text, nullable=False),
    Column("mac", LargeBinary, nullable=False),
    Index(None, "patient", "seq"),
    _only_where("ix_audit_records_of_the_service", "patient IS NULL", "kind", "seq"),
    _only_where("ix_audit_records_episodes", "kind = 'episode'", "seq"),
)

# The number and seal of the last audit record, in a single row. Appending to the trail locks this
# row, so replicas take turns.
audit_head = Table(
    "audit_head",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("seq", BigInteger, nullable=False),
    Column("mac", LargeBinary, nullable=False),
    Column("config", ForeignKey("artefacts.key")),
)

# Every model, mapping and config that was ever active.
artefacts = Table(
    "artefacts",
    metadata,
    Column("key", Integer, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("hash", Text, nullable=False),
    Column("content", LargeBinary, nullable=False),
    UniqueConstraint("kind", "hash"),
)

refusal_counts = Table(
    "refusal_counts",
    metadata,
    Column("day", Moment, primary_key=True),
    Column("reason", Text, primary_key=True),
    Column("code", SafeText, primary_key=True),
    Column("unit", SafeText, primary_key=True),
    Column("variable", Text),
    Column("display", SafeText, nullable=False),
    Column("count", Integer, nullable=False),
)

used_tokens = Table(
    "used_tokens",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("expires", Moment, nullable=False, index=True),
)

# The app's launches and sign-ins, under the digest of their secret.
sessions = Table(
    "sessions",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("state", _Json, nullable=False),
    Column("expires", Moment, nullable=False, index=True),
)

# Work that one replica does for all, such as the census.
leases = Table(
    "duties",
    metadata,
    Column("name", Text, primary_key=True),
    Column("due", Moment, nullable=False),
    Column("succeeded", Moment),
    Column("error", Text),
)
