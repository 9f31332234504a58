import re
from pathlib import Path

from sepsis_engine.evaluation.model_card import sepsis_card

CARD = Path(__file__).parents[3] / "docs" / "model-card.md"


def test_the_committed_card_is_that_of_the_shipped_model(model):
    remedy = "run: python -m sepsis_engine.evaluation.model_card > docs/model-card.md"
    assert CARD.read_text("utf-8") == sepsis_card(model.manifest), remedy


def test_the_card_answers_all_31_attributes_in_nine_groups_and_warns_once(model):
    card = sepsis_card(model.manifest)
    attributes = card.partition("## Data")[0]
    assert re.findall(r"^## (\d)\.", attributes, re.MULTILINE) == list("123456789")
    assert len(re.findall(r"^\| (?!Attribute).+ \| \S.+ \|$", attributes, re.MULTILINE)) == 31
    assert "| Funding | Not known. |" in card
    for warning in ("trained on US ICU data", "not cleared as a medical device", "going live"):
        assert " ".join(card.split()).count(warning) == 1


def test_the_card_names_the_blind_spots_and_calls_its_own_figures_optimistic(model):
    card = sepsis_card(model.manifest)
    for words in (
        "already ill can score low",
        "Prior. Likelihood ratio",
        "optimistic",
        "chose the design",
        "held-out stays are lower",
    ):
        assert words in card


def test_a_card_of_a_hospitals_own_model_claims_no_other_data_and_keeps_names_as_text(model):
    data = [
        entry.model_copy(update={"name": "<b>a|b", "stays": 9}) for entry in model.manifest.data
    ]
    card = sepsis_card(model.manifest.model_copy(update={"data": data, "credit": ""}))
    assert "US ICU" not in card
    assert "PhysioNet" not in card
    assert "blind spots" not in card
    assert r"| \<b\>a\|b |" in card


def test_the_shipped_models_limits_go_by_the_stays_and_not_by_their_folders_name(model):
    def card(**changes):
        data = [entry.model_copy(update=changes) for entry in model.manifest.data]
        return sepsis_card(model.manifest.model_copy(update={"data": data}))

    assert "US ICU data" in card(name="renamed")
    assert "US ICU data" not in card(stays=999)
