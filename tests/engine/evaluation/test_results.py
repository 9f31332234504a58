import pytest

from sepsis_engine.evaluation.results import fitted_results
from sepsis_engine.hours import Hours
from sepsis_engine.medical_history import EarlierResult, MedicalHistory
from sepsis_engine.stays import SepsisLabel
from tests.engine.patients import ADMITTED, NORMAL_VITALS, charted, reading, stay


def test_patients_whose_baseline_moves_a_limit_do_not_bend_the_chance_of_crossing_it(model):
    def stays(inr, count, **facts):
        labs = [reading("inr", inr, hour + 0.5) for hour in range(8)]
        values = [*charted(NORMAL_VITALS, range(8)), *labs]
        return [stay(values, 8, sepsis=SepsisLabel(None), **facts)] * count

    def line(*more):
        usual = [each for inr in (1.0, 1.3, 1.7, 2.5) for each in stays(inr, 3)]
        return fitted_results(model, Hours.of([*usual, *more])).tails["inr above"]

    history = MedicalHistory(baselines=[EarlierResult(variable="inr", value=2.5, time=ADMITTED)])
    assert line() != model.manifest.results.tails["inr above"]
    assert line(*stays(2.5, 6, histories=((None, history),))) == pytest.approx(line(), abs=0.002)
