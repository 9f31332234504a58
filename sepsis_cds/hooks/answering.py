"""One hook call, from request to cards. No card is sent before its record is committed."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Connection

from cds_hooks.config import Mode
from cds_hooks.context import AlertContext
from cds_hooks.feedback import Feedback
from cds_hooks.policy import Decision, Rule, decide
from cds_hooks.requests import Call, Hook
from sepsis_cds.config.settings import Settings
from sepsis_cds.hooks.context import alert_context
from sepsis_cds.hooks.gathering import Gatherer, NoDataError
from sepsis_cds.hooks.responses import record_feedback
from sepsis_cds.ingest.recording import Recorder
from sepsis_cds.metrics import Metrics
from sepsis_cds.store import Database, PatientState, cards, patients
from sepsis_cds.store.assessments import StoredAssessment
from sepsis_cds.trail import Chain, Entry
from sepsis_cds.trail.events import HookAnswered
from sepsis_engine import Clock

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

    def answer(self, call: Call, caller: str | None, notice: str | None) -> bytes:
        """The reply's body."""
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
            patients.lock(db, patient.key)
            now = self.clock()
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

    def take_feedback(self, item: Feedback, caller: str | None) -> None:
        now = self.clock()
        with self.database.writing() as db:
            self.chain.append(db, now, record_feedback(db, item, caller, self.settings.alerts, now))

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
        if call.hook is Hook.ORDER_SIGN and call.drafted:
            # Once signed they are no longer drafts, and only a poll can say that they are active.
            patients.read_context_by(db, patient.key, now + _SIGNING_TAKES)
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
            **{"model": active.model.hash} | outcome,
        )
        uuid = event.card["uuid"] if event.card else None
        self.chain.append(db, at, [Entry(event, key, call.user_id, uuid)])
