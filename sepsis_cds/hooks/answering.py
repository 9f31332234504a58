"""One hook call, from request to cards. No card is sent before its record is committed."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Connection

from cds_hooks.config import Answer, Mode
from cds_hooks.context import AlertContext
from cds_hooks.feedback import Feedback
from cds_hooks.order_plan import covered, with_signed
from cds_hooks.policy import Decision, Rule, decide
from cds_hooks.requests import Call
from sepsis_cds.config.settings import Settings
from sepsis_cds.hooks.context import alert_context
from sepsis_cds.hooks.gathering import Gatherer, NoDataError
from sepsis_cds.hooks.responses import record_feedback
from sepsis_cds.ingest import answers
from sepsis_cds.ingest.answers import Given
from sepsis_cds.ingest.recording import Recorder
from sepsis_cds.metrics import Metrics
from sepsis_cds.store import Database, PatientState, cards, patients, staff
from sepsis_cds.store.assessments import StoredAssessment
from sepsis_cds.trail import Chain, Entry
from sepsis_cds.trail.events import HookAnswered
from sepsis_engine import Clock

_MOST_MET = 20_000
_NO_CARDS = b'{"cards":[]}'
_SIGNING_TAKES = timedelta(seconds=20)


@dataclass(frozen=True)
class Answerer:
    settings: Settings
    database: Database
    chain: Chain
    clock: Clock
    metrics: Metrics
    gatherer: Gatherer
    recorder: Recorder
    _met: set[str] = field(default_factory=set)

    def answer(self, call: Call, caller: str | None, notice: str | None) -> bytes:
        """The reply's body."""
        self._meet(call.user_id)
        try:
            patient, assessable = self.gatherer.gather(call)
        except NoDataError as error:
            with self.database.writing() as db:
                key = patients.ensure(db, call.patient_id)
                self._audit(db, self.clock(), call, caller, key, rule="no_data", why=str(error))
            raise
        mode = self.settings.mode_of(patient.unit)
        self.metrics.last_hook.labels(patient.unit or "").set(self.clock().timestamp())
        if not assessable:
            rule = Rule.UNIT_OFF if mode is Mode.OFF else Rule.NOT_ADMITTED
            outcome = {"rule": rule, "mode": mode, "unit": patient.unit}
            with self.database.writing() as db:
                self._audit(db, self.clock(), call, caller, patient.key, **outcome)
            return _NO_CARDS
        stored = self.recorder.current(patient)
        if self.recorder.is_quiet(patient, stored, self.clock()):
            # Most calls end here, with no need of the model or of anyone's past responses.
            with self.database.writing() as db:
                self._conclude(db, call, caller, patient, stored, Decision(Rule.BELOW_HIGH))
            return _NO_CARDS
        finding = self.recorder.scorer.recall(stored.inputs)
        with self.database.writing() as db:
            # Two clicks at once must each see the other's card.
            locked, now = patients.lock(db, patient.key), self.clock()
            patient = patient._replace(episode=locked.episode, signed=locked.signed)
            context = alert_context(self.settings, now, db, call, patient, stored, finding, notice)
            decision = decide(context, self.recorder.scorer.sites[stored.inputs.model])
            # Built first, so that a card is on record as shown only if it can be sent.
            reply = to_json({"cards": [decision.shown.json] if decision.shown else []})
            if decision.card:
                cards.add(db, decision.card, context, stored)
            self._conclude(db, call, caller, patient, stored, decision, context)
        if decision.card:
            self.metrics.cards.labels(decision.card.topic, mode).inc()
        return reply

    def take_feedback(self, item: Feedback, caller: str | None) -> str | None:
        """What the clinician should be told, if their answer did not do all that it would have."""
        now = self.clock()
        with self.database.writing() as db:
            taken = record_feedback(db, item, caller, self.settings.alerts, now)
            self.chain.append(db, now, taken.entries)
        return taken.note

    def _meet(self, user_id: str) -> None:
        if user_id not in self._met:
            with self.database.writing_one() as db:
                staff.meet(db, user_id, self.clock())
            if len(self._met) >= _MOST_MET:
                self._met.clear()
            self._met.add(user_id)

    def _note_signing(
        self,
        db: Connection,
        call: Call,
        key: int,
        stored: StoredAssessment,
        warned: bool,
        now: datetime,
    ) -> list[Entry]:
        """Once signed they are no longer drafts, and only a poll can say that they are active."""
        patient, site = patients.lock(db, key), self.recorder.scorer.sites[stored.inputs.model]
        episode = patient.episode
        due = {"bundle_due": now} if episode and episode.confirmed else {}
        patients.change(db, key, signed=with_signed(patient.signed, call, now, site), **due)
        patients.read_context_by(db, key, now + _SIGNING_TAKES)
        if not (
            warned
            and episode
            and any(site.catalogue.orders[k].protocol for k in covered(call.drafted, site))
        ):
            return []
        seen = stored.snapshot(patient.unit, patient.encounter_id)
        given = Given(Answer.ACKNOWLEDGED, call.user_id, "orders", now, stored.id, seen, now)
        return answers.take(db, patient, given, site.alerts, now).entries

    def _conclude(
        self,
        db: Connection,
        call: Call,
        caller: str | None,
        patient: PatientState,
        stored: StoredAssessment,
        decision: Decision,
        context: AlertContext | None = None,
    ) -> None:
        now, card = context.now if context else self.clock(), decision.card
        warned = decision.shown is not None or decision.rule is Rule.ALREADY_SEEN
        answered = (
            self._note_signing(db, call, patient.key, stored, warned, now) if call.signing else []
        )
        self._audit(
            *(db, now, call, caller, patient.key),
            rule=decision.rule,
            mode=self.settings.mode_of(patient.unit),
            unit=patient.unit,
            assessment=stored.id,
            model=self.recorder.scorer.hashes[stored.inputs.model],
            shown=decision.shown is not None,
            card=card and card.json,
            snapshot=card and context and context.snapshot,
            orders=card and card.orders,
            suppressed=decision.suppressed and decision.suppressed.json["summary"],
            snooze_broken_by=decision.snooze_broken_by,
        )
        self.chain.append(db, now, answered)

    def _audit(
        self, db: Connection, at: datetime, call: Call, caller: str | None, key: int, **outcome: Any
    ) -> None:
        active = self.recorder.scorer.active
        event = HookAnswered(
            hook=call.hook,
            instance=call.instance,
            caller=caller,
            patient_id=call.patient_id,
            encounter_id=call.encounter_id,
            epic=dict(call.epic),
            drafted=call.drafted,
            config=active.config.hash,
            **{"model": active.model.hash}
            | outcome
            | ({"signing": call.signing} if call.signing else {}),
        )
        uuid = event.card["uuid"] if event.card else None
        self.chain.append(db, at, [Entry(event, key, call.user_id, uuid)])
