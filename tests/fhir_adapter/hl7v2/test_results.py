from datetime import UTC, datetime

import pytest

from fhir_adapter.hl7v2.datatypes import Times
from fhir_adapter.hl7v2.message import Message
from fhir_adapter.hl7v2.results import ResultReader
from fhir_adapter.mapping import CodeMap
from fhir_adapter.observations import ObservationReader
from fhir_adapter.site_mapping import SiteCode
from tests.hl7v2 import message, obx, pid, segment

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)
ROWS = {
    "5": SiteCode("blood_pressure"),
    "6": SiteCode("temperature", "[degF]"),
    "8": SiteCode("heart_rate"),
}
CODES = CodeMap({f"flowsheet|{row}": meant for row, meant in ROWS.items()})
ORDER = segment("OBR", f3="L1", f4="PANEL", f7="202603011000")


def results(*segments, **options):
    parsed = Message(message("ORU^R01", NOW, pid("1"), *segments), "cp1252")
    (own,), times = parsed.patients(), Times.of(parsed, UTC)
    return ObservationReader(CODES).read_all(
        ResultReader(CODES, **options).observations(parsed, own, times)
    )


def said(*segments, **options):
    found = results(*segments, **options)
    values = {v.variable: round(v.value, 1) for result in found for v in result.values}
    return values or [refusal.reason for result in found for refusal in result.refusals]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"f5": "+004.50"}, 4.5),
        ({"f2": "", "f5": "4,5"}, 4.5),
        ({"f2": "ST", "f5": ">15"}, 15),
        ({"f2": "SN", "f5": ">^15"}, 15),
        ({"f2": "SN", "f5": "^4.5"}, 4.5),
        ({"f2": "SN", "f5": "^1^-^2"}, "not_a_number"),
        ({"f2": "SN", "f5": "^1^^2"}, "not_a_number"),
        ({"f5": "1\n3"}, 13),
        ({"f2": "SN", "f5": "<>^4"}, "not_a_number"),
        ({"f5": "2~9"}, "unknown_unit"),
        ({"f2": "TX", "f5": "Hemolyzed"}, "not_a_number"),
        ({"f5": "36", "f6": "mg/dL^milligram per deciliter^UCUM"}, 4),
        ({"f6": "MMOLL"}, 3),
        ({"f6": "^mmol/L"}, 3),
        ({"f6": ""}, "no_unit"),
        ({"f3": "LAC^Lactate^L^2524-7^^LN"}, 3),
        ({"f3": "2524-7"}, 3),
        ({"f3": "8"}, "unmapped_code"),
        ({"f7": "[ 4.5 - 19.8 ]"}, "conflicting_units"),
        *(({"f11": letter}, 3) for letter in "FPCAUVB"),
        *(({"f11": letter}, "retracted") for letter in "DWX"),
        *(({"f11": letter}, "pending") for letter in "RS"),
        *(({"f11": letter}, None) for letter in "ION"),
        ({"f11": "U", "f5": ""}, None),
        ({"f11": "C", "f5": '""'}, "retracted"),
        ({"f11": "Q"}, "unknown_status"),
    ],
)
def test_a_lactate_is_read_as_it_was_meant_or_refused(fields, expected):
    wanted = [expected] if isinstance(expected, str) else {"lactate": expected} if expected else []
    assert said(ORDER, obx("lactate", 3, **fields)) == wanted


@pytest.mark.parametrize(
    "unit", ["10^9/L", "x10\\S\\9/L", "10*3/uL^^UCUM", "10^3/uL^thousand^L", "giga.l-1"]
)
def test_a_power_of_ten_survives_with_or_without_its_escape(unit):
    assert said(ORDER, obx("wbc", 14, f6=unit)) == {"wbc": 14}


