import gzip
import json
from datetime import timedelta

import pytest

from sepsis_cds.files import Tally, documents, load_stays
from sepsis_engine import InputError
from sepsis_engine.model import Model
from sepsis_engine.stays import LOOK_BACK
from tests.fhir_adapter.samples import bundle, concept, encounter, observation, patient

PSV = "HR|Age|Gender\n80|60|1\n90|60|1\n"
STAY_2012 = "Time,Parameter,Value\n00:00,Age,60\n00:30,HR,80\n"


def pulse(value, at="10:15", day=1, **more):
    more = {"id": f"hr{value}", "effectiveDateTime": f"2026-03-{day:02}T{at}:00Z"} | more
    return observation("heart_rate", value, "/min", **more)


def lines(*resources):
    return "".join(json.dumps(resource) + "\n" for resource in resources)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def charts(stays):
    return {stay.id: stay.chart.value.tolist() for stay in stays}


@pytest.fixture
def load(tmp_path):
    def run(*resources):
        tally = Tally()
        stays = list(load_stays([write(tmp_path, {"a.ndjson": lines(*resources)})], tally=tally))
        return stays, "\n".join(tally.notes())

    return run


RECORD = (patient(), encounter(), pulse(80))


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": "\ufeff" + json.dumps(bundle(*RECORD), indent=2).replace("\n", "\r\n")},
        {"a.json": "\n" + lines(*RECORD) + "\n"},
        {"a.json": json.dumps(RECORD, indent=1)},
        {"a/b/A.NDJSON.GZ": gzip.compress(lines(*RECORD).encode()), "README.txt": "Hello"},
        {"a.json.gz": gzip.compress(json.dumps(bundle(*RECORD), indent=1).encode())},
        {"z.json": lines(RECORD[0]), "y.json": lines(RECORD[1]), "x.jsonl": lines(RECORD[2])},
        {"a.json": lines(*RECORD), "copy.json": lines(bundle(*RECORD)), "._a.json": b"\xff"},
    ],
)
def test_a_record_is_the_same_stay_however_it_is_saved(tmp_path, files):
    (stay,) = load_stays([write(tmp_path, files), tmp_path])
    assert (stay.hours, stay.age, stay.sex, charts([stay])) == (4, 66, "male", {"e": [80]})


def test_readings_join_by_patient_and_time_whatever_encounter_they_name(load):
    stays, notes = load(
        patient(),
        encounter(),
        pulse(61, "07:00", encounter={"reference": "Encounter/emergency"}),
        pulse(62),
        pulse(63, "11:00", subject=None, encounter={"reference": "Encounter/e"}),
        pulse(64, subject={"reference": "Patient/q"}, encounter={"reference": "Encounter/e"}),
        pulse(65, day=9),
        pulse(66, subject=None),
    )
    assert charts(stays) == {"e": [61, 62, 63]}
    assert "patient has no Encounter: 1 (Patient/q)" in notes
    assert "outside every stay: 1" in notes
    assert "name no patient: 1 (hr66)" in notes


def test_references_to_full_urls_are_resolved(tmp_path):
    subject = {"reference": "urn:uuid:1"}
    entries = [patient(), encounter(subject=subject), pulse(80, subject=subject, id=None)]
    entry = [{"fullUrl": f"urn:uuid:{n}", "resource": r} for n, r in enumerate(entries, 1)]
    (stay,) = load_stays([write(tmp_path, {"a.json": lines(bundle() | {"entry": entry})})])
    assert (stay.age, charts([stay])) == (66, {"e": [80]})


def test_corrections_deletions_and_specimens_reach_across_files(tmp_path):
    deletion = bundle() | {"entry": [{"request": {"method": "DELETE", "url": "Observation/hr90"}}]}
    urine = {"resourceType": "Specimen", "id": "s", "type": concept("urn:x|UR")}
    glucose = observation("glucose", 500, "mg/dL", specimen={"reference": "Specimen/s"})
    files = {
        "a.ndjson": lines(pulse(70, id="hr80", status="corrected"), deletion),
        "b.ndjson": lines(*RECORD, pulse(90), glucose),
        "c.ndjson": lines(urine),
    }
    assert charts(load_stays([write(tmp_path, files)])) == {"e": [70]}


def test_patients_whose_files_reuse_observation_ids_keep_their_own_values(load):
    other = pulse(90, id="hr80", subject={"reference": "Patient/q"})
    stays, notes = load(*RECORD, encounter("f", of="q"), other)
    assert charts(stays) == {"e": [80], "f": [90]}
    assert (stays[1].age, "stays with no age" in notes) == (None, True)


