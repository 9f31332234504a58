from datetime import UTC, datetime

import pytest

from sepsis_engine import HOUR, Reading
from sepsis_engine.bundle import Evidence, outstanding, track, updated
from sepsis_engine.treatments import Treatment, TreatmentKind

ZERO = datetime(2026, 3, 1, 12, tzinfo=UTC)


def bundle(*values, treatments=(), **more):
    readings = [Reading(name, value, ZERO + h * HOUR, ZERO + h * HOUR) for name, value, h in values]
    evidence = Evidence(readings, treatments, (), True, True, True)._replace(**more)
    return {e.part: e for e in track(ZERO, evidence)}


def done(kind, hour, **more):
    return Treatment(
        TreatmentKind(kind), ZERO + hour * HOUR, None, **{"route": "parenteral"} | more
    )


@pytest.mark.parametrize(
    ("values", "due"),
    [
        ([("lactate", 4, -1)], 3),
        ([("lactate", 3.9, -1)], None),
        ([("lactate", 5, -7)], None),
        ([("sys_bp", 85, 2)], 5),
        ([("sys_bp", 85, -2), ("sys_bp", 120, -1)], None),
        ([("mean_bp", 60, -3), ("mean_bp", 62, -2), ("mean_bp", 80, -1)], 3),
        ([("sys_bp", 70, 7)], None),
    ],
)
def test_fluids_are_due_for_hypotension_or_a_lactate_of_4(values, due):
    fluids = bundle(*values).get("fluids")
    assert (fluids and (fluids.due - ZERO) / HOUR) == due


@pytest.mark.parametrize(
    ("lactates", "state"),
    [
        ([(2, -1)], None),
        ([(2.1, -1)], "due"),
        ([(4, -3), (1.5, -1)], None),
        ([(1.2, -1), (5.5, 0.2)], "due"),
        ([(3, 1), (2.9, 1.1)], "due"),
        ([(3, 1), (2.9, 3)], "done"),
    ],
)
def test_a_raised_lactate_is_repeated_in_another_draw(lactates, state):
    repeat = bundle(*(("lactate", *each) for each in lactates)).get("repeat_lactate")
    assert (repeat and repeat.state) == state


@pytest.mark.parametrize(("culture", "met"), [(-47, True), (0.5, True), (1.5, False), (-49, False)])
def test_cultures_count_if_recent_and_before_antibiotics(culture, met):
    treatments = [done("blood_culture", culture), done("antimicrobial", 1)]
    assert bundle(treatments=treatments)["blood_cultures"].is_met is met


def test_only_a_recent_parenteral_dose_is_an_antibiotic_given():
    others = [done("antimicrobial", -25), done("antimicrobial", 1, route="enteral")]
    stopped = done("antimicrobial", 0, done=False)
    assert bundle(treatments=[*others, stopped])["antibiotics"].state == "due"
    assert (
        bundle(treatments=[done("antimicrobial", 1, route=None)])["antibiotics"].state == "unknown"
    )
    late = bundle(treatments=[done("antimicrobial", 3.5)])["antibiotics"]
    assert (late.state, late.is_met) == ("done", False)


def test_what_nobody_has_ordered_is_next_and_nothing_is_next_for_ever():
    elements = list(
        bundle(("lactate", 1, 0), treatments=[done("blood_culture", 0, done=False)]).values()
    )
    assert [each.part for each in outstanding(elements, ZERO)] == ["antibiotics", "blood_cultures"]
    assert outstanding(elements, ZERO + 24 * HOUR) == []


@pytest.mark.parametrize(
    ("values", "urgent", "due"),
    [
        ([("lactate", 3.9, -1)], None, 3),
        ([("lactate", 4, -1)], None, 1),
        ([("sys_bp", 85, 0.5)], None, 1.5),
        ([("sys_bp", 85, 2.5)], None, 3),
        ([], ZERO - 2 * HOUR, 1),
    ],
)
def test_shock_or_an_urgent_red_flag_gives_antibiotics_one_hour(values, urgent, due):
    assert bundle(*values, urgent_since=urgent)["antibiotics"].due == ZERO + due * HOUR


@pytest.mark.parametrize(
    ("volumes", "weight", "expected"),
    [
        ([500], 70, ("partly", None, 500, 2100)),
        ([1000, 1000], 70, ("done", 1, 2000, 2100)),
        ([500], None, ("done", 0, 500, None)),
        ([500, None], 70, ("partly", None, 500, 2100)),
        ([None], 70, ("done", 0, None, 2100)),
    ],
)
def test_fluids_are_judged_against_30_ml_per_kg_where_that_is_known(volumes, weight, expected):
    given = [done("fluid_bolus", hour, millilitres=ml) for hour, ml in enumerate(volumes)]
    own = bundle(("lactate", 5, -1), treatments=given, weight=weight)["fluids"]
    hour = own.done and (own.done - ZERO) / HOUR
    assert (own.state, hour, own.given_ml, own.target_ml) == expected
    assert not own.is_overdue(ZERO + 5 * HOUR)


def test_a_chart_that_shows_less_than_before_undoes_nothing_but_a_retraction_does():
    shock, dose = ("lactate", 5, -1), done("antimicrobial", 0.5)
    some_fluid = done("fluid_bolus", 0, millilitres=500)
    before = list(bundle(shock, treatments=[dose, some_fluid], weight=70).values())
    later = [done("blood_culture", 1), done("antimicrobial", 8)]
    found = list(bundle(shock, treatments=later, weight=70).values())
    after = {each.part: each for each in updated(before, found, ())}
    assert (after["antibiotics"].done, after["fluids"].given_ml) == (dose.start, 500)
    assert after["blood_cultures"].after_antibiotics
    retracted = {each.part: each for each in updated(before, found, {dose.start})}
    assert retracted["antibiotics"].done == later[1].start
    assert not retracted["blood_cultures"].after_antibiotics


def test_a_weight_that_comes_late_shows_that_a_first_bolus_was_not_enough():
    before, after = (
        bundle(("lactate", 5, -1), treatments=[done("fluid_bolus", 0, millilitres=250)], weight=kg)
        for kg in (None, 100)
    )
    assert before["fluids"].state == "done"
    assert updated([before["fluids"]], [after["fluids"]], ())[0].state == "partly"


def test_where_doses_are_not_all_shown_no_element_says_that_nothing_was_given():
    def element(part, *treatments):
        return bundle(("lactate", 5, -1), treatments=treatments, weight=80, knows_doses=False)[part]

    assert element("fluids", done("fluid_bolus", 0, millilitres=1000)).unseen
    ordered = done("antimicrobial", 0, done=False, active=True)
    stopped = element("antibiotics", ordered._replace(active=False, stopped=True))
    assert (stopped.state, stopped.unseen, stopped.is_overdue(ZERO + 5 * HOUR)) == (
        "stopped",
        False,
        False,
    )
    seen = element("antibiotics", ordered)
    assert updated([seen], [element("antibiotics")], ()) == (seen,)
    assert updated([seen], [stopped], ()) == (stopped,)
