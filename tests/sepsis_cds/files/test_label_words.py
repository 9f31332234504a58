"""A hospital's own words for routes, actions, drugs and endings, and properties of the labels."""

from collections import Counter
from datetime import UTC

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sepsis_cds
from fhir_adapter.vocabulary import Word, usual_meaning
from sepsis_cds.files import Tally
from sepsis_engine import HOUR, Reading
from sepsis_engine.labels.definitions import Definition
from sepsis_engine.labels.history import History, Period
from sepsis_engine.labels.labelling import Labeller
from sepsis_engine.treatments import Treatment, TreatmentKind
from tests.sepsis_cds.files.warehouses import ARRIVED, DOSES, at, flat, save

HEADER = "Encounter,Time,Medication,Route,MAR action,Dose,Dose unit"
HEALTHY = [
    (1, at(h), code, v, u)
    for h in (1, 49)
    for code, v, u in (("2160-0", 0.9, "mg/dL"), ("777-3", 240, "K/uL"), ("8478-0", 85, ""))
]


def labelled(folder, doses, results=None, disposition="Home", left=150, **options):
    tables = flat()
    tables["doses"] = (
        HEADER,
        [(1, at(hour), *rest) for hour, *rest in [(-900, "cefazolin", "IV"), *doses]],
    )
    tables["stays"] = tables["stays"][0], [(*tables["stays"][1][0][:5], at(left), disposition)]
    if results:
        tables["results"] = tables["results"][0], [*results, (1, at(48), "600-7", "None seen", "")]
    tally = Tally()
    (row,) = sepsis_cds.label(save(folder / "in", tables), tally=tally, **options)
    return row, tally


@pytest.mark.parametrize(
    ("dose", "word", "meanings"),
    [
        (("vancomycin", "VIA PORT", "Given"), Word("route", "VIA PORT"), ("parenteral", "enteral")),
        (
            ("levofloxacin", "", ""),
            Word("route", "no route for levofloxacin"),
            ("parenteral", "enteral"),
        ),
        (("vancomycin", "IV", "Code 117"), Word("action", "Code 117"), ("given", "not_given")),
        (
            ("cefozopran 1 g", "IV", ""),
            Word("medication", "cefozopran 1 g"),
            ("antimicrobial", "ignore"),
        ),
    ],
)
def test_a_word_that_is_not_recognised_gives_unknown_until_it_is_mapped(
    tmp_path, dose, word, meanings
):
    doses = [(hour, *dose) for hour in DOSES]
    row, tally = labelled(tmp_path, doses)
    assert (row.sepsis, str(word) in row.evidence, tally.unrecognised) == (
        "unknown",
        True,
        {word: 8},
    )
    for meaning, sepsis in zip(meanings, ("yes", "no"), strict=True):
        (mapping := tmp_path / "site.csv").write_text(
            f"system,code,variable\n{word.system},{word.text.lower()},{meaning}"
        )
        row, tally = labelled(tmp_path, doses, mapping=mapping)
        assert (row.sepsis, tally.unrecognised) == (sepsis, {})


def test_a_word_that_cannot_change_the_label_does_not(tmp_path):
    doses = [
        (hour, name, route)
        for hour in DOSES
        for name, route in (("cefepime", "IV"), ("vancomycin", "XX"))
    ]
    assert labelled(tmp_path, doses)[0].sepsis == "yes"


@pytest.mark.parametrize(
    ("disposition", "sepsis"),
    [
        ("Short Term Hosp", "yes"),
        ("43", "yes"),
        ("Long Term Acute Care Hospital", "no"),
        ("Elsewhere", "unknown"),
    ],
)
def test_only_a_transfer_to_an_acute_hospital_excuses_a_short_course(tmp_path, disposition, sepsis):
    doses = [(49, "cefepime", "IV"), (73, "cefepime", "IV")]
    row, tally = labelled(tmp_path, doses, disposition=disposition, left=80, definition="cdc-ase")
    assert (row.sepsis, bool(tally.unrecognised)) == (sepsis, sepsis == "unknown")
    if sepsis == "unknown":
        (mapping := tmp_path / "m.csv").write_text(
            "system,code,variable\n(disposition),Elsewhere,transferred"
        )
        assert (
            labelled(tmp_path, doses, None, disposition, 80, definition="cdc-ase", mapping=mapping)[
                0
            ].sepsis
            == "yes"
        )