def test_a_merged_patients_readings_follow_the_survivor(load):
    old = patient("old", link=[{"type": "replaced-by", "other": {"reference": "Patient/p"}}])
    stays, _ = load(*RECORD, old, pulse(90, subject={"reference": "Patient/old"}))
    assert charts(stays) == {"e": [80, 90]}


def test_an_open_encounter_ends_with_its_last_value_before_the_next_admission(load):
    readmission = encounter("f", "2026-03-20T10:00:00Z", None)
    stays, notes = load(encounter(end=None), readmission, pulse(80, "12:01"), pulse(90, day=20))
    assert [stay.hours for stay in stays] == [3, 1]
    assert "no end" in notes


def test_a_finished_copy_of_an_encounter_outranks_an_open_one(load):
    for copies in ([encounter(), encounter(end=None)], [encounter(end=None), encounter()]):
        assert load(*copies)[0][0].hours == 4


def test_encounters_that_are_no_stay_are_skipped_with_a_note(load):
    stays, notes = load(
        encounter("undated", None, None),
        encounter("error", status="entered-in-error"),
        encounter("backwards", end="2026-02-01T00:00:00Z"),
        encounter("dated by its value", None),
        pulse(80, "12:00", encounter={"reference": "Encounter/dated by its value"}),
    )
    assert [(stay.id, stay.hours) for stay in stays] == [("dated by its value", 2)]
    assert all(f"({name})" in notes for name in ("undated", "error", "backwards"))


def test_an_entry_with_a_misspelt_type_is_noted(load):
    _, notes = load(*RECORD, pulse(90, resourceType="OBSERVATION"), {"resourceType": "CarePlan"})
    assert "no valid resourceType: 1" in notes


def test_a_chart_reaches_back_as_far_as_the_shipped_model_looks():
    assert timedelta(hours=Model.load().manifest.window_hours) <= LOOK_BACK


def test_a_2012_stay_learns_of_death_from_the_outcomes_beside_its_folder(tmp_path):
    files = {f"set-a/{n}.txt": STAY_2012 for n in (1, 2, 3)} | {"set-a/p1.psv": PSV}
    write(tmp_path, files | {"Outcomes-a.txt": "RecordID,In-hospital_death\n1,1\n2,0\n"})
    for path in (tmp_path, tmp_path / "set-a"):
        died = {stay.id: stay.died for stay in load_stays([path])}
        assert died == {"1": True, "2": False, "3": None, "p1": None}


def test_files_that_are_not_read_are_named(tmp_path):
    tally = Tally()
    write(tmp_path, {"p1.psv": PSV, "labs.xlsx": "", "manifest.json": "{}", "README.md": ""})
    (tmp_path / "loop").symlink_to(tmp_path)
    assert len(list(load_stays([tmp_path], tally=tally))) == 1
    assert [note.rpartition("/")[2] for note in tally.notes()] == ["labs.xlsx)", "manifest.json)"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"README.md": ""}, "nothing to read"),
        ({"a.json": lines(pulse(80))}, "patient has no Encounter: 1.*add the Encounter resources"),
        ({"a.ndjson": lines(*RECORD)[:-9]}, "a.ndjson, line 3 is not JSON"),
        ({"a.json": '{\n"a": 1,\n}'}, "a.json is not JSON.*line 3"),
        ({"a.json": "[" * 100_000}, "not JSON"),
        ({"a.json": lines(*RECORD).encode("utf-16")}, "not UTF-8"),
        ({"a.json.gz": gzip.compress(lines(*RECORD).encode())[:-9]}, "not a whole gzip"),
        ({"a.json": lines(encounter(start="2026-03-01T10:00:00"))}, "--zone"),
        ({"a.json": lines(encounter()), "b.json": lines(encounter(of="q"))}, "about Encounter e"),
        ({"a.json": lines(*RECORD, patient(gender="female"))}, "about Patient p"),
        ({"a/p1.psv": PSV, "b/p1.psv": PSV + "70|60|1\n"}, "two stays of one name"),
        ({"a.json": lines(*RECORD), "e.psv": PSV}, "name of an Encounter"),
        ({"1.txt": STAY_2012, "Outcomes.txt": "id,dead\n1,1"}, "lacks RecordID"),
    ],
)
def test_bad_input_is_an_error_that_names_its_cause(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        list(load_stays([write(tmp_path, files)]))


def test_a_document_too_large_to_decode_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "LARGEST_DOCUMENT", 100)
    with pytest.raises(InputError, match="export it as NDJSON"):
        list(load_stays([write(tmp_path, {"a.json": json.dumps(bundle(*RECORD), indent=1)})]))
