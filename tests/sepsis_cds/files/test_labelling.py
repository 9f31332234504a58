"""Worked cases for each definition. The expected labels are model-labelled."""

import csv
import gzip
from collections import defaultdict
from datetime import datetime
from pathlib import Path

import pytest

import sepsis_cds
from fhir_adapter.medications import DrugClasses
from fhir_adapter.treatments import withheld_medications
from sepsis_cds.config.reading import reader_for
from sepsis_cds.files import StayFiles, Tally
from sepsis_cds.files.onsets import read_onsets
from sepsis_engine import HOUR, InputError
from sepsis_engine.labels.definitions import Definition
from sepsis_engine.labels.labelling import Labeller
from sepsis_engine.labels.sofa import hourly_sofa
from tests.fhir_adapter.samples import concept, encounter, observation
from tests.sepsis_cds.files.cases import (
    ADMITTED,
    admission,
    at,
    course,
    culture,
    dose,
    order,
    value,
    ventilated,
    written,
)
from tests.support import shared

MAPPING = Path(__file__).parents[3] / "examples" / "mimic-iv" / "mapping.csv"
TREATED = [culture(50), *course("ceftriaxone", 52, 140)]
KIDNEYS_FAIL = value("creatinine", 2.4, 54.5)
TYPICAL = admission("typical", *TREATED, KIDNEYS_FAIL)


@pytest.fixture
def label(tmp_path):
    """The verdict and the hour of onset."""

    def run(*resources, definition="sepsis3", **more):
        path = written(tmp_path, admission("case", *resources, **more), TYPICAL)
        row, _ = sepsis_cds.label(path, definition=definition, tally=Tally())
        run.evidence = row.evidence
        return row.sepsis, row.onset and (row.onset - ADMITTED) / HOUR

    return run


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ([*TREATED, KIDNEYS_FAIL], ("yes", 50)),
        ([*TREATED, value("creatinine", 2.4, 29.5)], ("yes", 30)),
        ([*TREATED, value("creatinine", 2.4, 62.5)], ("no", None)),
        ([*TREATED, value("creatinine", 1.5, 54)], ("no", None)),
        ([*TREATED, value("creatinine", 1.5, 54), value("mean_bp", 62, 57)], ("yes", 50)),
        ([*TREATED, *(value("creatinine", 2.4, h) for h in range(1, 90, 12))], ("no", None)),
        ([*TREATED, dose("Levophed", 53.5, 70, rate=0.05)], ("yes", 50)),
        ([*TREATED, value("pao2", 70, 55), value("fio2", 50, 53)], ("yes", 50)),
        ([*TREATED, value("gcs", 11, 55)], ("yes", 50)),
        ([*TREATED, value("gcs", 3, 55), ventilated(54, 80)], ("no", None)),
        ([*TREATED, *(value("urine_output", 10, h) for h in range(30, 60))], ("yes", 50)),
        ([*TREATED, value("urine_output", 300, 30), value("urine_output", 300, 54)], ("no", None)),
        ([culture(60), *course("cefepime", 40, 130), value("platelets", 80, 45)], ("yes", 40)),
        ([culture(65), *course("cefepime", 40, 130), value("platelets", 80, 45)], ("no", None)),
        ([culture(10), *course("cefepime", 81, 170), value("platelets", 80, 15)], ("yes", 10)),
        ([culture(10), *course("cefepime", 83, 170), value("platelets", 80, 15)], ("no", None)),
        ([culture(50), *course("ceftriaxone", 52, 112), KIDNEYS_FAIL], ("no", None)),
        ([culture(50), *course("cipro", 52, 140, route="Oral"), KIDNEYS_FAIL], ("no", None)),
        (
            [culture(50), *course("cefepime", 52, 140, status="not-done"), KIDNEYS_FAIL],
            ("no", None),
        ),
        ([culture(50, "630-4"), *TREATED[1:], KIDNEYS_FAIL], ("no", None)),
        ([culture(50), order("meropenem", 52, 130), KIDNEYS_FAIL], ("yes", 50)),
        ([culture(50), order("meropenem", 52), KIDNEYS_FAIL], ("unknown", None)),
        (
            [culture(50), order("meropenem", 52, 130), dose("meropenem", 53), KIDNEYS_FAIL],
            ("no", None),
        ),
    ],
)
def test_sepsis_3_as_the_2019_challenge_defined_it(label, resources, expected):
    assert label(*resources) == expected


@pytest.mark.parametrize("definition", ["sepsis3", "cdc-ase"])
@pytest.mark.parametrize(
    ("ending", "sepsis"),
    [
        ({"disposition": "exp"}, "yes"),
        ({"disposition": "home"}, "no"),
        ({"hours": None}, "unknown"),
    ],
)
def test_a_short_course_counts_if_death_ended_it(label, definition, ending, sepsis):
    resources = [culture(50), *course("ceftriaxone", 52, 76), KIDNEYS_FAIL, value("gcs", 15, 80)]
    assert label(*resources, definition=definition, **{"hours": 80} | ending)[0] == sepsis


