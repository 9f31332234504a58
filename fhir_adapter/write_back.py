"""Writes a score to the chart exactly once, as a RiskAssessment or a flowsheet Observation."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta

from fhir_adapter.client import FhirClient, search_time
from fhir_adapter.config import EhrConfig, FlowsheetWriteBack, Vendor, WriteBackTarget
from fhir_adapter.datatypes import HL7, Resource, child, codes, instant, objects
from fhir_adapter.http import retrying
from fhir_adapter.pacing import Deadline
from sepsis_engine import HOUR
from sepsis_engine.assessment import Question, Tier
from sepsis_engine.status import Status, status_of
from sepsis_engine.uncertainty import Band

NOT_ASSESSED = "Not assessed"
RED_FLAG = "Red flag"
SCREEN_POSITIVE = "Sepsis screen positive"
UNVALIDATED = {
    Question.WITHIN_4_HOURS: "The model has not been validated on this kind of unit.",
    Question.THIS_VISIT: "The emergency risk has not been validated at this hospital.",
}
LEVELS = {status: level for level, status in enumerate(reversed(list(Status)[:-1]), 1)}
LEVELS[Status.UNKNOWN] = 99
"""The number for each status, for a flowsheet row that takes only numbers.

An unknown status is 99, because 0 would read as no risk at all.
"""

_HORIZON = 4 * HOUR
_WORDS = {Status.RED_FLAG: RED_FLAG, Status.SCREEN_POSITIVE: SCREEN_POSITIVE}
_MODEL_SYSTEM = "urn:sepsis-cds:model"
_PERFORMER_FUNCTION = "http://hl7.org/fhir/StructureDefinition/event-performerFunction"
_URI = "urn:ietf:rfc:3986"
_LIKELIHOOD = {Tier.LOW: "low", Tier.MEDIUM: "moderate", Tier.HIGH: "high"}


@dataclass(frozen=True)
class WriteBack:
    id: str
    """A UUID that stays the same however often this write-back is tried."""
    patient_id: str
    encounter_id: str | None
    at: datetime
    model: str
    tier: Tier
    risk: float | None = None
    band: Band | None = None
    reason: str | None = None
    """Why there is no score."""
    flags: tuple[str, ...] = ()
    """The labels of the red flags that are raised."""
    screen: tuple[str, ...] = ()
    """The labels of the organ dysfunctions, if the screen is positive."""
    unvalidated: bool = False
    """Whether the model has not been validated on the patient's unit."""
    question: Question = Question.WITHIN_4_HOURS

    @property
    def status(self) -> Status:
        return status_of(self.tier, self.flags, self.screen)

    @property
    def percent(self) -> float | None:
        """Returns the risk to write as a percentage, or None if there is no risk to write.

        A risk below the high tier is also withheld beside a red flag or a positive screen, where it
        would falsely reassure.
        """
        reassures = self.status.needs_attention and self.tier is not Tier.HIGH
        if self.risk is None or self.tier is Tier.UNKNOWN or reassures:
            return None
        return round(100 * self.risk, 1)

    @property
    def words(self) -> str:
        """Returns the text that is written when `percent` is None."""
        return _WORDS.get(self.status, NOT_ASSESSED)

    @property
    def remark(self) -> str:
        flags = "".join(f"{RED_FLAG}: {label}. " for label in self.flags)
        if self.screen:
            flags += f"{SCREEN_POSITIVE}: {', '.join(self.screen).lower()}. "
        if self.percent is None:
            why = f": {self.reason.rstrip('.')}" if self.reason else ""
            return flags.strip() or f"{NOT_ASSESSED}{why}. This does not mean low risk."
        band = f" (95% band {self.band.low:.1%} to {self.band.high:.1%})" if self.band else ""
        risk = f"Risk {self.question.explanation}: {self.percent}%{band}, {self.tier} tier."
        return f"{flags}{risk}" + f" {UNVALIDATED[self.question]}" * self.unvalidated


def write_once(client: FhirClient, config: EhrConfig, score: WriteBack, deadline: Deadline) -> None:
    """Writes a score to the chart unless it is already there.

    Every attempt searches first, since an earlier attempt may have succeeded without its reply
    arriving.
    """
    target = config.write_back
    if target is None:
        return

    def attempt() -> None:
        if target.kind == "flowsheet":
            observation = flowsheet_observation(score, target, config.vendor)
            if not _in_flowsheet(client, target, score, observation, deadline):
                client.create(observation, deadline)
        elif not _among_assessments(client, score, deadline):
            # The condition also covers two replicas that both looked and found nothing.
            client.create(risk_assessment(score), deadline, f"identifier={_token(score)}")

    retrying(attempt, deadline)


def is_own_output(resource: object, target: WriteBackTarget | None) -> bool:
    if any(code.startswith(f"{_MODEL_SYSTEM}|") for code in codes(child(resource, "method"))):
        return True
    # Epic keeps only the value and the row, so our own output is recognised by its row.
    if target is None or target.kind != "flowsheet":
        return False
    return f"{target.system}|{target.row}" in codes(child(resource, "code"))


