"""Recomputes past assessments from the database alone, and compares them with the audit trail."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from operator import attrgetter
from typing import cast

from sqlalchemy import Connection

from sepsis_cds.audit.recommendation import records_of
from sepsis_cds.audit.selection import Selection, users_named
from sepsis_cds.config.clinical import SiteRules
from sepsis_cds.scoring import findings
from sepsis_cds.scoring.recent import Known, stored_window
from sepsis_cds.store import artefacts, assessments, patients
from sepsis_cds.store.assessments import AssessmentResult
from sepsis_cds.store.audit_records import (
    WITH_A_CARD,
    about,
    between,
    by_user,
    containing,
    of_card,
    of_kind,
)
from sepsis_cds.trail import Sealed, records
from sepsis_cds.trail.events import AssessmentMade, HookAnswered, MortalityAssessed
from sepsis_engine.assessor import Assessor
from sepsis_engine.model import Model
from sepsis_engine.mortality.model import MortalityModel, Prognosis
from sepsis_engine.orders import Order, Ranking, rank_by_variance

TOLERANCE = 1e-5
"""Risks this close count as equal, since ONNX Runtime's last digits vary between hosts."""


Replayable = Sealed[AssessmentMade] | Sealed[MortalityAssessed]


@dataclass(frozen=True)
class Replayed:
    record: Replayable
    """The audit record of the original assessment."""
    again: AssessmentResult | Prognosis | None
    values: int
    differences: tuple[str, ...]


def chosen(db: Connection, selection: Selection) -> Iterator[Replayable]:
    """Yields the records of the assessments to replay.

    If the selection names a user or a card, or asks for cards only, these are the assessments
    behind the matching hook calls.
    """
    conditions = between(selection.since, selection.until)
    if selection.patient:
        conditions.append(about(patients.family(db, selection.patient)))
    calls = [WITH_A_CARD] * selection.cards_only
    calls += [by_user(*users_named(db, selection.user_id))] if selection.user_id else []
    calls += [of_card(records_of(db, selection.card)[0].card or "")] if selection.card else []
    if not calls:
        kinds = of_kind(AssessmentMade.KIND, MortalityAssessed.KIND)
        yield from cast(Iterator[Replayable], records.read(db, kinds, *conditions))
    for call in records.read_kind(HookAnswered, db, *calls, *conditions) if calls else ():
        if call.event.assessment:
            yield record_of(db, call.event.assessment, call.patient)


def record_of(db: Connection, assessment: int, patient: int | None) -> Sealed[AssessmentMade]:
    starting = containing(f'{{"id":{assessment},')
    if record := records.newest(AssessmentMade, db, about([patient]), starting):
        return record
    raise LookupError(assessment)


class Replayer:
    def __init__(self, db: Connection) -> None:
        self._db = db
        self._intact = artefacts.intact(db)
        self._model = lru_cache(maxsize=4)(partial(artefacts.load_model, db, kind=Model))
        self._mortality = lru_cache(maxsize=4)(
            partial(artefacts.load_model, db, kind=MortalityModel)
        )
        self._assessor = lru_cache(maxsize=256)(self._load_assessor)
        self._config = lru_cache(maxsize=8)(self._load_config)

    def replay(self, record: Replayable) -> Replayed:
        """Recomputes one assessment, and lists how the result differs from the original.

        The comparison is with the sealed audit record, since the table row could have been edited.
        """
        if isinstance(made := record.event, MortalityAssessed):
            return self._replay_mortality(record, made)
        inputs = assessments.get(self._db, made.id).inputs
        kept = (self._intact.get(inputs.model), self._intact.get(inputs.config))
        assessor = (
            self._assessor(made.model, made.config, made.unit)
            if kept == (made.model, made.config)
            else None
        )
        if assessor is None:
            return Replayed(record, None, 0, ("the model, mapping or settings kept for it",))
        hours = assessor.model.manifest.window_hours
        known = stored_window(self._db, inputs.patient, inputs.revision, inputs.at, hours)
        finding = assessor.find(findings.case_of(inputs, known.chart), inputs.gap)
        again, estimate = findings.result_of(finding), finding.assessment.estimate
        if made.ranking is Ranking.VARIANCE:
            ranked = rank_by_variance(estimate.uncertainty, assessor.orders) if estimate else ()
            again = replace(again, orders=tuple(order.key for order in ranked))
        facts = attrgetter(
            "patient",
            "revision",
            "age",
            "sex",
            "gap",
            "at",
            "icu_kind",
            "hours_before_icu",
            "area",
            "unit",
        )
        same = {
            "the patient's age, sex, unit or time": facts(inputs) == facts(made),
            "the patient's history": inputs.history == made.history,
            **_same_risk(again, known, made),
            "the question": again.question == made.question,
            "what the history excused": set(again.excused) == set(made.excused),
            "the orders": again.orders == made.orders,
            "the red flags": set(again.flags) == set(made.flags),
            "the sepsis screen": set(again.screen) == set(made.screen),
        }
        return Replayed(record, again, known.values, _differing(same))

    def _replay_mortality(self, record: Replayable, made: MortalityAssessed) -> Replayed:
        assert record.patient
        if made.model not in self._intact.values():
            return Replayed(record, None, 0, ("the model kept for it",))
        model = self._mortality(made.model)
        hours = model.manifest.window_hours
        known = stored_window(self._db, record.patient, made.revision, made.at, hours)
        again = findings.prognosis(model, known.chart, made.at, made.age, made.sex)
        return Replayed(record, again, known.values, _differing(_same_risk(again, known, made)))

    def _load_assessor(self, model: str, digest: str, unit: str | None) -> Assessor | None:
        if (config := self._config(digest)) is None:
            return None
        rules, orderable = config
        return Assessor(self._model(model), rules.of(unit), orderable)

    def _load_config(self, digest: str) -> tuple[SiteRules, list[Order]] | None:
        """Loads the rules and tests of stored settings, or None if their mapping is damaged.

        The mapping is only checked and not loaded, because readings are stored already mapped.
        """
        config = artefacts.load_json(self._db, digest)
        if config["mapping"] not in self._intact.values():
            return None
        kept = (config["catalogue"]["orders"][key] for key in config["orderable"])
        orderable = [Order(**{name: each[name] for name in Order.model_fields}) for each in kept]
        return SiteRules.from_json(config), orderable


def _same_risk(
    again: AssessmentResult | Prognosis,
    known: Known,
    then: AssessmentMade | MortalityAssessed,
) -> dict[str, bool]:
    return {
        "the values used": known.fingerprint == then.readings,
        "the risk": _close(again.risk, then.risk),
        "the range": _close(again.low, then.low) and _close(again.high, then.high),
        "the tier": (again.tier, again.why_unknown) == (then.tier, then.why_unknown),
    }


def _differing(same: Mapping[str, bool]) -> tuple[str, ...]:
    return tuple(what for what, is_so in same.items() if not is_so)


def _close(again: float | None, then: float | None) -> bool:
    return again is then if again is None or then is None else abs(again - then) <= TOLERANCE
