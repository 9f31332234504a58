from statistics import NormalDist

import pytest

from cds_hooks.catalogue import EPIC_PREFERENCE_LIST, Catalogue
from cds_hooks.order_plan import plan_orders
from fhir_adapter.care import Care, LabOrder
from sepsis_engine import InputError
from sepsis_engine.uncertainty import logit
from tests.cds_hooks.contexts import VITALS, ago, context, reading, site


def plan(catalogue=None, protocol=False, **state):
    return plan_orders(context(**{"risk": 0.08 if protocol else 0.03} | state), site(catalogue))


def ranked(**state):
    return [order.key for order in plan(**state).ranked]


def protocol(**state):
    return [order.key for order in plan(protocol=True, **state).protocol]


def ordered(loinc, due_hours_ago):
    codes = (f"http://loinc.org|{loinc}",)
    return Care(lab_orders=(LabOrder(id="1", codes=codes, display="Lab", due=ago(due_hours_ago)),))


def catalogue(tmp_path, text):
    (tmp_path / "orders.toml").write_text(text)
    return Catalogue.load(tmp_path / "orders.toml")


def test_three_orders_are_ranked_by_their_chance_of_changing_the_status():
    assert ranked() == ["bmp", "cbc", "lactate"]
    # A step with a deviation of 0.5 must take the risk from 3% to under 2%, or to 4% and over.
    step = NormalDist(logit(0.03), 0.5)
    chance = step.cdf(logit(0.02)) + 1 - step.cdf(logit(0.04))
    assert context(0.03).finding.prospects["bmp"].change == pytest.approx(chance, abs=0.02)


def test_nothing_is_ranked_where_no_result_could_change_the_status():
    assert ranked(risk=0.5) == ranked(risk=0.0005) == []
    assert protocol(risk=0.5) == ["lactate", "blood_cultures"]


def test_at_the_very_edge_of_a_tier_a_test_that_teaches_nothing_is_not_suggested():
    assert ranked(risk=0.0399, uncertainty=0.02) == []


@pytest.mark.parametrize(
    ("drafted", "left"),
    [
        (["24321-2"], ["cbc", "lactate", "blood_gas"]),
        (["urn:oid:2.16.840.1.113883.6.1|24321-2"], ["cbc", "lactate", "blood_gas"]),
        (["2160-0"], ["cbc", "lactate", "blood_gas"]),
        (["24323-8", "57021-8"], ["lactate", "blood_gas"]),
        (["2345-7"], ["bmp", "cbc", "lactate"]),
    ],
)
def test_drafted_tests_and_the_members_of_drafted_panels_are_not_suggested(drafted, left):
    assert ranked(drafted=drafted) == left


def test_a_fresh_result_is_not_ordered_again_but_a_fingerstick_is_not_a_panel():
    assert "bmp" not in ranked(readings=(*VITALS, reading("creatinine", 1.0, 3)))
    assert "bmp" in ranked(readings=(*VITALS, reading("creatinine", 1.0, 5)))
    assert "bmp" in ranked(readings=(*VITALS, reading("glucose", 140, 1)))


@pytest.mark.parametrize(
    ("value", "hours_ago", "again"), [(3.5, 2.5, True), (3.5, 1.5, False), (1.1, 2.5, False)]
)
def test_only_a_raised_lactate_may_be_repeated_early(value, hours_ago, again):
    state = {"readings": (*VITALS, reading("lactate", value, hours_ago))}
    assert ("lactate" in protocol(**state)) is again


def test_an_order_due_soon_is_waited_for_but_tomorrows_is_not():
    assert "cbc" not in ranked(care=ordered("58410-2", -1))
    assert "cbc" in ranked(care=ordered("58410-2", -12))


def test_an_overdue_order_is_named_instead_of_suggested():
    made = plan(care=ordered("58410-2", 6))
    assert [order.id for order in made.overdue] == ["1"]
    assert "cbc" not in [order.key for order in made.ranked]


def test_an_order_left_active_after_its_result_is_not_overdue():
    state = {"care": ordered("58410-2", 9), "readings": (*VITALS, reading("wbc", 9, 9.2))}
    assert (plan(**state).overdue, "cbc" in ranked(**state)) == ((), True)


def test_cultures_in_the_lab_are_neither_offered_again_nor_overdue():
    state = {"care": ordered("600-7", 10)}
    assert (protocol(**state), plan(**state).overdue) == (["lactate"], ())


def test_the_protocol_is_offered_apart_from_the_ranking_however_sure_the_model_is():
    assert protocol(uncertainty=0) == ["lactate", "blood_cultures"]
    assert ranked(protocol=True, risk=0.045) == ["bmp", "cbc", "bilirubin"]


def test_a_site_can_disable_orders_and_name_them_by_its_own_keys(tmp_path):
    own = catalogue(tmp_path, '[orders]\nbmp.enabled = false\ncbc.epic_key = "LAB294"')
    drafted = [f"{EPIC_PREFERENCE_LIST}|LAB294"]
    assert ranked(catalogue=own, drafted=drafted)[:2] == ["lactate", "blood_gas"]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('[orders.bmp]\nepic_kye = "x"', "orders.bmp.epic_kye"),
        ('[orders.bnp]\nepic_key = "x"', "orders.bnp.label"),
        ('[orders.cbc]\nyields = ["white"]', "'white' is not a variable"),
        ('[panels.x]\nincludes = ["chem7"]', "'chem7'"),
        ("orders = 3", "orders"),
        ("[orders", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_sites_catalogue_is_named(tmp_path, text, named):
    with pytest.raises(InputError, match=named):
        catalogue(tmp_path, text)
