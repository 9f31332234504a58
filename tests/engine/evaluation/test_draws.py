from sepsis_engine import HOUR
from sepsis_engine.evaluation.draws import cases_near_labs
from sepsis_engine.hours import Hours
from sepsis_engine.stays import SepsisLabel
from tests.engine.patients import ADMITTED, NORMAL_VITALS, charted, reading, stay


def test_only_hours_near_a_lab_result_are_searched_for_draws():
    vitals, labs = charted(NORMAL_VITALS, range(12)), [reading("wbc", 9, at) for at in (2.5, 7)]
    stays = [stay(own, 12, sepsis=SepsisLabel(None)) for own in (vitals, [*vitals, *labs])]
    assert [(case.at - ADMITTED) / HOUR for case in cases_near_labs(Hours.of(stays))] == [3, 7, 8]
