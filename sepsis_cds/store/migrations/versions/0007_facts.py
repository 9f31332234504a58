"""A patient's state as dated facts, with one table of work, and the replicas that are running.

The columns, snoozes and outbox that these replace are converted first. A snooze that has ended is
not carried over, since the audit trail already holds each one.
"""

from datetime import UTC, datetime, timedelta
from json import loads
from typing import Any
from uuid import uuid4

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

Row = dict[str, Any]

HOUR = 3600 * 10**6
PARTS = ("listing", "reads", "scores", "warnings", "filings")
DUE = ("poll_due", "sweep_due", "score_due", "backfill_due", "escalation_due", "bundle_due")
REPLACED = """census_has_encounter poll_tried polled poll_error scored_through latest_assessment
    episodes last_warning unreadable filed swept sweep_error context_until future_until missed_since
    listed_on unlisted_since episode signed reasons heard vitals_heard fed poll_until care_read"""
INPUTS = "patient revision model config age sex encounter_id unit gap icu_kind hours_before_icu"
RESULT = "tier why_unknown risk low high orders flags measure_more screen ranking rise"


def upgrade() -> None:
    op.add_column("patients", sa.Column("sought", sa.BigInteger()))
    for name in PARTS:
        op.add_column("patients", sa.Column(name, sa.JSON(none_as_null=True)))
    op.create_table(
        "work",
        sa.Column("patient", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("due", sa.BigInteger(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("leased", sa.BigInteger()),
        sa.ForeignKeyConstraint(
            ["patient"], ["patients.key"], name="fk_work_patient", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("patient", "kind", name="pk_work"),
    )
    op.create_index("ix_work_kind_due", "work", ["kind", "due"])
    op.create_table(
        "replicas",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("config", sa.Integer(), nullable=False),
        sa.Column("standing", sa.Integer()),
        sa.Column("started", sa.BigInteger(), nullable=False),
        sa.Column("seen", sa.BigInteger(), nullable=False),
        sa.Column("disagrees", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["config"], ["artefacts.key"], name="fk_replicas_config"),
        sa.PrimaryKeyConstraint("id", name="pk_replicas"),
    )
    _convert()
    op.drop_table("outbox")
    op.drop_table("snoozes")
    for name in DUE:
        op.drop_index(f"ix_patients_{name}", "patients")
    for name in (*DUE, *REPLACED.split()):
        op.drop_column("patients", name)


class _Old:
    """The tables as the release before this one left them."""

    def __init__(self) -> None:
        self.db = op.get_bind()
        self.tables = sa.MetaData()
        self.tables.reflect(
            self.db, only=("patients", "assessments", "snoozes", "outbox", "audit_records", "work")
        )

    def rows(self, table: str, order: str, **equal: object) -> list[Row]:
        query = sa.select(self.tables.tables[table]).order_by(sa.text(order))
        for name, value in equal.items():
            column = self.tables.tables[table].c[name]
            query = query.where(column.in_(value) if isinstance(value, list) else column == value)
        return [dict(row) for row in self.db.execute(query).mappings()]

    def assessment(self, number: int | None) -> Row | None:
        return next(iter(self.rows("assessments", "id", id=number)), None)


def _convert() -> None:
    old = _Old()
    patients, work = old.tables.tables["patients"], old.tables.tables["work"]
    sending = [row["patient"] for row in old.rows("outbox", "queued")]
    wanted = patients.c.poll_due.is_not(None) | patients.c.key.in_(set(sending))
    wanted |= patients.c.whereabouts.is_not(None) & patients.c.sweep_due.is_not(None)
    # The last word of the feed about a patient who left long ago is of no further use.
    old.db.execute(patients.update().where(~wanted).values(whereabouts=sa.null()))
    for patient in map(dict, old.db.execute(sa.select(patients).where(wanted)).mappings().all()):
        key, latest = patient["key"], old.assessment(patient["latest_assessment"])
        family = [key, *(row["key"] for row in old.rows("patients", "key", merged_into=key))]
        # The survivor of a merge may have an episode before their own first assessment.
        last = latest or old.assessment((patient["episode"] or {}).get("assessment"))
        is_admitted = patient["encounter"]
        parts = {
            "sought": None if patient["encounter"] else patient["poll_due"],
            "whereabouts": _whereabouts(patient),
            "listing": {
                "unit": patient["listed_on"],
                "has_encounter": patient["census_has_encounter"],
                "dropped": _time(patient["unlisted_since"]),
            },
            "reads": _reads(patient),
            "scores": _scores(old, patient, latest) if latest and is_admitted else {},
            "warnings": _warnings(old, patient, family, last) if last and is_admitted else {},
            "filings": [
                {
                    "assessment": row["assessment"],
                    "score": row["payload"],
                    "queued": _time(row["queued"]),
                }
                for row in old.rows("outbox", "queued", patient=key, kind="write_back")
            ],
        }
        old.db.execute(patients.update().where(patients.c.key == key).values(parts))
        # The first look at each patient works out the rest of what they are owed.
        old.db.execute(work.insert().values(patient=key, kind="score", due=0, priority=2))
        if patient["poll_due"] is not None:
            old.db.execute(work.insert().values(patient=key, kind="poll", due=0, priority=1))


def _time(microseconds: int | None) -> str | None:
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    return (
        None if microseconds is None else (epoch + timedelta(microseconds=microseconds)).isoformat()
    )


def _whereabouts(patient: Row) -> Row:
    encounter, said, moves = patient["encounter"], patient["whereabouts"], []
    if said and (said["present"] or said["closed"]):
        event = "discharged" if said["closed"] else "transferred" if said["since"] else "admitted"
        times = {"at": said["since"] or said["sent"], "entered": said["sent"]}
        place = {name: said[name] for name in ("number", "code", "unit", "bed", "start")}
        moves.append({"event": event, "exact": bool(said["unit"]), **times, **place})
    found = None if encounter and encounter["id"].startswith("hl7:") else encounter
    return {"found": found, "read": _time(patient["swept"] or patient["polled"]), "moves": moves}


def _reads(patient: Row) -> Row:
    times = ("polled", "swept", "context_until", "future_until", "heard")
    unreadable = (patient["unreadable"] or {}).items()
    return {name: _time(patient[name]) for name in times} | {
        "tried": _time(patient["poll_tried"]),
        "error": patient["poll_error"],
        "sweep_error": patient["sweep_error"],
        "unreadable": {name: _time(round(seconds * 10**6)) for name, seconds in unreadable},
        "signed": patient["signed"] or {},
    }


def _scores(old: _Old, patient: Row, latest: Row) -> Row:
    since, through = patient["missed_since"], patient["scored_through"]
    hours = list(range(since + HOUR, through + 1, HOUR)) if since and through else []
    scored = old.rows("assessments", "id", patient=patient["key"], scheduled_hour=hours)
    return {
        "latest": {
            "id": latest["id"],
            "kind": latest["kind"],
            "inputs": {name: latest[name] for name in INPUTS.split()} | {"at": _time(latest["at"])},
            "result": {name: latest[name] for name in RESULT.split()},
        },
        "last_warning": patient["last_warning"],
        "through": _time(through),
        "missed": [
            _time(hour) for hour in hours if hour not in {s["scheduled_hour"] for s in scored}
        ],
        "filed": _time(latest["at"]) if patient["filed"] else None,
    }


def _warnings(old: _Old, patient: Row, family: list[int], latest: Row) -> Row:
    kinds = ["page", "snooze", "feedback", "episode"]
    trail = [
        row | loads(row["body"])
        for row in old.rows("audit_records", "seq", patient=family, kind=kinds)
    ]
    spells = _spells(patient, latest)
    unsent = old.rows("outbox", "queued", patient=family, kind="page")
    is_raised = unsent or any(spell.get("raised") for spell in spells.values())
    episode = patient["episode"] or (_unanswered(old, trail) if is_raised else None)
    snoozes = _snoozes(old, patient, family)
    if not episode:
        return {"facts": snoozes, "spells": spells}

    def warned(assessment: int, at: str | None, labels: list[str], snapshot: Row) -> Row:
        about = {"assessment": assessment, "labels": labels, "snapshot": snapshot}
        return {"episode": episode["id"], "at": at, **about}

    def answered(who: str, answer: str, **effect: bool) -> list[Row]:
        about = {
            "episode": episode["id"],
            "assessment": episode["assessment"],
            "seen": episode["snapshot"],
        }
        return [about | episode[who] | {"answer": answer, **effect}] if episode.get(who) else []

    number = episode["assessment"]
    facts = [warned(number, episode["warned"], episode["warnings"], episode["snapshot"])] * bool(
        episode["warnings"]
    )
    facts += answered("confirmed", "suspected_sepsis", acknowledges=False)
    if episode.get("acknowledged") != episode.get("dismissed"):
        facts += answered("acknowledged", "acknowledged", acknowledges=True)
    facts += answered("dismissed", episode.get("reason", ""), acknowledges=True, dismisses=True)
    pages = []
    for row in unsent:
        escalation = bool(row["payload"].get("escalation"))
        own = number if escalation else row["assessment"]
        pages.append(
            {
                "id": row["id"],
                "warning": own,
                "assessment": own,
                "escalation": escalation,
                "to": None,
                "due": _time(row["queued"]),
            }
        )
        if (
            own != number
            and (own > number or not episode.get("acknowledged"))
            and not episode.get("dismissed")
        ):
            other = warned(
                own, _time(row["queued"]), row["payload"]["warnings"], _snapshot(old, own)
            )
            facts.append(other | {"needs_answer": False})
    for row in trail:
        if row.get("outcome") == "delivered" and row["assessment"] >= number:
            escalation, at = bool((row.get("payload") or {}).get("escalation")), _time(row["at"])
            pages.append(
                {
                    "id": row["id"],
                    "warning": number,
                    "assessment": number,
                    "escalation": escalation,
                    "to": None,
                    "due": at,
                    "delivered": at,
                }
            )
    confirmed = episode.get("confirmed")
    bundle = confirmed and {
        "confirmed": confirmed["at"],
        "elements": episode["bundle"],
        "read": None,
    }
    return {"facts": facts + snoozes, "pages": pages, "spells": spells, "bundle": bundle}


def _spells(patient: Row, latest: Row) -> Row:
    """Each is taken to have begun long ago, so that a snooze of its red flag goes on."""
    spells: Row = {
        f"flag:{flag}": {"began": _time(0), "seen": _time(latest["at"])} for flag in latest["flags"]
    }
    for written, seconds in (patient["episodes"] or {}).items():
        name = written.removeprefix("silent:").removeprefix("unpaged:")
        seen = round(seconds * 10**6)
        if name in spells or latest["at"] - seen < 6 * HOUR:
            spell = spells.setdefault(name, {"began": _time(0), "seen": _time(seen)})
            spell["rehearsed" if written.startswith("silent:") else "raised"] = True
    return spells


def _unanswered(old: _Old, trail: list[Row]) -> Row | None:
    """The first release had no episodes, so its last page opens one unless someone responded."""
    for row in reversed(trail):
        if row["user_id"] and row.get("outcome") != "overridden":
            return None
        if row.get("outcome") == "queued" and not row["payload"].get("escalation"):
            about = {"assessment": row["assessment"], "snapshot": _snapshot(old, row["assessment"])}
            return {
                "id": str(uuid4()),
                "warned": _time(row["at"]),
                "warnings": row["payload"]["warnings"],
                **about,
            }
    return None


def _snapshot(old: _Old, number: int) -> Row:
    made = old.assessment(number) or {}
    kept = {name: made[name] for name in ("tier", "risk", "flags", "unit", "encounter_id")}
    return kept | {"screen": bool(made["screen"])}


def _snoozes(old: _Old, patient: Row, family: list[int]) -> list[Row]:
    running: list[Row] = []
    for row in old.rows("snoozes", "start, id", patient=family):
        is_own = row["patient"] == patient["key"]
        if row["reason"] == "resume":
            running = [] if is_own or row["user_id"] else running
        elif is_own or row["standing"]["encounter_id"] == patient["encounter"]["id"]:
            running = [*(each for each in running if each["until"] > row["start"]), row]
    return [
        {
            "episode": "",
            "assessment": 0,
            "acknowledges": False,
            "answer": row["reason"],
            "user_id": row["user_id"],
        }
        | {"at": _time(row["start"]), "snoozes_until": _time(row["until"]), "seen": row["standing"]}
        for row in running
    ]