@pytest.mark.parametrize(
    ("subject", "text", "meaning"),
    [
        ("route", "Per G Tube", "enteral"),
        ("route", "IV Push", "parenteral"),
        ("route", "Intravenous lock", "local"),
        ("action", "Wasted", "not_given"),
        ("action", "Not Given - Refused", "not_given"),
        ("action", "Given by Other", "given"),
        ("disposition", "hosp", "hospice"),
        ("disposition", "Hospice/Home", "hospice"),
        ("disposition", "020", "died"),
        ("disposition", "Ward 20", None),
    ],
)
def test_the_usual_words_are_known(subject, text, meaning):
    assert usual_meaning(Word(subject, text)) == meaning


@pytest.mark.parametrize(
    ("pressor", "sepsis"),
    [
        (("EPINEPHrine 1 mg", "IV", "Given", 1, "mg"), "no"),
        (("norepinephrine 16 mcg", "IV push", "Given", 16, "mcg"), "no"),
        (("EPINEPHrine", "IV", "Given", 0.05, "mcg/kg/min"), "yes"),
        (("Adrenalin 4 mg/250 mL", "IV", "New Bag"), "yes"),
        (("Levophed", "IV", "Stopped"), "no"),
    ],
)
def test_a_vasopressor_counts_only_as_an_infusion(tmp_path, pressor, sepsis):
    doses = [*((hour, "cefepime", "IV") for hour in DOSES), (50, *pressor)]
    assert labelled(tmp_path, doses, HEALTHY)[0].sepsis == sepsis


@pytest.mark.parametrize(("creatinine", "sepsis"), [(1.55, "no"), (1.65, "yes")])
def test_the_adult_sepsis_event_counts_a_halved_egfr(tmp_path, creatinine, sepsis):
    results = [*HEALTHY, (1, at(52), "2160-0", creatinine, "mg/dL")]
    doses = [(hour, "cefepime", "IV") for hour in DOSES]
    assert labelled(tmp_path, doses, results, definition="cdc-ase")[0].sepsis == sepsis


@pytest.mark.parametrize(("drug", "sepsis"), [("vancomycin", "yes"), ("levofloxacin", "no")])
def test_only_vancomycin_is_new_when_injected_after_doses_by_mouth(tmp_path, drug, sepsis):
    doses = [
        *((hour, drug, "Oral") for hour in range(-96, 48, 24)),
        *((hour, drug, "IV") for hour in DOSES),
    ]
    assert labelled(tmp_path, doses, definition="cdc-ase")[0].sepsis == sepsis


def treated(values, culture):
    """The label of a stay of 12 days with these values, a blood culture and a full course."""
    times = [ARRIVED + hour * HOUR for hour in (0, 288, culture, culture + 96)]
    readings = [Reading(n, v, ARRIVED + h * HOUR, ARRIVED + h * HOUR) for n, v, h in values]
    treatments = [
        Treatment(TreatmentKind.BLOOD_CULTURE, times[2], None),
        Treatment(TreatmentKind.ANTIMICROBIAL, *times[2:], drug="cefepime", route="parenteral"),
    ]
    stay = Period(*times[:2])
    history = History("e", stay, "e", stay, "discharged", UTC, {"e": readings}, treatments)
    return Labeller(Definition.load(), Counter(t.kind for t in treatments)).label(history).sepsis


HOURS = st.lists(st.floats(0, 280), min_size=1, max_size=12)
STEADY = {"creatinine": (0.5, 9), "platelets": (5, 400), "bilirubin_total": (0.2, 20)}
NORMAL = {"creatinine": 0.8, "platelets": 250, "mean_bp": 85, "gcs": 15, "urine_hourly": 60}


@given(
    st.fixed_dictionaries({n: st.tuples(st.floats(*v), HOURS) for n, v in STEADY.items()}),
    st.floats(50, 180),
)
def test_values_that_never_change_are_never_a_rise_whenever_they_are_drawn(drawn, culture):
    values = [(name, value, hour) for name, (value, hours) in drawn.items() for hour in hours]
    assert treated([*values, ("mean_bp", 85, 1)], culture) != "yes"


@given(
    st.dictionaries(st.sampled_from(list(NORMAL)), HOURS),
    st.lists(st.tuples(st.integers(0, 200), st.integers(1, 40), st.integers(1, 6)), max_size=1),
    st.floats(0, 180),
)
def test_charting_normal_values_more_often_makes_nobody_septic(charted, urine, culture):
    values = [(name, NORMAL[name], hour) for name in NORMAL for hour in (0, *charted.get(name, ()))]
    values = [each for each in values if not (urine and each[0] == "urine_hourly")]
    for first, entries, every in urine:
        values += [("urine_output", 60 * every, first + n * every) for n in range(entries)]
    assert treated(values, culture) == "no"
