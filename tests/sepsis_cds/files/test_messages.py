import gzip
import json
from datetime import UTC, date, datetime, timedelta
from itertools import chain

import pytest

import sepsis_cds
from sepsis_cds.config.reading import reader_for
from sepsis_cds.demo.replay import replayed_ward
from sepsis_cds.files import Tally, load_stays
from sepsis_engine import HOUR
from tests.hl7v2 import adt, charted, labs, message, obx, pid, segment, vitals
from tests.scripted_ehr import ScriptedEhr
from tests.sepsis_cds.harness import SEPTIC, last_admission
from tests.support import mimic_stays, shared

START, BORN = datetime(2026, 3, 1, 8, tzinfo=UTC), date(1950, 1, 1)
MAPPING = """system,code,variable
WinPath,tt-0003-01,creatinine
WinPath,tt-0003-02,potassium
WinPath,tt-0003-03,sodium
WinPath,tt-0003-04,urea
WinPath,tt-0002-06,platelets
MDC,tt-0005-05,sys_bp
MDC,tt-0005-06,spo2
WelchAllyn,tt-0005-03,fio2
"""
VALUES = {
    "ms-LAB-ORU-1": {"hematocrit": 40.1},
    "ms-LAB-ORU-2": {"hematocrit": 39.7, "hemoglobin": "implausible"},
    "ms-LRI_2.0-NG_CBC_Typ_Message": {
        "hematocrit": 41,
        "wbc": 105.6,
        "platelets": 210,
        "neutrophils": 58,
        "hemoglobin": "unknown_unit",
    },
    "ms-ORU-R01-01": {"heart_rate": "no_time"},
    "sim-blood-count": {"platelets": 221.66},
    "sim-creatinine-1": {"creatinine": 1.11},
    "sim-creatinine-2": {"creatinine": 0.94},
    "sim-electrolytes": {"potassium": 5.1, "sodium": 145.01, "bun": 15.27, "creatinine": 0.98},
    "sim-vitals": {"fio2": 28, "sys_bp": 85.8, "spo2": 70.53},
}
"""The other samples hold no value of any variable."""


def saved(path, *messages, end=b"\r"):
    path.write_bytes(b"\n".join(each.replace(b"\r", end) for each in messages))
    return path


def at(hours):
    return START + hours * HOUR


def test_every_sample_gives_the_values_that_it_holds(tmp_path):
    (tmp_path / "site.csv").write_text(MAPPING)
    options = {"mapping": tmp_path / "site.csv", "zone": "Europe/London"}
    for path in shared("data/hl7v2").glob("*.hl7"):
        rows = sepsis_cds.readings(path, **options, tally=Tally())
        found = {r.variable or r.meant_for: r.rejected or round(r.value, 2) for r in rows}
        assert {name: value for name, value in found.items() if name} == VALUES.get(path.stem, {})


def test_the_samples_final_count_replaces_its_preliminary_one_and_is_dated_by_its_specimen():
    paths = [shared(f"data/hl7v2/ms-LAB-ORU-{n}.hl7") for n in (2, 1)]
    (row,) = (row for row in sepsis_cds.readings(paths, tally=Tally()) if row.variable)
    assert (row.value, row.time.isoformat()) == (39.7, "2014-10-05T22:35:00+00:00")


@pytest.mark.parametrize(
    ("name", "stay"),
    [
        ("sim-adt-a01", ("6145914547062969032", "2590157853", "2020-05-08T12:06", "RenalWard", 31)),
        ("ms-ADT01-23", ("40007716", "10006579", "2005-01-09T21:55", "PREOP", 80)),
        ("ms-ADT-A06-01", ("5001", "PATID1234", "2021-01-15T13:45", "SPROOM", 59)),
        ("ms-ADT04-251", ("123456789", "MRN12345", "2019-05-04T11:12", None, 41)),
    ],
)
def test_a_sample_admission_gives_its_stay(name, stay):
    (found,) = load_stays([shared(f"data/hl7v2/{name}.hl7")], reader_for(None, "Europe/London"))
    unit = found.arrivals[-1][0] if found.arrivals else None
    assert (
        found.id,
        found.patient,
        f"{found.admitted:%Y-%m-%dT%H:%M}",
        unit,
        int(found.age),
    ) == stay


