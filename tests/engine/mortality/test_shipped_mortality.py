from dataclasses import replace
from pathlib import Path

import pytest

from sepsis_engine import InputError
from sepsis_engine.assessment import Declined, Tier
from sepsis_engine.evaluation.mortality_report import mortality_card
from sepsis_engine.manifest import GRAPH_FILE
from sepsis_engine.model import Model
from sepsis_engine.mortality.model import MortalityModel
from tests.engine.patients import NORMAL_LABS, NORMAL_VITALS, charted, reading, stay

WELL = NORMAL_VITALS | {"gcs": 15, "urine_output": 90}
FAILING = WELL | {"gcs": 4, "urine_output": 5, "heart_rate": 120, "sys_bp": 85, "fio2": 80}
FAILING_LABS = NORMAL_LABS | {"bun": 80, "creatinine": 3.5, "lactate": 7, "bilirubin_total": 8}


@pytest.fixture(scope="module")
def mortality():
    return MortalityModel.load()


def two_days(vitals=WELL, labs=NORMAL_LABS, more=(), **facts):
    readings = [*charted(vitals, range(48)), *charted(labs, (2, 20, 44)), *more]
    return stay(readings, 48, **facts).case(47)


def test_it_is_small_and_its_card_is_current(mortality):
    assert sum(map(len, mortality.files.values())) < 3_000_000
    card = Path(__file__).parents[3] / "docs" / "mortality-model-card.md"
    assert card.read_text("utf-8") == mortality_card(mortality.manifest)


def test_failing_organs_and_age_raise_the_risk(mortality):
    well, old = mortality.assess(two_days()), mortality.assess(two_days(age=88))
    failing = mortality.assess(two_days(FAILING, FAILING_LABS))
    assert (well.tier, failing.tier) == (Tier.LOW, Tier.HIGH)
    assert well.low < well.risk < well.high
    assert well.risk < old.risk < failing.risk


def test_a_charted_respiratory_rate_is_not_taken_as_good_news(mortality):
    unbreathed = {name: value for name, value in FAILING.items() if name != "resp_rate"}
    assert mortality.assess(two_days(FAILING)) == mortality.assess(two_days(unbreathed))


def test_nothing_after_the_48th_hour_counts(mortality):
    later = [reading("lactate", 12, 48.1), reading("bun", 99, 47, known=49)]
    assert mortality.assess(two_days(more=later)) == mortality.assess(two_days())


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"age": 17}, Declined.UNDER_18),
        ({"age": None}, Declined.AGE_UNKNOWN),
        ({"chart": stay([reading("crp", 9, 1)]).chart}, Declined.TOO_LITTLE_DATA),
    ],
)
def test_a_child_or_an_empty_record_gets_no_number(mortality, change, why):
    said = mortality.assess(replace(two_days(), **change))
    assert (said.tier, said.why_unknown, said.risk) == (Tier.UNKNOWN, why, None)


def test_labs_alone_get_a_number_with_a_caution_and_no_tier(mortality):
    said = mortality.assess(two_days(vitals={}))
    assert (0 < said.risk < 1, said.caution) == (True, Declined.TOO_LITTLE_DATA)
    assert said.tier is Tier.UNKNOWN


def test_an_edited_model_or_one_of_the_other_outcome_is_refused(mortality, model):
    with pytest.raises(InputError, match="content hash"):
        MortalityModel(mortality.files | {GRAPH_FILE: model.files[GRAPH_FILE]})
    with pytest.raises(InputError, match="predicts sepsis, not mortality"):
        MortalityModel(model.files)
    with pytest.raises(InputError, match="predicts mortality, not sepsis"):
        Model(mortality.files)
