"""`score`, `evaluate`, `calibrate` and `train --from` on emergency visits."""

import csv
import gzip
import json
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from cds_hooks.replay import ReplayedPolicy
from sepsis_cds import api
from sepsis_engine.evaluation.calibration import changed
from sepsis_engine.evaluation.emergency import JudgedVisits
from sepsis_engine.evaluation.scored import score
from sepsis_engine.hours import Hours
from sepsis_engine.manifest import Calibration
from sepsis_engine.model import Model
from sepsis_engine.rules import Rules
from sepsis_engine.stays import IN_EMERGENCY, SepsisLabel, StaySet
from sepsis_engine.training.fit_emergency import carried_over
from tests.engine.patients import SEPTIC_VITALS, charted, stay
from tests.support import shared

HEADER = "Encounter ID,Patient ID,Class,Admitted,Discharged,Time,Age,Sex,temperature,heart_rate,sbp"


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """The first 5,000 visits of the training split, and who had sepsis."""
    folder = tmp_path_factory.mktemp("survey")
    for name in ("train", "train-outcomes"):
        with gzip.open(shared(f"data/nhamcs/{name}.csv.gz"), "rt") as lines:
            (folder / f"{name}.csv").write_text("".join(islice(lines, 5001)))
    return folder / "train.csv", "--onsets", folder / "train-outcomes.csv"


def icu_risk(model):
    return model.assess(stay(charted(SEPTIC_VITALS, range(6))).case(5)).estimate.risk


def test_evaluate_reports_visits_whose_list_says_only_who_had_sepsis(cli, survey, tmp_path):
    ran = cli("evaluate", *survey, "-o", tmp_path / "report.html")
    figures = json.loads((tmp_path / "report.json").read_text())["emergency"]
    overall = figures["overall"]
    assert (ran.code, overall["auroc"]["value"] > 0.85) == (0, True)
    assert overall["caught_within_an_hour"] > figures["rivals"]["NEWS"]["caught_at_the_same_rate"]
    assert overall["other_low_offered_a_lab"] < 0.1
    assert "Caught within an hour of arrival" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_calibrate_refits_the_emergency_risk_alone(cli, survey, tmp_path):
    ran = cli("calibrate", *survey, "--budget", "10%", "-o", tmp_path / "model")
    assert ran.code == 0, ran.err
    before, after = Model.load(), Model.load(tmp_path / "model")
    assert after.manifest.emergency.tiers.high < before.manifest.emergency.tiers.high
    assert (after.manifest.tiers, icu_risk(after)) == (before.manifest.tiers, icu_risk(before))
    change = json.loads((tmp_path / "model" / "calibration.json").read_text())["emergency_change"]
    assert change["after"]["false_alarms"] == pytest.approx(0.1, abs=0.03)


@pytest.mark.slow
def test_tuning_on_visits_moves_their_terms_and_no_icu_score(cli, survey, tmp_path):
    ran = cli("train", "--from", "shipped", *survey, "-o", tmp_path / "model")
    assert ran.code == 0, ran.err
    before, after = Model.load(), Model.load(tmp_path / "model")
    old, new = ([t.weight for t in m.manifest.emergency.terms] for m in (before, after))
    assert 0 < np.abs(np.subtract(old, new)).max() < 0.5
    assert min(new) >= 0
    assert icu_risk(after) == pytest.approx(icu_risk(before), abs=1e-6)
    assert "The emergency risk" in (tmp_path / "model" / "tuning.html").read_text()


def test_networks_tuned_without_visits_keep_an_emergency_risk_of_the_same_mean_and_spread():
    base = Model.load()
    tuned = changed(base, {"calibration": Calibration(slope=2 * base.manifest.calibration.slope)})
    vitals = [SEPTIC_VITALS | {"heart_rate": rate} for rate in range(60, 150, 10)]
    arrivals = [
        replace(stay(charted(own, range(3))), id=str(n), hours=3, sepsis=SepsisLabel(None))
        for n, own in enumerate(vitals)
    ]
    after = carried_over(base, tuned, StaySet("arrivals", arrivals))
    visits = Hours.of([replace(each, units=((None, IN_EMERGENCY),)) for each in arrivals])
    old, new = (score(model, visits).logits[:, 0] for model in (base, after))
    assert after.manifest.emergency.forecast_weight > base.manifest.emergency.forecast_weight
    assert (new.mean(), new.std()) == pytest.approx((old.mean(), old.std()), abs=1e-3)


def rows(name, patient, kind, start, end, ill=False):
    values = "39.4,128,88" if ill else "36.8,72,124"
    edges = [f"2026-03-01 {hour:02}:00" for hour in (start, end)]
    kinds = kind if isinstance(kind, list) else [kind] * (end - start)
    return [
        f"{name},{patient},{own},{','.join(edges)},2026-03-01 {hour:02}:10,80,F,{values}"
        for hour, own in zip(range(start, end), kinds, strict=True)
    ]


