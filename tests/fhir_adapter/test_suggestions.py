import csv
from pathlib import Path

import pytest

from fhir_adapter.results import Refusal
from fhir_adapter.suggestions import Seen, suggest


def suggested(name, value, unit="", specimen=""):
    seen = Seen()
    seen.add(Refusal("unmapped_code", "", None, "local|1", name, unit, value, specimen))
    return " ".join(suggest(seen) or ()).strip()


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (("R UH PULSE", "88"), "heart_rate"),
        (("PULSE OXIMETRY", "96"), "spo2"),
        (("Temp", "98.6"), "temperature [degF]"),
        (("R ARTERIAL LINE BLOOD PRESSURE", "118/60"), "blood_pressure"),
        (("R MAP A-LINE", "76"), "mean_bp"),
        (("R CPN GLASGOW COMA SCALE BEST MOTOR RESPONSE", "Obeys commands"), "gcs_motor"),
        (("LACTIC ACID, VENOUS", "1.9", "mmol/L"), "lactate"),
        (("CO2", "24", "mmol/L"), "bicarbonate"),
        (("CREATININE", "88"), "creatinine umol/L"),
        (("PT-INR", "1.2"), "inr"),
        (("PO2 ART", "95", "mmHg"), "pao2"),
    ],
)
def test_a_usual_name_with_fitting_values_is_suggested(sent, expected):
    assert suggested(*sent) == expected


@pytest.mark.parametrize(
    "sent",
    [
        ("Creatinine, Urine", "1.1", "mg/dL"),
        ("Creatinine", "1.1", "mg/dL", "Urine"),
        ("Respiratory Rate (Set)", "16"),
        ("Fetal heart rate", "128"),
        ("R FETUS A HEART RATE", "128"),
        ("R HR HIGH", "120"),
        ("PULMONARY ARTERY SYSTOLIC", "90"),
        ("Hemoglobin A1c", "7.1", "%"),
        ("Lactate dehydrogenase", "2", "U/L"),
        ("PH VENOUS", "7.35"),
        ("Neutrophils", "70", "%"),
        ("Bilirubin, direct", "0.4", "mg/dL"),
        ("Temp source", "Oral"),
        ("Glucose", "9000", "mg/dL"),
    ],
)
def test_a_look_alike_is_not(sent):
    assert suggested(*sent) == ""


def test_the_suggestions_hold_no_code_of_the_example_mapping():
    root = Path(__file__).parents[2]
    table = (root / "fhir_adapter" / "suggestions.toml").read_text()
    with (root / "examples" / "mimic-iv" / "mapping.csv").open() as file:
        assert [row["code"] for row in csv.DictReader(file) if row["code"] in table] == []
