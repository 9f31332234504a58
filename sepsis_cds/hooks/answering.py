"""One hook call, from request to cards. No card is sent before its record is committed."""

from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json

from cds_hooks.config import Answer, Mode
from cds_hooks.context import AlertContext
from cds_hooks.order_plan import covered, with_signed
from cds_hooks.policy import Decision, Rule, decide
from cds_hooks.requests import Call
from sepsis_cds.hooks.context import alert_context
from sepsis_cds.hooks.gathering import Gatherer, NoDataError
from sepsis_cds.metrics import Metrics
from sepsis_cds.state.events import AnswerGiven, OrdersSigned
from sepsis_cds.state.runner import Runner, Transaction
from sepsis_cds.state.scores import gets_no_card
from sepsis_cds.store import PatientState, cards, patients, staff
from sepsis_cds.store.assessments import StoredAssessment
from sepsis_cds.trail import Entry
from sepsis_cds.trail.events import HookAnswered

_MOST_REMEMBERED = 20_000
_NO_CARDS = b'{"cards":[]}'


@dataclass(frozen=True)
class Answerer:
    runner: Runner
    metrics: Metrics
    gatherer: Gatherer
    _users: set[str] = field(default_factory=set)

    def answer(self, call: Call, caller: str | None, notice: str | None) -> bytes:
        """Answers a hook call, commits its audit record, and returns the reply's JSON body."""
        runner, settings = self.runner, self.runner.setup.settings
        self._remember_user(call.user_id)
        try:
            patient, assessable = self.gatherer.gather(call)
        except NoDataError as error:
            with runner.transaction() as transaction:
                key = patients.ensure(transaction.db, call.patient_id)
                transaction.entries.append(
                    self._entry(call, caller, key, rule="no_data", why=str(error))
                )
            raise
        mode = settings.mode_of(patient.unit, self.runner.clock())
        self.metrics.last_hook.labels(patient.unit or "").set(runner.clock().timestamp())
        if not assessable:
            rule = Rule.UNIT_OFF if mode is Mode.OFF else Rule.NOT_ADMITTED
            entry = self._entry(call, caller, patient.key, rule=rule, mode=mode, unit=patient.unit)
            runner.chain.commit_alone(runner.database, runner.clock(), entry)
            return _NO_CARDS
        patient = runner.current(patient)
        is_quiet = gets_no_card(patient, runner.clock(), runner.setup)
        if is_quiet and not call.signing:
            # Most calls end here, with no need of the model or of anyone's past responses.
            entry = self._decided(call, caller, patient, Decision(Rule.BELOW_HIGH))
            runner.chain.commit_alone(runner.database, runner.clock(), entry)
            return _NO_CARDS
        return self._decide(call, caller, notice, patient, is_quiet)

    def _decide(
        self,
        call: Call,
        caller: str | None,
        notice: str | None,
        patient: PatientState,
        is_quiet: bool,
    ) -> bytes:
        runner, stored, context = self.runner, patient.scores.latest, None
        assert stored
        finding = None if is_quiet else runner.scorer.recall(stored)
        # The patient is locked, so that of two calls at once the second sees the first one's card.
        with runner.transaction([patient.key]) as transaction:
            db = transaction.db
            locked = transaction[patient.key]
            decision = Decision(Rule.BELOW_HIGH)
            if finding:
                patient = patient._replace(warnings=locked.warnings, reads=locked.reads)
                context = alert_context(
                    runner.setup, transaction.now, db, call, patient, finding, notice
                )
                decision = decide(context, runner.setup.site_of(stored))
            # The reply is built first, so that a card is on record as shown only if it can be sent.
            reply = to_json({"cards": [decision.shown.json] if decision.shown else []})
            if decision.card and context:
                cards.add(db, decision.card, context, stored)
            transaction.entries.append(self._decided(call, caller, patient, decision, context))
            if call.signing:
                self._note_signing(transaction, call, stored, decision)
        if decision.card and context:
            self.metrics.cards.labels(decision.card.topic, context.mode).inc()
        return reply

    def _remember_user(self, user_id: str) -> None:
        if user_id not in self._users:
            with self.runner.database.writing_one() as db:
                staff.remember_user(db, user_id, self.runner.clock())
            if len(self._users) >= _MOST_REMEMBERED:
                self._users.clear()
            self._users.add(user_id)

    def _note_signing(
        self, transaction: Transaction, call: Call, stored: StoredAssessment, decision: Decision
    ) -> None:
        """Notes the orders that the clinician is signing.

        Signing the protocol after seeing the warning also acknowledges the warning.
        """
        key = stored.inputs.patient
        now = transaction.now
        site = self.runner.setup.site_of(stored)
        signed = with_signed(transaction[key].reads.signed, call, now, site)
        patient = transaction.apply(key, OrdersSigned(signed)).patient
        is_warned = patient.episode and (decision.shown or decision.rule is Rule.ALREADY_SEEN)
        if is_warned and any(
            site.catalogue.orders[k].protocol for k in covered(call.drafted, site)
        ):
            seen = stored.snapshot(patient.unit, patient.encounter_id)
            transaction.apply(
                key,
                AnswerGiven(Answer.ACKNOWLEDGED, call.user_id, "orders", now, stored.id, seen, now),
            )

    def _decided(
        self,
        call: Call,
        caller: str | None,
        patient: PatientState,
        decision: Decision,
        context: AlertContext | None = None,
    ) -> Entry:
        setup, stored, card = self.runner.setup, patient.scores.latest, decision.card
        assert stored
        return self._entry(
            call,
            caller,
            patient.key,
            rule=decision.rule,
            mode=setup.settings.mode_of(patient.unit, self.runner.clock()),
            unit=patient.unit,
            assessment=stored.id,
            model=setup.hashes[stored.inputs.model],
            shown=decision.shown is not None,
            card=card and card.json,
            snapshot=card and context and context.snapshot,
            orders=card and card.orders,
            suppressed=decision.suppressed and decision.suppressed.json["summary"],
            snooze_broken_by=decision.snooze_broken_by,
        )

    def _entry(self, call: Call, caller: str | None, key: int, **outcome: Any) -> Entry:
        active = self.runner.setup.active
        signing = {"signing": call.signing} if call.signing else {}
        event = HookAnswered(
            hook=call.hook,
            instance=call.instance,
            caller=caller,
            patient_id=call.patient_id,
            encounter_id=call.encounter_id,
            epic=dict(call.epic),
            drafted=call.drafted,
            config=active.config.hash,
            **{"model": active.model.hash, **outcome, **signing},
        )
        return Entry(event, key, call.user_id, event.card["uuid"] if event.card else None)
