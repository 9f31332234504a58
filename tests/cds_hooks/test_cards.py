import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from cds_hooks.catalogue import EPIC_PREFERENCE_LIST, Catalogue
from cds_hooks.policy import decide
from cds_hooks.wording import escape, one_in, percent
from fhir_adapter.care import Care, Medication
from sepsis_engine.assessment import Declined
from sepsis_engine.finding import Gap
from tests.cds_hooks.contexts import SCREENED, SHOCK, VITALS, ago, context, reading, site

STATES = [
    {"risk": 0.08},
    {"risk": 0.97},
    {"risk": 0.03},
    {"risk": 0.0001, "readings": SHOCK},
    {"risk": 0.0001, "readings": SCREENED},
    {"risk": 0.08, "uncertainty": 0, "drafted": ("2524-7", "600-7")},
    *({"declined": why, "readings": ()} for why in Declined),
    *({"risk": 0.01, "gap": gap} for gap in Gap),
]


def card(catalogue=None, **state):
    return decide(context(**state), site(catalogue)).card.json


def leaves(value):
    if value and isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from leaves(child)
    else:
        yield value


@pytest.mark.parametrize("state", STATES)
def test_every_card_keeps_to_the_protocol_and_to_epics_limits(state):
    made = card(**state)
    assert all(leaves(made))
    assert len(made["summary"]) < 140
    assert made["source"]["topic"]["code"].isalnum()
    assert made.get("selectionBehavior") == ("any" if "suggestions" in made else None)
    for suggestion in made.get("suggestions", []):
        (action,) = suggestion["actions"]
        assert action["description"] == suggestion["label"]
        assert (action["resource"]["status"], action["resource"]["intent"]) == ("draft", "proposal")
        assert action["resource"]["subject"] == {"reference": "Patient/p1"}


def test_the_high_card_says_all_that_a_clinician_needs_in_the_sites_time():
    care = Care(lab_orders=(), antimicrobials=(Medication(display="Cefepime", started=ago(3)),))
    readings = (*VITALS, reading("wbc", 14, 30))
    made = card(risk=0.06, care=care, readings=readings, earlier=(ago(4), 0.02))
    assert made["detail"].startswith("**Assess at the bedside; do not delay treatment for these")
    assert "6.0% within 4 h" in made["summary"]
    for words in (
        "6.0 times the usual risk",
        "Up from 2.0% at 08:00",
        "Heart rate 121/min (11:45)",
        "Cefepime since 09:00; vasopressors unknown",
        "**Sepsis protocol** (not ranked by the model): Lactate, Blood cultures",
        "1. Basic metabolic panel: about 1 in 6 that this brings the risk below high",
        "Vital signs are 15 min old",
        "Stale: White cells (30 h)",
        "None in 48 h: Respiratory rate, SpO2, Lactate",
        "17% of patients with this warning proved to have sepsis",
        "not been validated on this kind of unit",
    ):
        assert words in made["detail"]


def test_a_validated_unit_gets_no_such_caveat():
    assert "kind of unit" not in card(validated_unit=True)["detail"]


def test_orders_carry_epics_key_where_the_site_gave_one_and_loinc_elsewhere(tmp_path):
    (tmp_path / "orders.toml").write_text('orders.lactate.epic_key = "LAB95"')
    made = card(Catalogue.load(tmp_path / "orders.toml"))
    codings = [s["actions"][0]["resource"]["code"]["coding"] for s in made["suggestions"]]
    assert codings[:2] == [
        [{"system": EPIC_PREFERENCE_LIST, "code": "LAB95"}],
        [{"system": "http://loinc.org", "code": "600-7"}],
    ]


@given(st.text(st.sampled_from("ab 1\n\\`*_[]()<>#!|~&:/.;=\"'-"), max_size=70))
def test_text_from_the_ehr_stays_text(text):
    (paragraph,) = MarkdownIt().enable("strikethrough").parseInline(f"x {escape(text)} x")
    assert {token.type for token in paragraph.children} == {"text"}
    assert "".join(t.content for t in paragraph.children) == f"x {' '.join(text.split())} x"


def test_addresses_from_the_ehr_do_not_become_links():
    assert escape("https://a.example www.a.example a@b.c") == (
        r"https\://a.example www\.a.example a\@b.c"
    )


@pytest.mark.parametrize(
    ("risk", "shown"), [(0.0001, "under 0.1%"), (0.0314, "3.1%"), (0.09996, "10%"), (0.256, "26%")]
)
def test_a_risk_is_never_rounded_to_nothing(risk, shown):
    assert percent(risk) == shown


def test_a_course_that_has_ended_or_not_begun_is_not_called_under_way():
    ended = Medication(display="Cefazolin", started=ago(200), ends=ago(190))
    planned = Medication(display="Vancomycin", started=ago(-5))
    detail = card(care=Care(antimicrobials=(ended, planned)))["detail"]
    assert "**Active orders:** Vancomycin not yet given, due 17:00;" in detail


def test_a_high_lactate_is_flagged_alone_but_not_twice_beside_shock():
    alone = card(risk=0.001, readings=(*VITALS, reading("lactate", 9)))
    assert alone["summary"] == "Red-flag rule: Lactate of 4 or more. Assess now."
    assert card(readings=SHOCK)["detail"].count("**Red flag") == 1


@pytest.mark.parametrize(
    ("chance", "words"),
    [
        (0.03, "1 in 35"),
        (0.1, "1 in 10"),
        (0.3, "1 in 3"),
        (0.5, "1 in 2"),
        (0.72, "7 in 10"),
        (1, "9 in 10"),
    ],
)
def test_a_chance_is_given_in_round_odds_and_never_as_certain(chance, words):
    assert one_in(chance) == f"about {words}"


def test_a_positive_screen_names_its_criteria_and_warns_only_where_the_unit_says_so():
    quiet, loud = (card(risk=0.001, readings=SCREENED, screen_warns=on) for on in (False, True))
    assert (quiet["indicator"], loud["indicator"]) == ("info", "warning")
    assert (
        quiet["summary"] == "Sepsis screen positive: 2 signs of infection with raised creatinine."
    )
    assert "Organ dysfunction: Creatinine 2.6" in quiet["detail"]
    assert "Signs of infection: Temperature 39.1" in quiet["detail"]
    assert "low" not in quiet["detail"].lower().split()
    assert loud["suggestions"][0]["label"] == "Sepsis protocol: Lactate"


def test_with_signs_of_infection_a_lactate_is_offered_for_the_organ_dysfunction_it_could_show():
    state = {"risk": 0.001, "expected": {"lactate": 1.7}, "spread": 0.7}
    assert decide(context(**state), site()).card is None
    first, *_ = card(**state, screen_warns=True)["suggestions"]
    assert first["label"] == "Lactate: about 1 in 3 that this shows organ dysfunction"
