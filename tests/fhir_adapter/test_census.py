from dataclasses import replace

import pytest

from fhir_adapter.ehr import EhrError
from sepsis_cds.demo.ehr import Fault
from sepsis_cds.demo.ward import ICU
from sepsis_engine import HOUR
from tests.scripted_ehr import ScriptedEhr
from tests.simulation import ARRIVAL, NOW, SEPTIC, SHOCK, answered_by, readings_in, small_ward

EVERYONE = {patient.id for patient in small_ward()}


def reference(to):
    return {"reference": to}


@pytest.mark.parametrize(
    "census",
    [
        {"kind": "encounters"},
        {"kind": "list", "lists": ["ward"]},
        {"kind": "group", "groups": ["ward"]},
    ],
)
def test_each_kind_of_census_holds_the_admitted_and_drops_the_discharged(connect, census):
    hospital = ScriptedEhr(small_ward(), lambda: NOW)
    hospital.server.page_size = 2
    ehr = connect(hospital, census=census)
    assert set(ehr.census()) == EVERYONE
    hospital.discharge(SHOCK)
    assert set(ehr.census()) == EVERYONE - {SHOCK}


def test_only_the_sites_classes_count_in_whatever_case_they_are_typed(connect):
    ehr = connect(ScriptedEhr(small_ward(), lambda: NOW), encounter_classes=["emer"])
    assert {admission.unit for admission in ehr.census().values()} == {"Emergency"}


def test_epic_names_patients_through_a_list_and_admissions_one_by_one(epic, connect):
    assert connect(epic).census() == dict.fromkeys(EVERYONE)
    assert connect(epic).admission(SHOCK).start == small_ward()[0].admitted
    with pytest.raises(EhrError, match="59108"):
        connect(epic, census={"kind": "encounters"}).census()


def test_a_clinic_visit_left_open_is_no_admission(hospital, connect):
    hospital.discharge(SHOCK)
    assert connect(hospital).admission(SHOCK) is None


def test_a_transfer_keeps_the_admission_and_a_readmission_does_not(hospital, connect):
    ehr = connect(hospital)
    first = ehr.admission(ARRIVAL)
    hospital.transfer(ARRIVAL, ICU)
    assert (ehr.admission(ARRIVAL).id, ehr.admission(ARRIVAL).unit) == (first.id, ICU)
    hospital.discharge(ARRIVAL)
    hospital.clock.now += HOUR
    hospital.admit(replace(small_ward()[3], admitted=hospital.clock(), readings=[]))
    assert ehr.admission(ARRIVAL).id != first.id


def test_a_merged_patient_leads_to_the_survivor_who_has_both_charts(hospital, connect):
    ehr, both = connect(hospital), len(hospital.truth(SHOCK) + hospital.truth(ARRIVAL))
    hospital.merge(ARRIVAL, SHOCK)
    hospital.merge(SHOCK, SEPTIC)
    both += len(ScriptedEhr(small_ward(), lambda: NOW).truth(SEPTIC))
    assert ehr.patient(ARRIVAL).id == SEPTIC
    assert set(ehr.census()) == EVERYONE - {ARRIVAL, SHOCK}
    assert len(readings_in(ehr.observations(SEPTIC, None).resources)) == both


def test_epic_says_that_a_searched_patient_was_merged(epic, connect):
    epic.merge(ARRIVAL, SHOCK)
    with pytest.raises(EhrError) as raised:
        connect(epic).observations(ARRIVAL, None)
    assert raised.value.kind == "merged"


def test_records_that_replace_each_other_are_an_error():
    link = [{"type": "replaced-by", "other": reference("Patient/p")}]
    with pytest.raises(EhrError):
        answered_by(lambda _: {"resourceType": "Patient", "id": "p", "link": link}).patient("p")


def test_another_patient_in_the_answer_is_a_merge_only_if_the_record_says_so():
    other = {"resourceType": "Patient", "id": "q"}
    ehr = answered_by(lambda _: other)
    with pytest.raises(EhrError):
        ehr.patient("p")
    other["link"] = [{"type": "replaces", "other": reference("Patient/p")}]
    assert ehr.patient("p").id == "q"


def test_part_of_a_census_is_never_returned(connect):
    hospital = ScriptedEhr(small_ward(), lambda: NOW)
    hospital.server.page_size = 2
    hospital.faults.queue(Fault.FOREIGN_LINK)
    with pytest.raises(EhrError, match="only part"):
        connect(hospital).census()


@pytest.mark.parametrize("name", ["urn:oid:1|2", "no-such-list", "not an id"])
def test_a_missing_list_is_an_error_and_not_an_empty_hospital(hospital, connect, name):
    with pytest.raises(EhrError, match="List or Group is missing"):
        connect(hospital, census={"kind": "list", "lists": ["ward", name]}).census()


def test_a_list_may_name_encounters_and_keep_deleted_entries():
    stay = {"resourceType": "Encounter", "id": "e", "status": "in-progress"}
    stay |= {"class": {"code": "IMP"}, "subject": reference("Patient/b")}
    entries = [
        {"item": reference("https://ehr.invalid/fhir/Patient/a")},
        {"item": reference("Encounter/e")},
        {"item": reference("Patient/gone"), "deleted": True},
    ]
    roster = {"resourceType": "List", "id": "l", "entry": entries}
    settings = {"census": {"kind": "list", "lists": ["l"]}}
    ehr = answered_by(lambda r: roster if "List" in r.url.path else stay, **settings)
    assert {id: e and e.id for id, e in ehr.census().items()} == {"a": None, "b": "e"}
    entries.append({"item": {"display": "Someone"}})
    with pytest.raises(EhrError, match="without a reference"):
        ehr.census()


def test_those_who_have_left_a_group_are_not_on_the_census():
    members = [
        {"entity": reference("Patient/a")},
        {"entity": reference("Patient/b"), "inactive": True},
        {"entity": reference("Patient/c"), "period": {"end": "2026-03-01T00:00:00Z"}},
    ]
    group = {"resourceType": "Group", "id": "g", "member": members}
    assert answered_by(lambda _: group, census={"kind": "group", "groups": ["g"]}).census() == {
        "a": None
    }
