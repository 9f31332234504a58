"""Checks the connection to the EHR step by step, in the order that the service uses it.

The checks only read from the EHR.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial

from fhir_adapter.client import EhrError, Found
from fhir_adapter.datatypes import Resource, child, objects, text
from fhir_adapter.ehr import Ehr
from fhir_adapter.observations import ObservationReader
from fhir_adapter.pacing import Deadline
from fhir_adapter.patients import read_patient
from fhir_adapter.results import Result
from fhir_adapter.searches import observation_searches, run_search
from sepsis_cds.config.settings import Settings, is_among
from sepsis_cds.onboarding import arrivals, connection
from sepsis_cds.onboarding.readiness import blanks
from sepsis_cds.onboarding.starter import BLANK
from sepsis_cds.onboarding.steps import CheckStep, StepResult, failure

_CONTEXT = {
    "Lab orders": "ServiceRequest",
    "Medications": "MedicationRequest",
    "Problems": "Condition",
}


class Wiring:
    def __init__(self, ehr: Ehr, reader: ObservationReader, since: datetime | None) -> None:
        self._ehr = ehr
        self._reader = reader
        self._since = since
        self._patients: list[str] = []
        self._notices: list[str] = []
        self.results: list[Result] = []
        """The results of reading the sampled patients' Observations, set by `walk`."""
        self.units: set[str | None] = set()
        """The names of the units that were seen in the census and among the sampled patients."""

    def walk(self, patients: Sequence[str], sample: int) -> Iterator[CheckStep]:
        """Yields the result of each check, and stops at a failure that would fail the rest."""
        ehr = self._ehr
        needed = ("base_url", "auth.token_url", "auth.client_id")
        if names := ", ".join(f"ehr.{name}" for name in needed if name in blanks(ehr.config)):
            yield CheckStep(
                "Settings", StepResult.FAILED, f"Still {BLANK}: {names}.", "Fill them in."
            )
            return
        capabilities: Resource = {}
        try:
            capabilities = ehr.client.capabilities(ehr.deadline())
            yield connection.server(capabilities, ehr.config)
        except EhrError as error:
            # Some gateways want a token even for this.
            guarded = error.kind in ("unauthorized", "forbidden")
            yield failure("Server", error, StepResult.WARNING if guarded else StepResult.FAILED)
            if not guarded:
                return
        yield connection.clock(ehr)
        yield (token := connection.token(ehr))
        if token.result is StepResult.FAILED:
            return
        yield self._census(sample)
        self._patients = list(dict.fromkeys(patients)) or self._patients
        if self._patients:
            yield from self._charts(on_census=not patients)
        yield connection.write_back(ehr, capabilities, next(iter(self._patients), None))

    def _census(self, sample: int) -> CheckStep:
        advice = "To test the rest without it, name a patient with --patient ID."
        config = self._ehr.config
        if config.census.kind == "hooks":
            finding = "There is none: a patient is watched from the first hook call for them."
            return CheckStep("Census", StepResult.WARNING, finding, advice)
        try:
            census = self._ehr.census()
        except EhrError as error:
            step, remedy = failure("Census", error), error.remedy
            if config.vendor == "oracle":
                remedy = 'Oracle Health cannot list its patients: set census.kind = "hooks".'
            elif error.kind == "rejected" and config.census.kind == "encounters":
                remedy = "This EHR searches Encounters only by patient: use a List or a Group."
            return CheckStep(step.name, step.result, step.finding, f"{remedy} {advice}")
        self.units.update(encounter.unit for encounter in census.values() if encounter)
        if not (everyone := sorted(census)):
            remedy = f"Check [ehr.census] and encounter_classes. {advice}"
            return CheckStep("Census", StepResult.FAILED, "Nobody is on it.", remedy)
        self._patients = everyone[:: max(1, len(everyone) // sample)][:sample]
        return CheckStep("Census", StepResult.OK, f"Patients on it: {len(everyone)}.")

    def _charts(self, on_census: bool) -> Iterator[CheckStep]:
        ehr = self._ehr
        step, patients = self._each("Patients", self._patient)
        yield step
        if not patients:
            return
        # After a merge, the searches need the survivor's id.
        self._patients = [str(patient["id"]) for patient in patients if "id" in patient]
        yield from self._demographics(patients)
        step, encounters = self._each("Encounters", ehr.encounters.encounters_of)
        yield step
        if step.result is not StepResult.FAILED:
            yield self._admissions(encounters, on_census)

        observations: list[Resource] = []
        for search in observation_searches(ehr.config):
            ask = partial(run_search, ehr.client, search, self._since)
            step, found = self._each(f"Observations: {search.label}", ask)
            observations += (resource for resource in found if not ehr.is_own_output(resource))
            yield step
        self.results = self._reader.read_all(observations)
        yield arrivals.variables_step(self.results)
        for name, resource_type in _CONTEXT.items():
            yield self._each(name, partial(ehr.orders.search, resource_type), StepResult.WARNING)[0]
        if self._notices:
            yield CheckStep("Notices", StepResult.OK, "\n".join(dict.fromkeys(self._notices)))

    def _patient(self, patient_id: str, deadline: Deadline) -> Found:
        survivor = self._ehr.patient(patient_id).id
        return Found([self._ehr.client.read("Patient", survivor, deadline)])

    def _each(
        self,
        name: str,
        ask: Callable[[str, Deadline], Found],
        at_worst: StepResult = StepResult.FAILED,
    ) -> tuple[CheckStep, list[Resource]]:
        """Runs one query for each sampled patient, and returns the step and the resources.

        An error for only some patients is a warning, since a restricted chart is no fault of the
        wiring.
        """
        answers, errors = [], []
        for patient_id in self._patients:
            try:
                answers.append(ask(patient_id, self._ehr.deadline()))
            except EhrError as error:
                errors.append(error)
        resources = [resource for answer in answers for resource in answer.resources]
        notices = dict.fromkeys(notice for answer in answers for notice in answer.notices)
        finding = f"Found {len(resources)}."
        if not answers:
            return failure(name, errors[0], at_worst), resources
        if not all(answer.complete for answer in answers):
            return CheckStep(
                name, at_worst, f"{finding} That is not all.", "\n".join(notices)
            ), resources
        self._notices += notices
        if errors:
            finding += f" For {len(errors)} of {len(self._patients)} patients, {errors[0]}."
            return CheckStep(name, StepResult.WARNING, finding, errors[0].remedy), resources
        return CheckStep(name, StepResult.OK, finding), resources

    def _demographics(self, resources: list[Resource]) -> Iterator[CheckStep]:
        patients = [p for r in resources if (p := read_patient(r, self._ehr.config.mrn_system))]
        if ageless := sum(patient.birth_date is None for patient in patients):
            finding = f"Missing for {ageless} of {len(patients)} patients, who get no score."
            yield CheckStep(
                "Birth dates", StepResult.WARNING, finding, "Let the client see birthDate."
            )
        if not any(patient.mrn for patient in patients):
            systems = (
                _labelled(identifier.get("system"), child(identifier, "type", "text"))
                for resource in resources
                for identifier in objects(resource.get("identifier"))
            )
            remedy = f"Set mrn_system. The identifier systems are: {_listed(systems)}."
            yield CheckStep("Record numbers", StepResult.WARNING, "None was recognised.", remedy)

    def _admissions(self, encounters: list[Resource], on_census: bool) -> CheckStep:
        current = self._ehr.encounters.admissions(encounters, self._ehr.deadline())
        self.units.update(admission.unit for admission in current.values())
        finding = f"Admitted: {len(current)} of {len(self._patients)}."
        if current:
            finding += f" Units: {_listed(admission.unit for admission in current.values())}."
        if len(current) == len(self._patients):
            return CheckStep("Admissions", StepResult.OK, finding)
        classes = (
            _labelled(child(encounter, "class", "code"), child(encounter, "class", "display"))
            for encounter in encounters
            if encounter.get("status") != "finished" and child(encounter, "class")
        )
        remedy = (
            "Only admitted patients are scored. Put the inpatient and emergency codes in"
            f" encounter_classes. Open encounters have: {_listed(classes)}."
        )
        result = StepResult.FAILED if on_census and not current else StepResult.WARNING
        return CheckStep("Admissions", result, finding, remedy)


def unit_modes(settings: Settings, seen: set[str | None]) -> Iterator[CheckStep]:
    """Warns of configured units that no patient was seen on, and of admissions without a unit.

    A unit whose name is misspelt would silently get the site's mode in place of its own.
    """
    unmatched = [n for n in settings.named_units if not any(is_among(unit, [n]) for unit in seen)]
    if unmatched:
        finding = f"No patient seen is on {_listed(unmatched)}."
        remedy = f"Check its spelling in the settings, or raise --sample. Seen: {_listed(seen)}."
        yield CheckStep("Units", StepResult.WARNING, finding, remedy)
    if settings.units and None in seen:
        remedy = f"They get the site's mode, {settings.mode}. Let the client read Location."
        yield CheckStep("Units", StepResult.WARNING, "Some admissions name no unit.", remedy)


def _labelled(code: object, label: object) -> str | None:
    return f"{text(code)} ({text(label)})" if text(code) and text(label) else text(code)


def _listed(names: Iterable[str | None]) -> str:
    return ", ".join(name for name, _ in Counter(filter(None, names)).most_common(12)) or "none"
