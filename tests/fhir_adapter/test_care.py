import httpx
import pytest

from fhir_adapter.care import Care
from fhir_adapter.medications import DrugClasses
from sepsis_engine import HOUR, InputError
from tests.simulation import NOW, SHOCK, TREATED, answered_by, bundle

DRUGS = DrugClasses.load()


def request(resource_type, **fields):
    about = {"subject": {"reference": "Patient/p"}, "status": "active", "intent": "order"}
    return {"resourceType": resource_type, "id": "r"} | about | fields


def care_given(resource, **settings):
    def answer(asked):
        if asked.url.path.endswith("Medication/m"):
            return {"resourceType": "Medication", "id": "m", "code": {"text": "Meropenem"}}
        return bundle(resource) if asked.url.params else httpx.Response(403)

    return answered_by(answer, **settings).care("p")


def coded(code):
    return {"coding": [{"system": "s", "code": code}]}


def test_orders_medications_and_problems_are_read(hospital, connect):
    ehr = connect(hospital)
    hospital.order_lab(TREATED, "2524-7", "Lactate")
    hospital.start_medication(TREATED, "NORepinephrine (LEVOPHED) 4 mg/250 mL")
    hospital.start_medication(TREATED, "heparin")
    care = ehr.care(TREATED)
    assert [(o.codes, o.due) for o in care.lab_orders] == [(("http://loinc.org|2524-7",), NOW)]
    assert (len(care.antimicrobials), [m.started for m in care.vasopressors]) == (2, [NOW])
    assert ehr.problems(TREATED) == ("Pneumonia",)
    hospital.clock.now += HOUR
    assert ehr.care(TREATED).lab_orders == ()


def test_what_is_withheld_is_unknown_and_not_absent(hospital, connect):
    ehr = connect(hospital)
    assert ehr.care(SHOCK) == Care(lab_orders=(), antimicrobials=(), vasopressors=())
    hospital.faults.withheld |= {"MedicationRequest", "Condition"}
    assert (ehr.care(SHOCK), ehr.problems(SHOCK)) == (Care(lab_orders=()), None)
    hospital.faults.outage = True
    assert ehr.care(SHOCK) == ehr.care(SHOCK, timeout=0) == Care()


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("piperacillin-tazobactam (ZOSYN) IVPB 3.375 g", "antimicrobials"),
        ("VANCOMYCIN1g/200mL", "antimicrobials"),
        ("Angiotensin II infusion", "vasopressors"),
        ("erythromycin 0.5% ophthalmic ointment", None),
        ("lidocaine-EPINEPHrine 1%-1:100,000", None),
        ("EPINEPHrine auto-injector", None),
        ("penicillamine", None),
        ("angiotensin converting enzyme inhibitor", None),
    ],
)
def test_a_medication_is_classed_by_the_whole_words_of_its_name(name, kind):
    assert [k for k, drugs in DRUGS if drugs.includes(name)] == ([kind] if kind else [])


@pytest.mark.parametrize(
    "fields",
    [
        {"medicationCodeableConcept": {"coding": [{"display": "Meropenem"}]}},
        {"medicationReference": {"reference": "Medication/x", "display": "Meropenem"}},
        {"medicationReference": {"reference": "Medication/m"}},
        {
            "medicationReference": {"reference": "#c"},
            "contained": [{"id": "c", "code": {"text": "Meropenem"}}],
        },
    ],
)
def test_a_medications_name_is_found_wherever_it_is_kept(fields):
    [found] = care_given(request("MedicationRequest", **fields)).antimicrobials
    assert found.display == "Meropenem"


@pytest.mark.parametrize(
    "fields",
    [
        {"medicationReference": {"reference": "Medication/x"}},
        {"medicationCodeableConcept": coded("1")},
    ],
)
def test_a_medication_without_a_name_leaves_treatment_unknown(fields):
    assert care_given(request("MedicationRequest", **fields)).antimicrobials is None


@pytest.mark.parametrize(
    "fields",
    [
        {"status": "stopped"},
        {"intent": "proposal"},
        {"doNotPerform": True},
        {"category": [coded("community")]},
        {"dosageInstruction": [{"asNeededBoolean": True}]},
        {"dosageInstruction": [{"route": {"text": "Topical"}}]},
    ],
)
def test_a_medication_that_is_not_being_given_systemically_does_not_count(fields):
    named = {"medicationCodeableConcept": {"text": "clindamycin"}}
    assert care_given(request("MedicationRequest", **named, **fields)).antimicrobials == ()


@pytest.mark.parametrize(
    "fields", [{"status": "completed"}, {"intent": "plan"}, {"category": [coded("363679005")]}]
)
def test_only_active_laboratory_orders_count_even_where_the_ehr_cannot_filter(fields):
    assert care_given(request("ServiceRequest", **fields), vendor="oracle").lab_orders == ()


def test_an_order_is_due_when_its_specimen_is_and_not_when_it_was_signed():
    times = {"authoredOn": "2026-03-01T10:00:00Z", "occurrencePeriod": {"start": NOW.isoformat()}}
    assert care_given(request("ServiceRequest", **times)).lab_orders[0].due == NOW


def test_a_refuted_problem_is_left_out():
    refuted = request("Condition", code={"text": "Sepsis"}, verificationStatus=coded("refuted"))
    assert answered_by(lambda _: bundle(refuted)).problems("p") == ()


def test_a_site_adds_names_and_codes_to_the_shipped_ones(tmp_path):
    file = tmp_path / "medications.toml"
    file.write_text(
        '\ufeff[antimicrobials]\r\nnames = ["Cefsulodin"]\r\ncodes = ["s|1"]\r\n', "utf-8"
    )
    drugs = DrugClasses.load(file).antimicrobials
    assert drugs.includes("cefsulodin 1 g")
    assert drugs.includes("ceftriaxone")
    by_code = request("MedicationRequest", medicationCodeableConcept=coded("1"))
    assert len(care_given(by_code, medications_toml=file).antimicrobials) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[antibiotics]", "antibiotics: Extra"),
        ('[vasopressors]\nnames = "dopamine"', "vasopressors.names"),
        ('[vasopressors]\ncodes = ["123"]', r"system\|code"),
        ("names = [", "line 1|end of document"),
    ],
)
def test_a_mistake_in_the_sites_file_is_named(tmp_path, content, message):
    (tmp_path / "m.toml").write_text(content)
    with pytest.raises(InputError, match=message):
        DrugClasses.load(tmp_path / "m.toml")