def test_real_stays_score_the_same_from_messages_as_from_fhir(tmp_path):
    (tmp_path / "real.json").write_text(json.dumps(list(chain(*mimic_stays(4, 24, 72)))))
    ward = replayed_ward(load_stays([tmp_path / "real.json"]), START)
    ehr, messages, resources = ScriptedEhr(ward, lambda: START), [], []
    for number, each in enumerate(ward):
        visit = adt("A01", each.id, each.admitted, each.unit, number + 1, born=each.birth_date)
        messages += [visit.replace(b"|M\r", f"|{each.sex[0].upper()}\r".encode())]
        messages += charted(each.id, ehr.results[each.id].issued(START))
        resources += [ehr.prefetch(f"Patient/{each.id}"), last_admission(ehr, each.id)]
        resources += [ehr.prefetch(f"Observation?patient={each.id}")]
    (tmp_path / "fhir.json").write_text(json.dumps(resources))
    by_fhir, by_feed = (
        list(sepsis_cds.score(path, tally=Tally()))
        for path in (tmp_path / "fhir.json", saved(tmp_path / "feed.hl7", *reversed(messages)))
    )
    assert [row.risk for row in by_feed] == pytest.approx([row.risk for row in by_fhir], abs=1e-7)
    assert [(r.status, r.orders) for r in by_feed] == [(r.status, r.orders) for r in by_fhir]
    assert len(by_fhir) > 40


STAY = [
    adt("A04", "temp", at(0), "ED", "v1", "E", born=BORN),
    vitals("temp", at(0.5), SEPTIC),
    labs("temp", at(0.9), {"lactate": 2}, at(0.5), "P"),
    adt("A40", "1", at(1.2), more=["MRG|temp^^^HOSP^MR"], born=BORN),
    labs("1", at(1.5), {"lactate": 5}, at(0.5)),
    labs("1", at(1.6), {"lactate": 2}, at(0.5), "P"),
    labs("1", at(3.6), {"lactate": 5}, at(0.5)),
    adt("A06", "1", at(1.7), "4W", "v2", more=["MRG|||||v1"]),
    adt("A02", "1", at(2.2), "OR", "v2"),
    adt("A12", "1", at(2.3), "4W", "v2"),
    adt("A03", "1", at(2.5), "4W", "v2"),
    adt("A13", "1", at(2.6), "4W", "v2"),
    adt("A02", "1", at(3.5), "MICU", "v2"),
    adt("A03", "1", at(4), "MICU", "v2"),
    adt("A08", "1", at(9), "HOME", "v2"),
    adt("A01", "1", at(20), "4W", "v3"),
    adt("A11", "1", at(21), "4W", "v3"),
    message("SIU^S12", at(1), pid("1")),
]