def test_epics_flowsheet_rows_need_only_the_sites_mapping():
    rows = [("5", "ST", "88/41"), ("6", "NM", "102.2"), ("8", "NM", "118")]
    sent = [
        segment("OBX", f2=kind, f3=f"{row}^Row", f5=value, f11="F", f14="202603011155")
        for row, kind, value in rows
    ]
    assert said("OBR|1", *sent) == {
        "sys_bp": 88,
        "dias_bp": 41,
        "temperature": 39,
        "heart_rate": 118,
    }
    (deleted,) = results("OBR|1", sent[0].replace("88/41", '""').replace("|F|", "|D|"))
    assert deleted.id == results("OBR|1", sent[0])[0].id
    assert [(r.variable, r.reason) for r in deleted.refusals] == [
        ("sys_bp", "retracted"),
        ("dias_bp", "retracted"),
    ]


def test_a_monitors_values_count_only_if_the_site_says_so_and_never_replace_each_other():
    order = segment("OBR", f3="device-7", f4="182777000^monitoring of patient^SCT")
    pulse = {"f3": "147842^MDC_ECG_HEART_RATE^MDC", "f6": "264864^MDC_DIM_BEAT_PER_MIN^MDC"}
    first, second = (
        obx("heart_rate", 90, at, "R", **pulse) for at in ("202603011150", "202603011155")
    )
    assert (said(order, first), said(order, first, unverified=True)) == (
        ["pending"],
        {"heart_rate": 90},
    )
    assert results(order, first)[0].id != results(order, second)[0].id


@pytest.mark.parametrize(
    ("order", "after", "expected"),
    [
        ({"f15": "BLDA&Blood arterial&HL70070"}, (), {"paco2": 50}),
        ({"f4": "24336-0^Gas panel - Arterial blood^LN"}, (), {"paco2": 50}),
        ({}, ("SPM|1|||122555007^Venous blood^SCT",), ["wrong_specimen"]),
        ({}, ("SPM|1|||UR",), ["wrong_specimen"]),
        ({}, (), ["different_test"]),
    ],
)
def test_the_specimen_decides_whether_a_gas_is_arterial(order, after, expected):
    obr = segment("OBR", **{"f3": "G1", "f4": "GAS", "f7": "202603011000"} | order)
    assert said(obr, obx("paco2", 50, f3="11557-6^pCO2^LN"), *after) == expected


def test_a_lab_is_dated_by_its_sample_and_keeps_its_id_when_that_is_corrected():
    result, spm = obx("lactate", 3, "202603011130"), segment("SPM", f4="BLD", f17="202603010945")
    found = [
        results(ORDER, result, spm),
        results(ORDER, result),
        results(ORDER, result, lab_time="OBX-14"),
    ]
    assert [f"{each.time:%H:%M}" for (each,) in found] == ["09:45", "10:00", "11:30"]
    assert len({each.id for (each,) in found}) == 1


def test_what_describes_a_specimen_is_no_result_but_a_result_may_follow_its_specimen():
    lactate, temperature = obx("lactate", 3), obx("temperature", 37)
    assert said(ORDER, lactate, "SPM|1|||BLD", temperature) == {"lactate": 3}
    assert said(ORDER, obx("wbc", 9), "SPM|1|||BLD", lactate) == {"wbc": 9, "lactate": 3}
    assert said(ORDER, "SPM|1|||BLD", lactate) == {"lactate": 3}


def test_a_greek_mu_is_read_though_the_message_does_not_name_utf_8():
    assert said(ORDER, obx("creatinine", 177, f6="μmol/L")) == {"creatinine": 2}


def test_a_deletion_and_a_new_entry_in_one_message_are_versions_of_one_row():
    deleted, entered = (obx("heart_rate", *each) for each in (('""', NOW, "D"), (118, NOW, "F")))
    assert results(deleted, entered) == results(entered)


def test_a_cancelled_order_withdraws_its_results():
    assert said(ORDER + "|" * 18 + "X", obx("lactate", 3)) == ["retracted"]
