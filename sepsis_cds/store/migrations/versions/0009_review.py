"""How each stay turned out, and the views that a hospital's own dashboards read."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_STATUS = """CASE
    WHEN CAST(a.flags AS TEXT) <> '[]' THEN 'red_flag'
    WHEN a.tier <> 'high' AND CAST(a.screen AS TEXT) <> '[]' THEN 'screen_positive'
    ELSE a.tier END"""
_MINUTE = 60_000_000


def upgrade() -> None:
    op.create_table(
        "cases",
        sa.Column(
            "patient",
            sa.Integer(),
            sa.ForeignKey("patients.key", name="fk_cases_patient", ondelete="CASCADE"),
        ),
        sa.Column("encounter_id", sa.Text()),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("unit", sa.Text()),
        *(sa.Column(n, sa.Boolean(), nullable=False) for n in ("live", "labelled", "reviewed")),
        *(sa.Column(n, sa.Text()) for n in ("outcome", "reason", "answer")),
        *(sa.Column(n, sa.BigInteger()) for n in ("onset", "first_warning", "first_antimicrobial")),
        *(
            sa.Column(n, sa.Double(), nullable=False)
            for n in ("hours", "alerts", "observed", "expected")
        ),
        *(sa.Column(n, sa.Double()) for n in ("minutes_to_answer", "minutes_to_antibiotics")),
        sa.PrimaryKeyConstraint("patient", "encounter_id", name="pk_cases"),
    )
    op.create_index("ix_cases_at", "cases", ["at"])
    op.add_column("visits", sa.Column("case_due", sa.BigInteger()))
    op.execute("UPDATE visits SET case_due = read_at")
    op.create_index("ix_visits_case_due", "visits", ["case_due"])
    for name, condition, columns in (
        ("ix_audit_records_of_the_service", "patient IS NULL", ["kind", "seq"]),
        ("ix_audit_records_episodes", "kind = 'episode'", ["seq"]),
    ):
        where = sa.text(condition)
        op.create_index(name, "audit_records", columns, sqlite_where=where, postgresql_where=where)
    for name, query in _views(op.get_bind().dialect.name == "sqlite").items():
        op.get_bind().exec_driver_sql(f"CREATE VIEW {name} AS {query}")


def _views(is_sqlite: bool) -> dict[str, str]:
    def time(microseconds: str) -> str:
        if is_sqlite:
            return f"strftime('%Y-%m-%dT%H:%M:%SZ', {microseconds} / 1000000, 'unixepoch')"
        return f"to_timestamp({microseconds} / 1000000)"

    def field(name: str) -> str:
        if is_sqlite:
            return f"json_extract(r.body, '$.{name}')"
        # PostgreSQL cannot parse a whole body in which someone's comment has an escaped NUL.
        quoted = rf"""substring(r.body FROM '"{name}":("(?:[^"\\]|\\.)*")')"""
        return f"(CAST({quoted} AS json) #>> '{{}}')"

    def first(events: str) -> str:
        return time(f"MIN(CASE WHEN event IN ({events}) THEN at END)")

    seconds = "strftime('%s', 'now')" if is_sqlite else "extract(epoch FROM now())"
    now = f"CAST({seconds} AS BIGINT) * 1000000"
    encounter = "json_extract(p.encounter, '$.{}')" if is_sqlite else "(p.encounter ->> '{}')"
    # A patient who is still watched is assessed again after any transfer or change of settings.
    is_current = f"""a.at > {now} - {70 * _MINUTE}
        AND COALESCE(a.unit, '') = COALESCE({encounter.format("unit")}, '')
        AND a.config = (SELECT config FROM assessments ORDER BY id DESC LIMIT 1)
        AND EXISTS (SELECT 1 FROM replicas
            WHERE standing IS NOT NULL AND seen > {now} - {5 * _MINUTE})"""
    numbers = ", ".join(
        f"CASE WHEN {is_current} THEN a.{name} END AS {alias}"
        for name, alias in (("risk", "risk"), ("low", "band_low"), ("high", "band_high"))
    )
    owner = (
        "JOIN patients own ON own.key = {}.patient "
        "JOIN patients p ON p.key = COALESCE(own.merged_into, own.key)"
    )
    return {
        "sepsis_status": f"""
            SELECT p.id AS patient_id, p.mrn, {encounter.format("id")} AS encounter_id,
                {encounter.format("unit")} AS unit,
                CASE WHEN {is_current} THEN {_STATUS} ELSE 'unknown' END AS status,
                a.question, {numbers}, {time("a.at")} AS assessed_at
            FROM patients p LEFT JOIN assessments a ON a.encounter_id = {encounter.format("id")}
                AND a.id = (
                    SELECT id FROM assessments WHERE patient = p.key AND kind <> 'backfill'
                        AND at < {now} + {10 * _MINUTE}
                    ORDER BY at DESC, id DESC LIMIT 1)
            WHERE p.encounter IS NOT NULL""",
        "sepsis_scores": f"""
            SELECT p.id AS patient_id, p.mrn, a.encounter_id, a.unit, {time("a.at")} AS hour,
                {_STATUS} AS status, a.question, a.risk, a.low AS band_low, a.high AS band_high,
                a.why_unknown, a.kind = 'backfill' AS filled_in_later
            FROM assessments a {owner.format("a")}
            WHERE a.scheduled_hour IS NOT NULL""",
        "sepsis_episodes": f"""
            SELECT episode_id, MAX(patient_id) AS patient_id, MAX(mrn) AS mrn,
                MAX(CASE WHEN event = 'raised' THEN unit END) AS unit,
                {first("'raised', 'warned'")} AS warned_at,
                {first("'acknowledged', 'confirmed', 'dismissed'")} AS answered_at,
                {first("'escalated'")} AS escalated_at,
                CASE MAX(CASE WHEN event IN
                        ('confirmed', 'dismissed', 'withdrawn', 'resumed') THEN seq END)
                    WHEN MAX(CASE WHEN event = 'confirmed' THEN seq END) THEN 'confirmed'
                    WHEN MAX(CASE WHEN event = 'dismissed' THEN seq END) THEN 'dismissed'
                END AS decision,
                CASE WHEN MAX(CASE WHEN event = 'ended' THEN seq END)
                    > MAX(CASE WHEN event = 'continued' THEN seq ELSE 0 END)
                    THEN {time("MAX(CASE WHEN event = 'ended' THEN at END)")} END AS ended_at
            FROM (
                SELECT r.seq, r.at, p.id AS patient_id, p.mrn, {field("id")} AS episode_id,
                    {field("event")} AS event, {field("unit")} AS unit
                FROM audit_records r {owner.format("r")}
                WHERE r.kind = 'episode') AS changes
            WHERE episode_id IS NOT NULL GROUP BY episode_id""",
    }
