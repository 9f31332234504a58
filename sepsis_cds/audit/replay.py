"""Making a past assessment again, from nothing but what the database kept."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from sqlalchemy import Connection

from cds_hooks.red_flags import RedFlags
from engine.model import Model
from engine.mortality.model import MortalityModel, Prognosis
from engine.orders import Order
from engine.readings import Reading
from sepsis_cds.audit import trail
from sepsis_cds.audit.chain import Event
from sepsis_cds.audit.cited import sound_hash
from sepsis_cds.audit.selection import Selection, selected
from sepsis_cds.audit.trail import Sealed, column
from sepsis_cds.monitor import findings, mortality
from sepsis_cds.store import artefacts, assessments
from sepsis_cds.store.assessments import Inputs, Verdict

TOLERANCE = 1e-5
"""ONNX Runtime's last digits vary with its version and the processor."""


@dataclass(frozen=True)
class Replayed:
    record: Sealed
    """The assessment as it was sealed."""
    again: Verdict | Prognosis | None
    values: int
    differences: tuple[str, ...]


@dataclass(frozen=True)
class _Rules:
    hash: str
    flags: RedFlags
    orderable: list[Order]


def chosen(db: Connection, selection: Selection) -> Iterator[Sealed]:
    """The assessments selected, and those behind the calls selected."""
    calls_only = selection.card or selection.user_id or selection.cards_only
    for record in selected(db, selection):
        if calls_only and record.kind == Event.HOOK and "assessment" in record.facts:
            yield record_of(db, record.facts["assessment"], record.patient)
        elif record.kind in (Event.ASSESSMENT, Event.MORTALITY):
            yield record


def record_of(db: Connection, assessment: int, patient: int | None) -> Sealed:
    own = (column.patient == patient) & (column.kind == Event.ASSESSMENT)
    record = trail.newest(db, own, column.body.startswith(f'{{"id":{assessment},'))
    if record is None:
        raise LookupError(assessment)
    return record


class Replayer:
    def __init__(self, db: Connection) -> None:
        self._db = db
        self._model = lru_cache(maxsize=4)(self._load_model)
        self._mortality = lru_cache(maxsize=4)(self._load_mortality)
        self._rules = lru_cache(maxsize=64)(self._load_rules)

    def replay(self, record: Sealed) -> Replayed:
        """It is compared with the sealed record, not with the row that could have been edited."""
        if record.kind == Event.MORTALITY:
            return self._replay_mortality(record)
        facts = record.facts
        inputs = assessments.get(self._db, facts["id"]).inputs
        model, rules = self._model(inputs.model), self._rules(inputs.config)
        kept = (model and model.manifest.content_hash, rules and rules.hash)
        if not (model and rules) or kept != (facts["model"], facts["config"]):
            return Replayed(record, None, 0, ("the model, mapping or settings kept for it",))
        values = findings.known(self._db, inputs, model)
        finding = findings.evaluate(inputs, values, model, rules.flags)
        again = findings.verdict(finding, rules.orderable)
        same = {
            "the patient's age, sex or time": _same_inputs(inputs, record),
            **_same_risk(again, values, record),
            "the orders": list(again.orders) == facts["orders"],
            "the red flags": set(again.flags) == set(facts["flags"]),
            "the mark to measure more often": again.measure_more == facts["measure_more"],
        }
        return Replayed(record, again, len(values), _differing(same))

    def _replay_mortality(self, record: Sealed) -> Replayed:
        assert record.patient
        facts, at = record.facts, record.moment("at")
        if (model := self._mortality(facts["model"])) is None:
            return Replayed(record, None, 0, ("the model kept for it",))
        hours = model.manifest.window_hours
        values = findings.known_at(self._db, record.patient, facts["revision"], at, hours)
        again = mortality.evaluate(model, values, at, facts["age"], facts["sex"])
        return Replayed(record, again, len(values), _differing(_same_risk(again, values, record)))

    def _sound_key(self, digest: str) -> int | None:
        key = artefacts.key_of(self._db, digest)
        return key if key and sound_hash(self._db, key) else None

    def _load_mortality(self, digest: str) -> MortalityModel | None:
        key = self._sound_key(digest)
        return artefacts.load_model(self._db, key, MortalityModel) if key else None

    def _load_model(self, key: int) -> Model | None:
        return artefacts.load_model(self._db, key, Model) if sound_hash(self._db, key) else None

    def _load_rules(self, key: int) -> _Rules | None:
        """Values are stored as the mapping read them, so it need only be there and intact."""
        if not (digest := sound_hash(self._db, key)):
            return None
        config = artefacts.load_json(self._db, key)
        if self._sound_key(config["mapping"]) is None:
            return None
        kept = (config["catalogue"]["orders"][key] for key in config["orderable"])
        orderable = [Order(**{name: each[name] for name in Order.model_fields}) for each in kept]
        return _Rules(digest, RedFlags.model_validate(config["red_flags"]), orderable)


def _same_inputs(inputs: Inputs, record: Sealed) -> bool:
    names = ("patient", "revision", "age", "sex", "gap")
    same = all(getattr(inputs, name) == record.facts[name] for name in names)
    return same and inputs.at == record.moment("at")


def _same_risk(
    again: Verdict | Prognosis, values: Sequence[Reading], record: Sealed
) -> dict[str, bool]:
    facts = record.facts
    return {
        "the values used": findings.fingerprint(values) == facts["readings"],
        "the risk": _close(again.risk, facts["risk"]),
        "the range": _close(again.low, facts["low"]) and _close(again.high, facts["high"]),
        "the tier": (again.tier, again.why_unknown) == (facts["tier"], facts["why_unknown"]),
    }


def _differing(same: Mapping[str, bool]) -> tuple[str, ...]:
    return tuple(what for what, is_so in same.items() if not is_so)


def _close(again: float | None, then: float | None) -> bool:
    return again is then if again is None or then is None else abs(again - then) <= TOLERANCE
