import csv
import re

import pytest

from fhir_adapter.codes import ENTRIES, is_loinc_code
from fhir_adapter.mapping import CodeMap
from fhir_adapter.observations import ObservationReader
from fhir_adapter.site_mapping import SiteCode
from fhir_adapter.tables import CODES, variable_of
from fhir_adapter.units import CONVERSIONS
from sepsis_engine import READABLE
from tests.fhir_adapter.samples import READER, concept, observation, outcome
from tests.support import shared

VITAL = [concept("http://terminology.hl7.org/CodeSystem/observation-category|vital-signs")]


def reference_rows():
    with shared("reference/loinc.csv").open() as file:
        return list(csv.DictReader(file))


def test_each_reference_code_is_read_as_its_variable_or_not_at_all():
    special = {"9269-2": "gcs", "9188-4": "urine_hourly", "2708-6": None, "2703-7": "pao2"}
    special["751-8"] = "neutrophils"
    for row in reference_rows():
        wanted = row["variable"] if row["maps"] == "yes" and row["variable"] in READABLE else None
        found = READER.codes.variable_of(f"http://loinc.org|{row['loinc']}")
        assert found == special.get(row["loinc"], wanted), row


def test_each_reference_code_converts_its_usual_unit_by_the_reference_factor():
    checked = 0
    for row in reference_rows():
        entry = ENTRIES.get(f"http://loinc.org|{row['loinc']}")
        if entry and entry.use == "read":
            factor = CONVERSIONS[entry.test][row["usual_unit"]].factor
            if row["usual_unit"] != READABLE[variable_of(entry.test)].unit or entry.test == "urea":
                how, number = re.search(r"(x|divide by )(\d[\d.]*)", row["note"]).groups()
                assert factor == pytest.approx(float(number) ** (1 if how == "x" else -1), rel=1e-4)
                checked += 1
    assert checked > 25


def test_every_code_has_a_right_check_digit_and_one_place_in_the_table():
    listed = [code for uses in CODES["tests"].values() for use in uses.values() for code in use]
    assert all(is_loinc_code(code) for code in listed if ":" not in code)
    assert len(listed) == len(set(listed))
    assert not is_loinc_code("2345-8")


def test_every_variable_has_a_usual_code_that_reads_as_itself():
    for name in READABLE:
        assert READER.codes.variable_of(f"http://loinc.org|{READER.codes.loinc_of(name)}") == name


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        ("urn:oid:2.16.840.1.113883.6.1|2345-7", 90),
        ("https://loinc.org/|2345-7", 90),
        ("8716-3 2339-0 2345-7", 90),
        ("urn:local|2345-7", "unmapped_code"),
        ("2345-7 2160-0", "conflicting_codes"),
        ("2345-7 2350-7", "conflicting_codes"),
        ("3094-0 3091-6", "conflicting_codes"),
        ("2350-7", "different_test"),
    ],
)
def test_codings_must_all_name_the_same_test_in_any_order(codes, expected):
    for order in (codes, " ".join(codes.split()[::-1])):
        assert outcome(observation(order, 90, "mg/dL")) == expected


def test_arterial_saturation_is_pulse_oximetry_only_among_vital_signs():
    assert outcome(observation("2708-6", 91, "%", category=VITAL)) == 91
    assert outcome(observation("2708-6", 91, "%")) == "different_test"
    assert outcome(observation("20564-1 59408-5", 91, "%")) == 91


SCT, MDC = "http://snomed.info/sct", "urn:iso:std:iso:11073:10101"


@pytest.mark.parametrize(
    ("variable", "codes"),
    [
        ("lactate", "32133-1 32132-3"),
        ("resp_rate", f"76270-8 {SCT}|86290005 {MDC}|151562"),
        ("sys_bp", f"8479-8 {SCT}|271649006 {MDC}|150021 urn:oid:2.16.840.1.113883.6.24|150037"),
        ("temperature", f"60838-0 {SCT}|386725007 {MDC}|150364"),
        ("heart_rate", f"{SCT}|364075005 {MDC}|147842"),
        ("glucose", "77135-2"),
        ("bun", "77136-0"),
        ("bilirubin_total", "77137-8"),
        ("creatinine", "101475-2"),
        ("crp", "105126-7"),
    ],
)
def test_method_specific_snomed_and_device_codes_are_read(variable, codes):
    for code in codes.split():
        assert READER.codes.variable_of(code if "|" in code else f"loinc|{code}") == variable


def named(code, name, value, unit, **more):
    sent = observation(code, value, unit, **more)
    sent["code"]["coding"].append({"system": "urn:local", "code": "1", "display": name})
    return sent


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (named("mean_bp", "Left atrial pressure", 30, "mmHg"), "different_test"),
        (named("mean_bp", "MAP goal", 65, "mmHg"), "different_test"),
        (named("spo2", "ScvO2", 64, "%"), "different_test"),
        (named("temperature", "Warmer temp", 41, "Cel"), "different_test"),
        (
            observation("temperature", 33, "Cel", bodySite={"text": "Skin of foot"}),
            "different_test",
        ),
        (observation(f"8480-6 {MDC}|150045", 31, "mmHg"), "conflicting_codes"),
        (named("dias_bp", "Systolic", 138, "mmHg"), "conflicting_codes"),
        (named("mean_bp", "PA mean", 22, "mmHg"), "different_test"),
        (named("spo2", "SvO₂", 64, "%"), "different_test"),
        (named("spo2", "SpO2 (target)", 92, "%"), "different_test"),
        (named("heart_rate", "Atrial rate", 280, "/min"), "different_test"),
        (named("spo2", "SpO2 (target 88-92%)", 70, "%"), 70),
        (observation("temperature", 39.8, "Cel", bodySite={"text": "Skin of forehead"}), 39.8),
        (named("temperature", "Emergency Room Temperature", 39, "Cel"), 39),
        (named("resp_rate", "Resp rate (set + spontaneous)", 30, "/min"), 30),
        (named("heart_rate", "Ventricular rate", 80, "/min"), 80),
        (named("spo2", "SpO2 on room air", 91, "%"), 91),
        (named("sys_bp", "BP systolic and diastolic", 120, "mmHg"), 120),
        (named("temperature", "Pulmonary artery temperature", 39, "Cel"), 39),
        (observation("35088-4 urn:local|eyes", 4), "unmapped_code"),
    ],
)
def test_a_more_specific_coding_or_name_outranks_the_generic_code(sent, expected):
    assert outcome(sent) == expected


def test_a_sites_own_mapping_outranks_the_words_of_a_name():
    reader = ObservationReader(CodeMap({"urn:local|1": SiteCode("temperature")}))
    assert outcome(named("temperature", "Skin patch (core)", 39, "Cel"), reader) == 39
