"""Filing a score in the chart, once, as a RiskAssessment or a flowsheet Observation."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta

from engine.assessment import Tier
from engine.clock import HOUR
from engine.doubt import Band
from fhir_adapter.client import FhirClient, Resource, search_time
from fhir_adapter.config import FlowsheetWriteBack, WriteBack
from fhir_adapter.datatypes import HL7, child, codes, instant, objects
from fhir_adapter.pacing import Deadline
from fhir_adapter.wire import retrying

NOT_ASSESSED = "Not assessed"
RED_FLAG = "Red flag"

_HORIZON = 4 * HOUR
_MODEL_SYSTEM = "urn:sepsis-cds:model"
_URI = "urn:ietf:rfc:3986"
_LIKELIHOOD = {Tier.LOW: "low", Tier.MEDIUM: "moderate", Tier.HIGH: "high"}


@dataclass(frozen=True)
class Filing:
    id: str
    """A UUID that stays the same however often this filing is tried."""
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

    @property
    def percent(self) -> float | None:
        """None also where a number would reassure beside a red flag."""
        if (
            self.risk is None
            or self.tier is Tier.UNKNOWN
            or (self.flags and self.tier is not Tier.HIGH)
        ):
            return None
        return round(100 * self.risk, 1)

    @property
    def words(self) -> str:
        """What stands in place of a number."""
        return RED_FLAG if self.flags else NOT_ASSESSED

    @property
    def remark(self) -> str:
        flags = "".join(f"{RED_FLAG}: {label}. " for label in self.flags)
        if self.percent is None:
            why = f": {self.reason.rstrip('.')}" if self.reason else ""
            return flags.strip() or f"{NOT_ASSESSED}{why}. This does not mean low risk."
        band = f" (95% band {self.band.low:.1%} to {self.band.high:.1%})" if self.band else ""
        return f"{flags}Risk of sepsis within 4 hours: {self.percent}%{band}, {self.tier} tier."


def file_once(client: FhirClient, target: WriteBack, filing: Filing, deadline: Deadline) -> None:
    """Every attempt looks before it writes, since the last may have arrived unacknowledged."""

    def attempt() -> None:
        if target.kind == "flowsheet":
            if not _in_flowsheet(client, target, filing, deadline):
                client.create(flowsheet_observation(filing, target), deadline)
        elif not _among_assessments(client, filing, deadline):
            # The condition also covers two replicas that both looked and found nothing.
            client.create(risk_assessment(filing), deadline, f"identifier={_token(filing)}")

    retrying(attempt, deadline)


def is_own_output(resource: object, target: WriteBack | None) -> bool:
    if any(code.startswith(f"{_MODEL_SYSTEM}|") for code in codes(child(resource, "method"))):
        return True
    # Epic keeps the value and the row, and nothing else that would mark it as ours.
    if target is None or target.kind != "flowsheet":
        return False
    return f"{target.system}|{target.row}" in codes(child(resource, "code"))


def risk_assessment(filing: Filing) -> Resource:
    sepsis = _concept("http://snomed.info/sct", "91302008", "Sepsis")
    prediction: Resource = {"outcome": sepsis, "rationale": filing.remark}
    if filing.percent is None:
        prediction["qualitativeRisk"] = {"text": filing.words}
    else:
        likelihood = _LIKELIHOOD[filing.tier]
        prediction |= {
            "probabilityDecimal": filing.percent,
            "qualitativeRisk": _concept(f"{HL7}/risk-probability", likelihood, filing.tier.value),
            "whenPeriod": {"end": search_time(filing.at + _HORIZON)},
        }
    fields = {"occurrenceDateTime": search_time(filing.at), "prediction": [prediction]}
    return _validated("RiskAssessment", _common(filing) | fields)


def flowsheet_observation(filing: Filing, target: FlowsheetWriteBack) -> Resource:
    fields: Resource = {
        "category": [_concept(f"{HL7}/observation-category", "vital-signs", "Vital Signs")],
        "code": _concept(target.system, target.row, "Sepsis risk"),
        "effectiveDateTime": search_time(filing.at),
        "note": [{"text": filing.remark}],
    }
    if filing.percent is None:
        fields["valueString"] = filing.words
    else:
        unit = {"unit": "%", "system": "http://unitsofmeasure.org", "code": "%"}
        fields["valueQuantity"] = {"value": filing.percent, **unit}
    return _validated("Observation", _common(filing) | fields)


def _common(filing: Filing) -> Resource:
    # The EHR's ids appear only inside references, where FHIR's 64-character limit does not apply.
    encounter = {"reference": f"Encounter/{filing.encounter_id}"} if filing.encounter_id else None
    return {
        "identifier": [{"system": _URI, "value": f"urn:uuid:{filing.id}"}],
        "status": "final",
        "method": _concept(_MODEL_SYSTEM, filing.model, "sepsis-cds"),
        "subject": {"reference": f"Patient/{filing.patient_id}"},
        "encounter": encounter,
    }


def _concept(system: str, code: str, text: str) -> Resource:
    return {"coding": [{"system": system, "code": code}], "text": text}


def _validated(resource_type: str, fields: Resource) -> Resource:
    # Imported here, since it is slow to load and most sites never write back.
    from fhir.resources.R4B import get_fhir_model_class

    model = get_fhir_model_class(resource_type).model_validate(fields)
    resource: Resource = json.loads(model.model_dump_json())
    return resource


def _token(filing: Filing) -> str:
    return f"{_URI}|urn:uuid:{filing.id}"


def _among_assessments(client: FhirClient, filing: Filing, deadline: Deadline) -> bool:
    query = [("identifier", _token(filing))]
    found = client.search_chart("RiskAssessment", filing.patient_id, query, deadline)
    return any(
        identifier.get("value") == f"urn:uuid:{filing.id}"
        for assessment in found.whole()
        for identifier in objects(assessment.get("identifier"))
    )


def _in_flowsheet(
    client: FhirClient, target: FlowsheetWriteBack, filing: Filing, deadline: Deadline
) -> bool:
    """A row holds one value for each moment, and may keep only that moment's minute."""
    second = filing.at.replace(microsecond=0)
    minute = second.replace(second=0)
    query = [
        ("category", "vital-signs"),
        ("date", f"ge{search_time(minute)}"),
        ("date", f"le{search_time(minute + timedelta(minutes=1))}"),
    ]
    for filed in client.search_chart("Observation", filing.patient_id, query, deadline).whole():
        time = instant(filed.get("effectiveDateTime"), None)
        same = time == second or (time == minute and _percent_in(filed) == filing.percent)
        if same and is_own_output(filed, target):
            return True
    return False


def _percent_in(observation: Resource) -> float | None:
    written = child(observation, "valueQuantity", "value")
    try:
        return float(str(observation.get("valueString", written)).rstrip("% "))
    except ValueError:
        return None