ESRD = {"resourceType": "Condition", "code": concept("urn:icd|N18.6")}
HOSPITAL_ONSET = [culture(100), *course("vancomycin", 101, 197, every=48)]


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ([*TREATED, value("lactate", 2.0, 49)], ("yes", 49)),
        ([*TREATED, value("lactate", 1.9, 49)], ("no", None)),
        ([*TREATED, value("lactate", 4, 111)], ("yes", 50)),
        ([*TREATED, value("lactate", 4, 113)], ("no", None)),
        ([*TREATED, KIDNEYS_FAIL], ("yes", 50)),
        ([*TREATED, KIDNEYS_FAIL, ESRD], ("no", None)),
        ([*TREATED, value("bilirubin_total", 1.9, 55)], ("no", None)),
        ([*TREATED, value("bilirubin_total", 2, 55)], ("yes", 50)),
        ([*TREATED, value("platelets", 99, 55)], ("yes", 50)),
        ([*TREATED, value("platelets", 110, 55)], ("no", None)),
        ([*TREATED, ventilated(60, 90)], ("yes", 50)),
        ([*HOSPITAL_ONSET, ventilated(5, 150)], ("no", None)),
        ([*HOSPITAL_ONSET, dose("phenylephrine", 99, 110)], ("yes", 99)),
        (
            [*HOSPITAL_ONSET, value("creatinine", 1.3, 70), value("creatinine", 2, 104)],
            ("no", None),
        ),
        ([culture(50), *course("ceftriaxone", 52, 100), value("lactate", 3, 50)], ("no", None)),
        ([culture(100), *course("cefepime", 5, 200), value("lactate", 3, 100)], ("no", None)),
        (
            [culture(50), *course("cipro", 52, 140, route="PO"), value("lactate", 3, 50)],
            ("no", None),
        ),
        (
            [*TREATED[:3], *course("cipro", 76, 140, route="PO"), value("lactate", 3, 50)],
            ("yes", 50),
        ),
    ],
)
def test_the_adult_sepsis_event(label, resources, expected):
    assert label(*resources, definition="cdc-ase") == expected


def test_mimic_code_takes_any_culture_one_order_and_a_level_of_sofa(label):
    chronic = [value("creatinine", 2.4, hour) for hour in range(1, 90, 12)]
    resources = [culture(60, "630-4"), order("cephalexin", 62, 63), *chronic]
    assert label(*resources, definition="mimic-code") == ("yes", 12)


def test_the_evidence_is_in_words_and_in_the_records_own_time(label):
    label(*TREATED, KIDNEYS_FAIL)
    assert label.evidence == (
        "Blood culture at 2026-01-07 10:00 and ceftriaxone from 2026-01-07 12:00, with "
        "antimicrobials for 84 hours. SOFA rose from 0 to 2 at 2026-01-07 15:00: renal 2."
    )


def test_what_the_record_lacks_is_named_and_never_gives_no(label):
    assert label(*TREATED, measured=False) == ("unknown", None)
    assert "has no creatinine, platelets, mean" in label.evidence
    unnamed = order("", 52, medicationReference={"reference": "Medication/lost"})
    assert label(culture(50), unnamed | {"medicationCodeableConcept": None})[0] == "unknown"
    assert "has no name" in label.evidence


def test_a_stay_without_medications_is_unknown_where_the_others_have_all_theirs(tmp_path):
    others = [admission(f"other{n}", dose("heparin", 5)) for n in range(2)]
    path = written(tmp_path, admission("bare", culture(5)), *others, TYPICAL)
    assert [row.sepsis for row in sepsis_cds.label(path)] == ["unknown", "no", "no", "yes"]


@pytest.mark.parametrize(
    ("kept", "named"), [(TREATED[:1], "no antimicrobials"), (TREATED[1:], "no blood cultures")]
)
def test_an_export_without_a_kind_of_record_is_refused_by_name(cli, tmp_path, kept, named):
    ran = cli("label", written(tmp_path, admission("a", *kept)), "-o", tmp_path / "onsets.csv")
    assert (ran.code, named in ran.err, (tmp_path / "onsets.csv").exists()) == (1, True, False)


def test_sepsis_in_the_emergency_department_goes_on_into_the_admission(tmp_path):
    person, _, *facts = admission("p", *TREATED, KIDNEYS_FAIL)
    visits = [encounter("ed", at(0), at(53), "p"), encounter("ward", at(54), at(240), "p")]
    rows = sepsis_cds.label(written(tmp_path, [person, *visits, *facts]))
    assert [(r.encounter, r.onset.isoformat()) for r in rows] == [("ed", at(50)), ("ward", at(50))]


def test_a_sites_definition_changes_only_the_keys_that_it_gives(label, tmp_path):
    (tmp_path / "ours.toml").write_text('based_on = "sepsis3"\nsepsis3.course_hours = 48\n')
    resources = [culture(50), *course("ceftriaxone", 52, 112), KIDNEYS_FAIL]
    assert label(*resources, definition=tmp_path / "ours.toml") == ("yes", 50)
    with pytest.raises(InputError, match="use sepsis3, mimic-code, cdc-ase"):
        label(definition="sep1")


