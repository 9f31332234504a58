"""Stored assessments: what each was made from, and what it said."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection, bindparam, select
from sqlalchemy.exc import NoResultFound

from cds_hooks.episode import RiskSnapshot
from sepsis_cds.store.schema import assessments
from sepsis_cds.store.statements import Statement, among
from sepsis_engine import HOUR
from sepsis_engine.assessment import Question, Tier
from sepsis_engine.finding import Gap
from sepsis_engine.medical_history import NO_HISTORY, MedicalHistory
from sepsis_engine.orders import Ranking
from sepsis_engine.rule_results import OrganValue
from sepsis_engine.status import Status, status_of
from sepsis_engine.stays import Area, IcuKind, Sex

ON_TIME = timedelta(minutes=10)
"""An hour scored later than this counts as filled in."""
OVERDUE = HOUR + ON_TIME
"""An assessment older than this is no longer current."""
LONGEST_BACKFILL = timedelta(days=7)


class AssessmentKind(StrEnum):
    HOURLY = "hourly"
    UPDATE = "update"
    """An assessment made between hours, because something changed."""
    BACKFILL = "backfill"
    """An assessment of a past hour, made afterwards. It never alerts."""


@dataclass(frozen=True)
class AssessmentInputs:
    """Everything that is needed to make the same assessment again."""

    patient: int
    at: datetime
    revision: int
    model: int
    config: int
    age: float | None
    sex: Sex | None
    encounter_id: str | None
    unit: str | None
    gap: Gap | None
    icu_kind: IcuKind | None
    hours_before_icu: float | None
    area: Area = Area.ICU
    """The kind of unit. An assessment that was stored without one was made as in intensive care."""
    history: MedicalHistory = NO_HISTORY


@dataclass(frozen=True)
class AssessmentResult:
    tier: Tier
    why_unknown: str | None
    risk: float | None
    low: float | None
    high: float | None
    orders: tuple[str, ...]
    flags: tuple[str, ...]
    measure_more: bool
    screen: tuple[str, ...]
    """The criteria met, if the screen was positive."""
    ranking: Ranking
    rise: float | None
    """The highest chance that any one order's result makes the patient need attention."""
    question: Question = Question.WITHIN_4_HOURS
    organs: tuple[OrganValue, ...] | None = None
    """The values behind a positive screen."""
    excused: tuple[str, ...] = ()
    """The criteria that only the patient's history kept from being met."""

    @property
    def status(self) -> Status:
        return status_of(self.tier, self.flags, self.screen)


@dataclass(frozen=True)
class StoredAssessment:
    id: int
    kind: AssessmentKind
    inputs: AssessmentInputs
    result: AssessmentResult

    def snapshot(self, unit: str | None, encounter_id: str | None) -> RiskSnapshot:
        said = self.result
        state = {
            "tier": said.tier,
            "risk": said.risk,
            "flags": said.flags,
            "screen": bool(said.screen),
            "organs": said.organs,
            "question": said.question,
        }
        return RiskSnapshot.model_validate(state | {"unit": unit, "encounter_id": encounter_id})


_KEYS = TypeAdapter(tuple[str, ...])
_ORGANS = TypeAdapter[tuple[OrganValue, ...] | None](tuple[OrganValue, ...] | None)
_COLUMNS = tuple(assessments.c.keys())
_INPUTS, _RESULT = ([f.name for f in fields(kind)] for kind in (AssessmentInputs, AssessmentResult))
_FROM_STORED: dict[str, Callable[[Any], Any]] = {
    "kind": AssessmentKind,
    "gap": lambda gap: gap and Gap(gap),
    "tier": Tier,
    "ranking": Ranking,
    "area": Area,
    "history": lambda history: MedicalHistory.model_validate(history) if history else NO_HISTORY,
    "question": Question,
    "organs": _ORGANS.validate_python,
    **dict.fromkeys(("screen", "orders", "flags", "excused"), _KEYS.validate_python),
}
_ADD = Statement(assessments.insert().returning(assessments.c.id))
_GIVE_UP_HOURS = Statement(
    assessments.update()
    .where(among(assessments.c.patient, "patients"))
    .where(assessments.c.scheduled_hour == bindparam("hour"))
    .values(scheduled_hour=None)
)
_BY_ID = Statement(select(assessments).where(assessments.c.id == bindparam("id")))
_BETWEEN = (
    select(assessments)
    .where(
        assessments.c.patient == bindparam("patient"),
        assessments.c.at.between(bindparam("since"), bindparam("until")),
    )
    .order_by(assessments.c.at, assessments.c.id)
)
_FIRST_RISK = Statement(
    _BETWEEN.with_only_columns(assessments.c.at, assessments.c.risk)
    .where(assessments.c.risk.is_not(None), assessments.c.model == bindparam("model"))
    .where(assessments.c.question == bindparam("question"))
    .limit(1)
)


def add(
    db: Connection, made: Sequence[tuple[AssessmentKind, AssessmentInputs, AssessmentResult]]
) -> list[StoredAssessment]:
    hourly = [inputs for kind, inputs, _ in made if kind is not AssessmentKind.UPDATE]
    # Any earlier assessment gives up its claim to the hour, because a clock that ran ahead may have
    # scored this hour before it came.
    for hour in {inputs.at for inputs in hourly}:
        theirs = [inputs.patient for inputs in hourly if inputs.at == hour]
        _GIVE_UP_HOURS.run(db, {"patients": theirs, "hour": hour})
    rows = [
        vars(inputs)
        | vars(result)
        | {"kind": kind, "scheduled_hour": None if kind is AssessmentKind.UPDATE else inputs.at}
        | {"history": inputs.history.model_dump(mode="json", exclude_defaults=True) or None}
        | {"organs": _ORGANS.dump_python(result.organs, mode="json")}
        for kind, inputs, result in made
    ]
    return [
        StoredAssessment(_ADD.scalar(db, row), *each) for row, each in zip(rows, made, strict=True)
    ]


def get(db: Connection, assessment: int) -> StoredAssessment:
    if not (rows := _BY_ID.rows(db, {"id": assessment})):
        raise NoResultFound(f"there is no assessment {assessment}")
    return _from_row(rows[0])


def first_risk(
    db: Connection, like: StoredAssessment, since: datetime, until: datetime
) -> tuple[datetime, float] | None:
    """Returns the time and value of the patient's first risk between `since` and `until`.

    Only risks from the same model as `like`, and for the same question, are considered.
    """
    which = {"patient": like.inputs.patient, "model": like.inputs.model, "since": since}
    which |= {"until": until, "question": like.result.question}
    return next(iter(_FIRST_RISK.rows(db, which)), None)


def between(
    db: Connection, patient: int, since: datetime, until: datetime
) -> list[StoredAssessment]:
    rows = db.execute(_BETWEEN, {"patient": patient, "since": since, "until": until})
    return [_from_row(row) for row in rows]


def delete(db: Connection, assessment: int) -> None:
    db.execute(assessments.delete().where(assessments.c.id == assessment))


def _from_row(row: Sequence[Any]) -> StoredAssessment:
    values = dict(zip(_COLUMNS, row, strict=True))
    for name, convert in _FROM_STORED.items():
        values[name] = convert(values[name])
    inputs, result = (map(values.__getitem__, names) for names in (_INPUTS, _RESULT))
    return StoredAssessment(
        values["id"], values["kind"], AssessmentInputs(*inputs), AssessmentResult(*result)
    )