@pytest.mark.parametrize(
    "form",
    ["plain", "reversed", "twice", "crlf", "mllp", "batch", "log", "gzip", "joined", "a file each"],
)
def test_a_stay_follows_its_merges_moves_and_cancellations_however_it_was_saved(tmp_path, form):
    messages = {
        "reversed": STAY[::-1],
        "twice": STAY * 2,
        "mllp": [b"\x0b" + each + b"\r\x1c\r" for each in STAY],
        "batch": [b"\xef\xbb\xbfFHS|^~\\&|", b"BHS|^~\\&|", *STAY, b"BTS|17", b"FTS|1"],
        "log": [b"Channel 7, received at 08:00: " + each + b"\n" for each in STAY],
    }.get(form, STAY)
    path = saved(tmp_path / "12345.txt", *messages, end=b"\r\n" if form == "crlf" else b"\r")
    if form == "joined":
        path.write_bytes(b"".join(STAY))
    if form == "a file each":
        path.unlink()
        for number, each in enumerate(STAY):
            saved(tmp_path / f"{99 - number}.hl7", each)
    if form == "gzip":
        (tmp_path / "day.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    rows = [
        (r.stay, r.patient, r.unit, r.red_flags) for r in sepsis_cds.score(tmp_path, tally=Tally())
    ]
    flag = ("high_lactate",)
    assert rows == [
        ("v2", "1", "ED", ()),
        ("v2", "1", "4W", flag),
        ("v2", "1", "4W", flag),
        ("v2", "1", "MICU", flag),
    ]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"hello", "holds no HL7 v2 message"),
        (STAY[0].decode().encode("utf-16"), "holds no HL7 v2 message"),
        (
            STAY[0] + b"\r" + message("ORU^R01", START, obx("lactate", 9)),
            "message 2 cannot be read",
        ),
        (STAY[0].replace(b"+0000", b""), "--zone"),
        (
            STAY[0] + b"\r" + STAY[0].replace(b"1950", b"1960"),
            "to two patients",
        ),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_with_the_cause(cli, tmp_path, content, said):
    ran = cli("score", saved(tmp_path / "in.hl7", content), "--output", tmp_path / "out.csv")
    assert (ran.code, said in " ".join(ran.err.split())) == (1, True)


@pytest.mark.parametrize(
    ("kind", "status", "septic"), [("RAS", "CP", "yes"), ("RDE", "NW", "yes"), ("RDE", "CA", "no")]
)
def test_a_stay_is_labelled_from_its_doses_or_prescriptions_and_its_culture(
    tmp_path, kind, status, septic
):
    def treated(mrn, status):
        if kind == "RDE":
            order = [
                f"ORC|{status}|7",
                "RXE||1^Ceftriaxone 2 g",
                segment("TQ1", f7=at(11), f8=at(111)),
            ]
            return [message("RDE^O11", at(11), pid(mrn), *order, "RXR|IV")]
        doses = (
            segment("RXA", f3=at(11 + 24 * day), f5="1^Ceftriaxone 2 g", f20=status)
            for day in range(5)
        )
        return [message("RAS^O17", at(120), pid(mrn), "ORC|RE|7", *doses, "RXR|IV")]

    messages = []
    for mrn in "12":
        culture = segment("OBR", f3="C1", f4="BC^Blood culture", f7=at(10))
        messages += [
            adt("A01", mrn, at(0), "MICU", mrn, born=BORN),
            labs(mrn, at(1), {"creatinine": 0.8, "platelets": 250}, order="L0"),
            labs(mrn, at(12), {"creatinine": 4, "platelets": 40, "lactate": 4}),
            message("ORU^R01", at(60), pid(mrn), culture, "OBX|1|ST|R^Result||No growth||||||F"),
            *treated(mrn, status if mrn == "1" else "CP" if kind == "RAS" else "NW"),
            adt("A03", mrn, at(130), "MICU", mrn),
        ]
    first, second = sepsis_cds.label(saved(tmp_path / "in.hl7", *messages), tally=Tally())
    assert (first.sepsis, second.sepsis) == (septic, "yes")
    assert abs(second.onset - at(11)) <= timedelta(hours=1)