def test_the_written_file_is_a_list_of_onsets_that_a_coordinator_can_correct(cli, tmp_path):
    path = written(tmp_path, TYPICAL, admission("well"), admission("open", hours=None))
    assert cli("label", path, "-o", tmp_path / "onsets.csv").code == 0
    lines = (tmp_path / "onsets.csv").read_text().splitlines()
    assert lines[0] == "encounter,sepsis,onset,infection_time,evidence"
    assert lines[2].startswith(f"typical,yes,{at(50)},{at(50)},")
    onsets = read_onsets(tmp_path / "onsets.csv", None)
    assert [(o.encounter, o.at, o.unknown) for o in onsets] == [
        ("open", None, True),
        ("typical", ADMITTED + 50 * HOUR, False),
        ("well", None, False),
    ]


@pytest.mark.slow
def test_mimic_code_agrees_with_the_mimic_authors_own_queries():
    folder, rule = shared("data/mimic-iv-fhir"), Definition.load("mimic-code")
    data = StayFiles([folder], reader_for(MAPPING, None), Tally(), drugs=DrugClasses.load())
    with (folder / "reference-sepsis3.csv").open() as file:
        reference = {row["encounter_id"]: row for row in csv.DictReader(file)}
    batches = data.map(lambda records: [record.history() for record in records])
    histories = {h.encounter: h for batch in batches for h in batch if h.encounter in reference}
    labeller = Labeller(rule, data.treatment_counts())
    labels = {name: labeller.label(history) for name, history in histories.items()}

    septic = {name for name, row in reference.items() if row["sepsis3"] == "1"}
    differ = {n for n in reference if labels[n].sepsis != ("yes" if n in septic else "no")}
    # Its only antibiotic order has no start in FHIR.
    assert [reference[name]["stay_id"] for name in differ] == ["37323533"]
    for name in septic - differ:
        assert (
            labels[name].infection_time.isoformat() == reference[name]["suspected_infection_time"]
        )

    hours, same = defaultdict(dict), []
    with gzip.open(folder / "reference-sofa.csv.gz", "rt") as file:
        for row in csv.DictReader(file):
            end = datetime.fromisoformat(row["endtime"]).timestamp()
            hours[row["encounter_id"]][end] = int(row["sofa_24hours"])
    for name, totals in hours.items():
        sofa = hourly_sofa(histories[name], rule.sepsis3)
        ours = dict(zip(sofa.ends, sofa.total, strict=True))
        same += [ours.get(end) == total for end, total in totals.items()]
    assert sum(same) / len(same) > 0.97


LONG_BEFORE = -2000
MODE = observation("20124-4", valueString="AC/VC", effectiveDateTime=at(60))


@pytest.mark.parametrize(
    ("definition", "resources", "sepsis"),
    [
        (
            "sepsis3",
            [*TREATED, dose("Levophed", 54, rate=0.2), dose("Levophed", LONG_BEFORE, -1990)],
            "yes",
        ),
        ("cdc-ase", [*TREATED, MODE, ventilated(LONG_BEFORE, -1990)], "yes"),
        ("cdc-ase", [*TREATED, MODE | {"valueString": "N"}], "no"),
        ("cdc-ase", [*TREATED, MODE | {"valueString": None}], "no"),
        ("sepsis3", [culture(50), *course("vancomycin", 52, 196, every=48), KIDNEYS_FAIL], "yes"),
        (
            "sepsis3",
            [culture(50), *course("MERREM", 52, 100, 24), dose("MERREM", 123), KIDNEYS_FAIL],
            "yes",
        ),
        (
            "sepsis3",
            [culture(50) | {"effectiveDateTime": None}, *TREATED[1:], KIDNEYS_FAIL],
            "unknown",
        ),
        ("cdc-ase", [culture(50), dose("cefepime", 52, effectiveDateTime=None)], "unknown"),
    ],
)
def test_how_a_treatment_was_charted_does_not_decide(label, definition, resources, sepsis):
    assert label(*resources, definition=definition)[0] == sepsis


@pytest.mark.parametrize(
    ("disposition", "sepsis"),
    [("20", "yes"), ("Short Term General Hospital", "yes"), (None, "unknown")],
)
def test_the_usual_ways_to_say_how_a_stay_ended_are_known(label, disposition, sepsis):
    resources = [culture(50), *course("ceftriaxone", 52, 76), KIDNEYS_FAIL]
    assert label(*resources, definition="cdc-ase", hours=80, disposition=disposition)[0] == sepsis


def test_antimicrobials_without_any_blood_test_or_withheld_medications_are_unknown(label):
    assert label(*TREATED[1:], measured=False)[0] == "unknown"
    assert label(culture(50), withheld_medications("case"))[0] == "unknown"


def test_kidney_failure_that_is_diagnosed_later_excuses_nothing_now(label):
    later = ESRD | {"recordedDate": at(9000)}
    assert label(*TREATED, KIDNEYS_FAIL, later, definition="cdc-ase") == ("yes", 50)
    assert "creatinine 2.4 (best " in label.evidence
