from dataclasses import replace

import numpy as np
import pytest
import torch

from sepsis_engine import VARIABLES, InputError
from sepsis_engine.graph import probe
from sepsis_engine.hours import Hours
from sepsis_engine.manifest import VariableRole
from sepsis_engine.stays import StaySet
from sepsis_engine.training.examples import sample
from sepsis_engine.training.inheriting import inherit
from sepsis_engine.training.network import Network
from sepsis_engine.training.recipe import Recipe
from sepsis_engine.training.train import train
from sepsis_engine.training.variables import describe_variables
from tests.engine.patients import NORMAL_VITALS, cohort, stay, wandering

pytestmark = pytest.mark.slow

QUICK = Recipe(
    members=2, imputer_steps=10, risk_steps=60, trees=5, teaching=0.2, quiet_hours=0.5, pairs=2000
)


def test_given_labels_for_every_variable_the_risk_reads_every_variable():
    data = StaySet("all", cohort(range(150), variables=VARIABLES))
    model = train([data], StaySet("valid", cohort(range(200, 260), variables=VARIABLES)), QUICK)
    assert {facts.reach for facts in model.manifest.variables.values()} == {VariableRole.DIRECT}
    assert model.manifest.metrics["auroc"] > 0.85

    uncertainty = model.assess(data.stays[0].case(19)).estimate.uncertainty
    pull = dict(zip(uncertainty.unmeasured, uncertainty.gradients.mean(axis=0), strict=True))
    assert pull["crp"] > 0
    assert all(pull[name] != 0 for name in VARIABLES if name != "fio2")


def test_reach_says_whether_labelled_unlabelled_or_too_few_stays_had_a_variable():
    unlabelled = [replace(s, sepsis=None) for s in cohort(range(60), variables=["gcs"])]
    stays = cohort(range(60), variables=["heart_rate"]) + unlabelled
    facts = describe_variables(stays + cohort(range(7), variables=["crp"]))
    reaches = [facts[name].reach for name in ("heart_rate", "gcs", "crp", "ph")]
    assert reaches == [
        VariableRole.DIRECT,
        VariableRole.IMPUTER,
        VariableRole.PRIOR,
        VariableRole.NONE,
    ]
    assert facts["heart_rate"].deciles[4] == pytest.approx(80, abs=8)


def test_the_clocks_offset_absorbs_a_risk_that_only_comes_from_staying_long():
    short = [wandering(seed, 48, 45 if seed < 10 else None, ()) for seed in range(200)]
    long = [wandering(seed, 70, 67, ()) for seed in range(200, 240)]
    hours, targets = sample(Hours.of(short + long), 0.5, np.random.default_rng(0))
    assert targets.clock[hours.clock > 62, 0].min() > targets.clock[hours.early, 0].max() + 1


@pytest.mark.parametrize(
    ("data", "valid", "cause"),
    [
        (lambda: [stay([])], range(100, 140), "None of the training stays has a sepsis label"),
        (lambda: cohort(range(60)), range(50, 90), "10 stays of valid are also among"),
        (lambda: cohort(range(60)), range(100, 109), "valid has 3 stays with sepsis"),
        (lambda: cohort(range(40), variables=NORMAL_VITALS), range(100, 140), "No vital sign"),
    ],
)
def test_data_that_cannot_give_an_honest_model_is_refused_before_training(data, valid, cause):
    with pytest.raises(InputError, match=cause):
        train([StaySet("train", data())], StaySet("valid", cohort(valid)), QUICK)


def test_a_network_that_inherits_a_model_gives_its_answers_though_it_reads_more(model):
    was = model.manifest.variables
    variables = was | {"gcs": was["gcs"].model_copy(update={"reach": VariableRole.DIRECT})}
    network = Network(
        variables,
        48,
        int(model.manifest.recipe["members"]),
        model.manifest.terms,
        model.manifest.emergency,
    )
    inherit(network, variables, model)
    inputs = probe(48, len(model.scales.names))
    with torch.no_grad():
        ours = network(*map(torch.from_numpy, inputs))
    for own, theirs in zip(ours, model.graph.run(inputs), strict=True):
        np.testing.assert_allclose(own, theirs, atol=2e-3)
