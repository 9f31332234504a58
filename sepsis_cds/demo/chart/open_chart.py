"""One patient's open chart. It reaches the service only as an EHR would, over HTTP."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any
from uuid import uuid4

import httpx

from cds_hooks.prefetch import PREFETCH
from cds_hooks.requests import Hook
from cds_hooks.warning_log import Answered, WarningLog
from fhir_adapter.datatypes import LOINC
from sepsis_cds.demo.ehr import SimulatedEhr
from sepsis_cds.demo.ehr.records import PatientRecord, PlacedOrder
from sepsis_cds.demo.ward import MEDICATIONS
from sepsis_engine import Reading
from sepsis_engine.orders import ORDERS

Card = dict[str, Any]

CULTURES = ORDERS["blood_cultures"].loinc

_TOO_OLD = "That card is too old to answer. Open the chart again."
_TURNAROUND = timedelta(seconds=4)


@dataclass
class OpenChart:
    ehr: SimulatedEhr
    base_url: str
    hooks: httpx.Client
    record: PatientRecord
    user: str
    warnings: Callable[[], WarningLog]
    """A function that returns the warning log, in which a new answer prompts a new hook call."""
    drafts: dict[str, str] = field(default_factory=dict)
    """Each unsigned order's name, by its LOINC code or its key in MEDICATIONS."""
    cards: list[Card] = field(default_factory=list)
    hook: Hook = Hook.PATIENT_VIEW
    """The hook whose call returned `cards`."""
    awaiting: bool = False
    note: str | None = None
    """The service's remark on the last answer, set if that answer did not have its full effect."""
    _shown: deque[Card] = field(default_factory=lambda: deque(maxlen=200))
    """The cards shown recently, which stay answerable because another tab may still display one."""
    _answers_shown: int = 0

    def view(self) -> None:
        self._call(Hook.PATIENT_VIEW)

    def pick(self, loinc: str, name: str) -> None:
        """Drafts an order and calls order-select or, if it is already drafted, removes it."""
        if not self.drafts.pop(loinc, None):
            self.drafts[loinc] = name
            self._call(Hook.ORDER_SELECT, selections=[f"{_type_of(loinc)}/draft-{loinc}"])

    def accept(self, suggestion_uuid: str) -> None:
        self.note = _TOO_OLD
        for card in list(self._shown):
            for suggestion in card.get("suggestions", ()):
                if suggestion["uuid"] == suggestion_uuid:
                    self._respond(card, "accepted", acceptedSuggestions=[{"id": suggestion_uuid}])
                    code = suggestion["actions"][0]["resource"]["code"]
                    self.drafts[code["coding"][0]["code"]] = code["text"]

    def override(self, card_uuid: str, code: str) -> None:
        self.note = _TOO_OLD
        for card in (each for each in list(self._shown) if each["uuid"] == card_uuid):
            for reason in card.get("overrideReasons", ()):
                if reason["code"] == code:
                    self._respond(card, "overridden", overrideReason={"reason": reason})
        self.view()

    def sign(self) -> None:
        if self.drafts:
            self._call(Hook.ORDER_SIGN)
            for loinc, name in self.drafts.items():
                if loinc in MEDICATIONS:
                    self.ehr.start_medication(self.record.patient.id, name)
                else:
                    self.ehr.order_lab(self.record.patient.id, loinc, name, _TURNAROUND)
            self.drafts, self.awaiting = {}, True

    def check(self) -> None:
        """Views the chart afresh once results are in, or someone has answered elsewhere."""
        due = (order.resulted for order in self.record.lab_orders if order.resulted)
        if self.awaiting and all(resulted <= self.ehr.clock() for resulted in due):
            self.awaiting = False
            self.view()
        elif self._answers() != self._answers_shown:
            self.view()

    def medications(self) -> list[tuple[str, bool]]:
        """Returns the ordered medications, newest first, each with whether it has been given."""
        given, now = {dose.name for dose in self.record.doses}, self.ehr.clock()
        ordered = (name for name, start in reversed(self.record.medications) if start <= now)
        return [(name, name in given) for name in dict.fromkeys(ordered)]

    def signed(self) -> list[tuple[PlacedOrder, list[Reading]]]:
        """Returns the signed lab orders, newest first, each with the results that are back."""
        known = self.ehr.truth(self.record.patient.id)
        return [
            (order, [r for r in known if (r.time, r.known) == (order.ordered, order.resulted)])
            for order in reversed(self.record.lab_orders)
        ]

    def tasks(self) -> list[str]:
        """Returns the names of the orders that a nurse has yet to carry out."""
        record, now = self.record, self.ehr.clock()
        drawn = max((at for at in record.cultures if at <= now), default=None)
        cultures = (
            o.display
            for o in record.lab_orders
            if o.loinc == CULTURES and not (drawn and drawn >= o.ordered)
        )
        given = {dose.name for dose in record.doses}
        doses = (name for name, start in record.medications if start <= now and name not in given)
        return list(dict.fromkeys((*cultures, *doses)))

    def carry_out(self, task: str) -> None:
        if task == ORDERS["blood_cultures"].label and task in self.tasks():
            self.ehr.draw_cultures(self.record.patient.id)
        elif task in self.tasks():
            self.ehr.give(self.record.patient.id, task, by_line=True)

    def _answers(self) -> int:
        return sum(isinstance(fact, Answered) for fact in self.warnings().facts)

    def _call(self, hook: Hook, **more: object) -> None:
        self._answers_shown = self._answers()
        encounter = self.ehr.dialect.encounters(self.record, self.ehr.clock())[-1]
        ids = {"patientId": self.record.patient.id, "encounterId": encounter["id"]}
        prefetch = {}
        for key, query in PREFETCH.items():
            for name, value in ids.items():
                query = query.replace(f"{{{{context.{name}}}}}", value)
            prefetch[key] = self.ehr.prefetch(query)
        if hook is not Hook.PATIENT_VIEW:
            entries = [{"resource": self._draft(*each)} for each in self.drafts.items()]
            more["draftOrders"] = {"resourceType": "Bundle", "type": "collection", "entry": entries}
        call = {
            "hook": hook,
            "hookInstance": str(uuid4()),
            "fhirServer": self.base_url,
            "context": {"userId": self.user, **ids, **more},
            "prefetch": prefetch,
        }
        self.cards = self.hooks.post(hook, json=call).raise_for_status().json()["cards"]
        self.hook = hook
        self._shown += self.cards

    def _draft(self, loinc: str, name: str) -> dict[str, object]:
        code = {"code": {"coding": [{"system": LOINC, "code": loinc}], "text": name}}
        return ({"medicationCodeableConcept": {"text": name}} if loinc in MEDICATIONS else code) | {
            "resourceType": _type_of(loinc),
            "id": f"draft-{loinc}",
            "status": "draft",
            "intent": "order",
            "subject": {"reference": f"Patient/{self.record.patient.id}"},
        }

    def _respond(self, card: Card, outcome: str, **details: object) -> None:
        at = self.ehr.clock().isoformat()
        item = {"card": card["uuid"], "outcome": outcome, "outcomeTimestamp": at, **details}
        reply = self.hooks.post(f"{self.hook}/feedback", json={"feedback": [item]})
        self.note = next(iter(reply.raise_for_status().json().get("notes", ())), None)


def _type_of(order: str) -> str:
    return "MedicationRequest" if order in MEDICATIONS else "ServiceRequest"