def test_the_class_column_can_change_and_a_word_that_is_not_known_is_named(cli, tmp_path):
    lines = [*rows("a", 1, ["ED", "ED", "Inpatient"], 8, 11), *rows("b", 2, "Urgent", 8, 9)]
    (tmp_path / "visits.csv").write_text("\n".join([HEADER, *lines]))
    ran = cli("score", tmp_path / "visits.csv", "-o", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        said = [(row["question"], bool(row["risk_6h"])) for row in csv.DictReader(file)]
    assert said == [("this_visit", False)] * 2 + [("within_4_hours", True)] * 2
    assert "Class is not recognised" in ran.err
    assert "b: Urgent" in ran.err


def test_hl7_class_e_holds_until_the_admission(tmp_path):
    def message(kind, hour, patient_class, *more):
        header = f"MSH|^~\\&|A|B|||202603010{hour}00+0000||{kind}|{hour}{kind[:3]}|P|2.5.1"
        visit = f"PV1|1|{patient_class}|POD" + "|" * 16 + "V1"
        return "\r".join([header, "PID|||1^^^H^MR||Doe^Jo||19500101|F", visit, *more])

    events = (("ADT^A04", 1, "E"), ("ADT^A06", 3, "I"), ("ADT^A03", 4, "I"))
    (tmp_path / "feed.hl7").write_text("\r".join(message(*each) for each in events))
    asked = [row.question for row in api.score(tmp_path)]
    assert asked == ["this_visit", "within_4_hours", "within_4_hours"]


def test_sepsis_on_arrival_counts_once_and_for_the_visit_that_led_to_the_admission(cli, tmp_path):
    lines = [
        *rows("before", 1, "E", 8, 10, ill=True),
        *rows("visit", 2, "E", 8, 10, ill=True),
        *rows("admission", 2, "I", 10, 20),
        *rows("missed", 3, "E", 8, 10),
        *rows("upstairs", 3, "I", 10, 20),
        *rows("well", 4, "E", 8, 10),
    ]
    (tmp_path / "visits.csv").write_text("\n".join([HEADER, *lines]))
    onsets = "encounter,onset\nbefore,2026-03-01 06:00\nadmission,2026-03-01 09:00\n"
    (tmp_path / "onsets.csv").write_text(f"{onsets}upstairs,2026-03-01 13:00\n")
    given = ("--onsets", tmp_path / "onsets.csv", "--zone", "UTC", "-o", tmp_path / "report.html")
    ran = cli("evaluate", tmp_path / "visits.csv", *given)
    assert ran.code == 0, ran.err
    overall = json.loads((tmp_path / "report.json").read_text())["emergency"]["overall"]
    assert (overall["visits"], overall["septic"]) == (4, 3)
    assert overall["caught_within_an_hour"] == pytest.approx(2 / 3)

    (tmp_path / "onsets.csv").write_text("encounter,sepsis\nupstairs,yes\n")
    assert "is not one emergency visit" in cli("evaluate", tmp_path / "visits.csv", *given).err


def test_a_warning_that_is_over_within_the_hour_is_still_caught():
    ill = charted(SEPTIC_VITALS, [0.1])
    calm = charted({"heart_rate": 70, "temperature": 37, "sys_bp": 125, "resp_rate": 14}, [0.9])
    visit = replace(
        stay([*ill, *calm]), hours=1, units=[(None, IN_EMERGENCY)], sepsis=SepsisLabel(0)
    )
    policy = ReplayedPolicy(lambda _: Rules.load(), 8, lambda *_: False)
    assert JudgedVisits.of(Model.load(), policy, [visit]).within_an_hour.tolist() == [True]


def test_the_committees_page_can_be_signed(cli, survey, tmp_path):
    header, *rows = survey[0].read_text().splitlines()
    rows = [
        f"{row},{'East <b>' if row.partition(',')[0][-1] in '13579' else 'West'}" for row in rows
    ]
    (visits := tmp_path / "visits.csv").write_text("\n".join([f"{header},Hospital", *rows]))
    cli("evaluate", visits, *survey[1:], "--site", "Mercy", "-o", tmp_path / "r.html")
    page = " ".join((tmp_path / "r.html").read_text().split()).partition("</fieldset>")[0]
    said = ("Mercy", "This report was made on", "since no settings were given", "Signature")
    said += ("East &lt;b&gt;, emergency", "West, emergency", "Stays left out for having no values")
    assert [each for each in said if each not in page] == []
    overall = json.loads((tmp_path / "r.json").read_text())["emergency"]["overall"]
    for name in ("caught_within_an_hour", "false_alarms", "observed_over_expected"):
        low, high = overall["intervals"][name]
        assert low < overall[name] < high