def risk_assessment(score: WriteBack) -> Resource:
    sepsis = _concept("http://snomed.info/sct", "91302008", "Sepsis")
    prediction: Resource = {"outcome": sepsis, "rationale": score.remark}
    if score.percent is None:
        prediction["qualitativeRisk"] = {"text": score.words}
    else:
        likelihood = _LIKELIHOOD[score.tier]
        prediction |= {
            "probabilityDecimal": score.percent,
            "qualitativeRisk": _concept(f"{HL7}/risk-probability", likelihood, score.tier.value),
        }
        if score.question is Question.WITHIN_4_HOURS:
            prediction["whenPeriod"] = {"end": search_time(score.at + _HORIZON)}
    fields = {"occurrenceDateTime": search_time(score.at), "prediction": [prediction]}
    return _validated("RiskAssessment", _common(score) | fields)


def flowsheet_observation(score: WriteBack, target: FlowsheetWriteBack, vendor: Vendor) -> Resource:
    """Builds the flowsheet Observation for a score.

    Oracle Health takes only quantities, so there the row holds the status's number from `LEVELS`.
    """
    fields: Resource = {
        "category": [_concept(f"{HL7}/observation-category", "vital-signs", "Vital Signs")],
        "code": _concept(target.system, target.row, "Sepsis risk"),
        "effectiveDateTime": search_time(score.at),
        "note": [{"text": score.remark}],
    }
    if target.performer:
        function = _concept(f"{HL7}/v3-ParticipationType", "PPRF", "primary performer")
        role = {"url": _PERFORMER_FUNCTION, "valueCodeableConcept": function}
        fields["performer"] = [{"reference": target.performer, "extension": [role]}]
    if vendor == "oracle":
        fields["valueQuantity"] = {"value": LEVELS[score.status]}
    elif score.percent is None:
        fields["valueString"] = score.words
    else:
        unit = {"unit": "%", "system": "http://unitsofmeasure.org", "code": "%"}
        fields["valueQuantity"] = {"value": score.percent, **unit}
    return _validated("Observation", _common(score) | fields)


def _common(score: WriteBack) -> Resource:
    # The EHR's ids appear only inside references, where FHIR's 64-character limit does not apply.
    encounter = {"reference": f"Encounter/{score.encounter_id}"} if score.encounter_id else None
    return {
        "identifier": [{"system": _URI, "value": f"urn:uuid:{score.id}"}],
        "status": "final",
        "method": _concept(_MODEL_SYSTEM, score.model, "sepsis-cds"),
        "subject": {"reference": f"Patient/{score.patient_id}"},
        "encounter": encounter,
    }


def _concept(system: str, code: str, text: str) -> Resource:
    return {"coding": [{"system": system, "code": code}], "text": text}


def _validated(resource_type: str, fields: Resource) -> Resource:
    # The import is here because it is slow, and most sites never write back.
    from fhir.resources.R4B import get_fhir_model_class

    model = get_fhir_model_class(resource_type).model_validate(fields)
    resource: Resource = json.loads(model.model_dump_json())
    return resource


def _token(score: WriteBack) -> str:
    return f"{_URI}|urn:uuid:{score.id}"


def _among_assessments(client: FhirClient, score: WriteBack, deadline: Deadline) -> bool:
    query = [("identifier", _token(score))]
    found = client.search_chart("RiskAssessment", score.patient_id, query, deadline)
    return any(
        identifier.get("value") == f"urn:uuid:{score.id}"
        for assessment in found.whole()
        for identifier in objects(assessment.get("identifier"))
    )


def _in_flowsheet(
    client: FhirClient,
    target: FlowsheetWriteBack,
    score: WriteBack,
    new: Resource,
    deadline: Deadline,
) -> bool:
    """Returns whether the flowsheet row already holds this score.

    An EHR may drop the seconds, so an equal value at the start of the same minute also counts.
    """
    second = score.at.replace(microsecond=0)
    minute = second.replace(second=0)
    query = [
        ("category", "vital-signs"),
        ("date", f"ge{search_time(minute)}"),
        ("date", f"le{search_time(minute + timedelta(minutes=1))}"),
    ]
    for filed in client.search_chart("Observation", score.patient_id, query, deadline).whole():
        time = instant(filed.get("effectiveDateTime"), None)
        same = time == second or (time == minute and _value_in(filed) == _value_in(new))
        if same and is_own_output(filed, target):
            return True
    return False


def _value_in(observation: Resource) -> float | str:
    """Returns a filed value as a number, however the EHR writes it, or else as lower-case text."""
    written = child(observation, "valueQuantity", "value")
    try:
        return float(str(observation.get("valueString", written)).rstrip("% "))
    except ValueError:
        return str(observation.get("valueString")).casefold()
