"""Labels for a cohort. What the record lacks gives `unknown` or a refusal, and never `no`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from sepsis_engine.clock import HOUR
from sepsis_engine.errors import InputError
from sepsis_engine.labels import adult_sepsis_event, sepsis3
from sepsis_engine.labels.definitions import Definition
from sepsis_engine.labels.history import History, Label, Sepsis, Verdict
from sepsis_engine.labels.infection import antimicrobials, as_done, cultures
from sepsis_engine.treatments import CULTURES, MEDICATIONS, TreatmentKind, of_kind
from sepsis_engine.variables import VARIABLES

_MOST_DOUBTS = 3
_NEAR = 72 * HOUR
_BEFORE_ADMISSION = 24 * HOUR


class Labeller:
    def __init__(self, definition: Definition, records: Counter[TreatmentKind]) -> None:
        """`records` counts the patients who have each kind, which shows what a source omits."""
        self._definition = definition
        blood_only = definition.infection.cultures == "blood"
        needed = {
            "antimicrobials (MedicationRequest or MedicationAdministration, with the Medications "
            "that they name)": [TreatmentKind.ANTIMICROBIAL],
            f"{'blood ' * blood_only}cultures (Observation, Specimen, DiagnosticReport or "
            "ServiceRequest)": [TreatmentKind.BLOOD_CULTURE] if blood_only else CULTURES,
        }
        if absent := [name for name, kinds in needed.items() if not any(map(records.get, kinds))]:
            raise InputError(
                f"sepsis cannot be labelled: these records hold no {' and no '.join(absent)}. "
                "Add them, or map their local codes with --mapping"
            )
        # An extract of antimicrobials alone rightly has nothing for most patients.
        self._all_medications = (
            records[TreatmentKind.OTHER_MEDICATION] > records[TreatmentKind.ANTIMICROBIAL] / 2
        )

    def label(self, history: History) -> Label:
        verdict = self._despite_doubts(history)
        if (
            verdict.sepsis is Sepsis.UNKNOWN
            and history.ending == "unstated"
            and history.disposition
        ):
            unclear = (
                f" The disposition {history.disposition[:60]!r} does not say how the stay ended."
            )
            verdict = verdict._replace(evidence=verdict.evidence + unclear)
        if verdict.sepsis is Sepsis.NO and (gaps := list(self._gaps(history, verdict))):
            verdict = Verdict(Sepsis.UNKNOWN, f"{verdict.evidence} But {' and '.join(gaps)}.")
        elif verdict.sepsis is Sepsis.NO and verdict.infection_time:
            absent = "".join(f" The record has no {name}." for name in self._unmeasured(history))
            verdict = verdict._replace(evidence=verdict.evidence + absent)
        onset, infection = (
            at and at.astimezone(history.zone) for at in (verdict.onset, verdict.infection_time)
        )
        return Label(history.encounter, verdict.sepsis, onset, infection, verdict.evidence)

    def _judge(self, history: History) -> Verdict:
        definition = self._definition
        if definition.event:
            return adult_sepsis_event.judge(history, definition.infection, definition.event)
        assert definition.sepsis3
        return sepsis3.judge(history, definition.infection, definition.sepsis3)

    def _despite_doubts(self, history: History) -> Verdict:
        """A label stands only if it is the same whatever the words that are not recognised mean."""
        most = self._judge(history)
        if not (doubts := sorted({each.doubt for each in history.treatments if each.doubt})):
            return most
        sure = [each for each in history.treatments if not each.doubt]
        least = self._judge(replace(history, treatments=sure))
        if least.sepsis is most.sepsis:
            return most if most.sepsis is Sepsis.NO else least
        graver = most if most.sepsis is not Sepsis.NO else least
        unclear = f"That depends on what is meant by {' and by '.join(doubts[:_MOST_DOUBTS])}."
        return Verdict(Sepsis.UNKNOWN, f"{graver.evidence} {unclear}")

    def _gaps(self, history: History, verdict: Verdict) -> Iterator[str]:
        """Whatever could have turned this `no` into a `yes`."""
        start, end = history.in_hospital
        yield from (f"the {what} could not be read" for what in history.lacking)
        yield from {each.wording: 0 for each in of_kind(history.treatments, TreatmentKind.MISSING)}
        recorded = of_kind(history.treatments, *MEDICATIONS)
        if self._all_medications and not any(
            each.start <= end and (each.end or each.start) >= start - _BEFORE_ADMISSION
            for each in recorded
        ):
            yield "no medication of any kind is on record for this admission"
        taken = [
            culture.start
            for culture in cultures(history, self._definition.infection)
            if history.period.start - _NEAR <= culture.start <= history.period.end
        ]
        unnamed = of_kind(recorded, TreatmentKind.UNNAMED_MEDICATION)
        if any(abs(each.start - at) <= _NEAR for each in unnamed for at in taken):
            yield "a medication near a culture has no name"
        if history.ending is None:
            yield "the admission has not ended"
        treated = any(
            start <= each.start <= end
            for each in antimicrobials(history, self._definition.infection)
        )
        absent = self._unmeasured(history) if verdict.infection_time or treated else []
        # Without any blood test, the cultures may be what the record lacks.
        has_no_bloods = absent[:2] == ["creatinine", "platelets"]
        if has_no_bloods or (verdict.infection_time and "mean pressure" in absent):
            yield f"the record has no {', '.join(absent)}"

    def _unmeasured(self, history: History) -> list[str]:
        """Anyone treated for an infection has these measured, so their absence is the record's."""
        start, end = history.in_hospital
        measured = {
            reading.variable
            for own in history.readings.values()
            for reading in own
            if start - _BEFORE_ADMISSION <= reading.time <= end
        }
        if "sys_bp" in measured or self._definition.event:
            measured.add("mean_bp")
        needed = ("creatinine", "platelets", "mean_bp")
        return [VARIABLES[name].label.lower() for name in needed if name not in measured]


def first_treated(history: History) -> datetime | None:
    """The first antimicrobial or culture that shows a clinician to have thought of infection."""
    start, end = history.period
    for each in of_kind(history.treatments, TreatmentKind.ANTIMICROBIAL, *CULTURES):
        recent = (each.end or each.start) >= start - _BEFORE_ADMISSION
        if recent and each.start <= end and each.route != "local":
            return each.start
    return None


def first_antimicrobial(history: History, onset: datetime | None) -> datetime | None:
    """The first of the stay or, in sepsis, the first since the day before its onset."""
    since = (onset or history.period.start) - _BEFORE_ADMISSION
    drugs = as_done(of_kind(history.treatments, TreatmentKind.ANTIMICROBIAL))
    starts = (each.start for each in drugs if each.route != "local")
    return next((at for at in starts if since <= at <= history.in_hospital.end), None)