@pytest.mark.parametrize(
    ("later", "values", "note"),
    [
        (labs("1", at(3), {"lactate": 6.2}, at(1), "C"), [6.2], "older copies"),
        (labs("1", at(3), {"lactate": '""'}, at(1), "D"), [], "older copies"),
        (labs("1", at(3), {"lactate": 6.2}, at(2)), [1.2, 6.2], ""),
        (
            labs("1", at(3), {"lactate": 6.2}, order="L2", born=date(2020, 1, 1)),
            [1.2],
            "another birth date",
        ),
        (labs("1", at(3), {"lactate": 6.2}, status="R", order="L2"), [1.2], "unverified"),
        (
            labs("1", at(3), {"lactate": 6.2}, order="L2")
            .replace(b"^MR", b"")
            .replace(b"^SS", b""),
            [1.2, 6.2],
            "",
        ),
    ],
)
def test_a_later_file_revises_an_earlier_or_says_what_it_left_out(tmp_path, later, values, note):
    saved(
        tmp_path / "b.hl7",
        adt("A01", "1", START, "4W", "v", born=BORN),
        labs("1", at(1), {"lactate": 1.2}),
    )
    saved(tmp_path / "a.hl7", later)
    rows = list(sepsis_cds.readings(tmp_path, tally=(tally := Tally())))
    assert sorted(row.value for row in rows if row.value and row.patient == "1") == values
    assert note in " ".join(tally.notes())


def test_the_hour_that_the_clocks_repeat_is_read_by_the_order_of_the_messages(tmp_path):
    clock = ("0050", "0130", "0155", "0105", "0130", "0205")
    sent = [vitals("1", f"20261101{each}", {"heart_rate": 80 + n}) for n, each in enumerate(clock)]
    rows = sepsis_cds.readings(saved(tmp_path / "in.hl7", *sent), zone="America/Chicago")
    assert [f"{row.time:%H%M}" for row in rows] == ["0550", "0630", "0655", "0705", "0730", "0805"]


def values_by_patient(path, *messages):
    rows = sepsis_cds.readings(saved(path / "in.hl7", *messages), tally=Tally())
    return sorted((row.patient, row.value) for row in rows if row.value)


def test_one_number_under_two_authorities_is_two_patients(tmp_path):
    def under(authority, value):
        return labs("123", at(value), {"lactate": value}, order=value).replace(b"HOSP", authority)

    sent = (under(b"A", 1), under(b"B", 2), under(b"A&1.2.3&ISO", 3), under(b"&1.2.3&ISO", 4))
    assert values_by_patient(tmp_path, *sent) == [
        ("123-A", 1),
        ("123-A", 3),
        ("123-A", 4),
        ("123-B", 2),
    ]


@pytest.mark.parametrize(
    ("corrections", "owner"),
    [
        ([adt("A45", "2", at(2), visit="v", more=["MRG|1^^^HOSP^MR||||v"])], "2"),
        ([adt("A44", "2", at(2), visit="w", more=["MRG|1^^^HOSP^MR||v"])], "2"),
        ([adt("A50", "1", at(2), visit="w", more=["MRG|1^^^HOSP^MR||||v"])], "1"),
        ([adt("A40", "2", at(2), more=["MRG|1^^^HOSP^MR"])], "2"),
        ([adt("A40", "2", at(2), more=["MRG|1^^^HOSP^MR"]), adt("A37", "1", at(3))], "1"),
    ],
)
def test_values_follow_a_visit_that_is_moved_and_a_merge_that_is_undone(
    tmp_path, corrections, owner
):
    result = labs("1", at(1), {"lactate": 6}, before=[segment("PV1", f2="I", f19="v")])
    sent = (adt("A01", "1", START, "4W", "v"), result, *corrections)
    assert values_by_patient(tmp_path, *sent) == [(owner, 6)]
    assert {row.patient for row in sepsis_cds.score(tmp_path, tally=Tally())} == {owner}


def test_an_order_that_is_cancelled_without_its_results_retracts_them(tmp_path):
    sent = [labs(mrn, at(1), {"lactate": 6, "wbc": 20}) for mrn in "12"]
    cancelled = message("ORU^R01", at(2), pid("1"), segment("OBR", f3="L1", f4="PANEL", f25="X"))
    assert values_by_patient(tmp_path, *sent, cancelled) == [("2", 6), ("2", 20)]
