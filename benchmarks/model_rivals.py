"""This compares the shipped model with its rivals, and with small ones trained on hospital A.

python -m benchmarks.model_rivals TRAIN VALID TEST   (folders of PhysioNet 2019 files)
"""

import sys
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from sepsis_cds.files import load_stays
from sepsis_engine.evaluation.calibration import calibrated
from sepsis_engine.evaluation.draws import Draws
from sepsis_engine.evaluation.metrics import auroc, observed_over_expected, with_intervals
from sepsis_engine.evaluation.scored import score
from sepsis_engine.evaluation.shortcuts import shortcut_odds
from sepsis_engine.grid import WINDOW_HOURS, Windows, batches
from sepsis_engine.hours import Hours
from sepsis_engine.model import Model
from sepsis_engine.progress import silently
from sepsis_engine.stays import Stay, StaySet
from sepsis_engine.training.examples import sample, view_of
from sepsis_engine.training.fit_imputer import fit_imputer
from sepsis_engine.training.fit_risk import fit_risk, prepare
from sepsis_engine.training.network import Network
from sepsis_engine.training.optimising import minimise
from sepsis_engine.training.recipe import Recipe
from sepsis_engine.training.teachers import features_of, fit_trees
from sepsis_engine.training.terms import terms_for
from sepsis_engine.training.train import exported, seeded
from sepsis_engine.training.variables import ENOUGH_STAYS, describe_variables
from tests.engine.draws import ranked, recovered
from tests.engine.networks import network_of

LSTM_STEPS = 800
SMALL = replace(Recipe(members=4, quiet_hours=0.1).scaled(0.5), trees=300, decay=0.3)
ABLATIONS = {
    "as shipped": {},
    "no adversarial training": {"linearity": 0},
    "no penalty on worse values": {"monotony": 0},
    "no synthetic draws": {"neutrality": 0},
}


def early(stays: list[Stay]) -> Hours:
    hours = Hours.of(stays)
    return hours[hours.early]


def what_was_measured(hours: Hours) -> np.ndarray:
    """Return the hours since each variable was measured, and how often it was in the last day."""
    parts = []
    for windows in batches(hours.moments()):
        seen = ~np.isnan(windows.values[:, ::-1])
        ago = np.where(seen.any(axis=1), seen.argmax(axis=1), WINDOW_HOURS)
        parts.append(np.hstack([ago, seen[:, :24].sum(axis=1)]).astype(np.float32))
    return np.concatenate(parts)


def boosted(network: Network, train: list[Stay], test: Hours) -> Iterator[tuple[str, np.ndarray]]:
    hours, targets = sample(Hours.of(train), Recipe.quiet_hours, seeded(0))
    view = view_of(network, hours, silently)
    values = features_of(network, view), features_of(network, view_of(network, test, silently))
    timing = what_was_measured(hours), what_was_measured(test)
    both = [np.hstack(pair) for pair in zip(values, timing, strict=True)]
    for name, (fitted, judged) in (("values only", values), ("sees the draws", both)):
        trees = fit_trees(fitted, targets, view.scored.numpy(), Recipe.trees, seed=0)
        yield f"LightGBM, {name}", np.asarray(trees.predict(judged, num_threads=1))


def plain_lstm(network: Network, train: Hours, test: Hours) -> np.ndarray:
    """Fit the paper's predictor to our imputer's values. It runs from admission, so has a clock."""

    @torch.no_grad()
    def sequences(hours: Hours) -> tuple[Tensor, tuple[np.ndarray, np.ndarray]]:
        windows = Windows.of([stay.case(WINDOW_HOURS - 1) for stay in hours.stays])
        parts = [network.inputs(windows[i : i + 512]) for i in range(0, len(windows), 512)]
        completed = [network.imputer(z, mask).completed @ network.direct for z, mask, *_ in parts]
        return torch.cat(completed), (hours.stay, hours.hour)

    inputs, cells = sequences(train)
    labels, real = torch.zeros(2, *inputs.shape[:2])
    labels[cells], real[cells] = torch.tensor(train.begun_within(6)).float(), 1
    lstm, head = nn.LSTM(inputs.shape[2], 64, batch_first=True), nn.Linear(64, 1)
    nn.init.constant_(head.bias, -4)

    def loss() -> Tensor:
        rows = torch.randint(len(inputs), (128,))
        logits = head(lstm(inputs[rows])[0])[:, :, 0]
        return nn.functional.binary_cross_entropy_with_logits(logits, labels[rows], real[rows])

    minimise(nn.ModuleList([lstm, head]), loss, range(LSTM_STEPS), LSTM_STEPS, 3e-3, 0.1)
    inputs, cells = sequences(test)
    with torch.no_grad():
        return head(lstm(inputs)[0])[:, :, 0][cells].numpy()


def rivals(train: list[Stay], test: list[Stay]) -> None:
    model = Model.load()
    scored, network = score(model, early(test)), network_of(model)
    hours = scored.hours[scored.assessed]
    scores = {"Shipped": scored.risk[scored.assessed], **dict(boosted(network, train, hours))}
    scores["Plain LSTM"] = plain_lstm(network, early(train), hours)
    for name, values in scores.items():
        area, _ = with_intervals(hours.begun_within(6), values, hours.stay)
        print(f"{name:28} AUROC {area.value:.3f} ({area.low:.3f} to {area.high:.3f})")


def from_hospital_a(train: list[Stay], valid: list[Stay], test: list[Stay]) -> None:
    train, valid = ([stay for stay in stays if stay.hospital == "A"] for stays in (train, valid))
    random, variables = seeded(0), describe_variables(train)
    start = Network(variables, WINDOW_HOURS, SMALL.members, terms_for(variables))
    rare = [n for n in start.scales.names if variables[n].stays < ENOUGH_STAYS]
    correlation = fit_imputer(start.imputer, train, start.scales, rare, SMALL, random, silently)
    training_set = prepare(start, correlation, Hours.of(train), SMALL, random, silently)
    for name, changes in ABLATIONS.items():
        network, recipe = deepcopy(start), replace(SMALL, **changes)
        seeded(0)
        fit_risk(network, training_set, recipe, silently)
        model = calibrated(exported(network, variables, correlation, recipe), StaySet("A", valid))
        print(f"Trained on A, {name}")
        judge(model, test)


def judge(model: Model, test: list[Stay]) -> None:
    for hospital in "AB":
        scored = score(model, early([stay for stay in test if stay.hospital == hospital]))
        hours, risk = scored.hours[scored.assessed], scored.risk[scored.assessed]
        area = auroc(hours.begun_within(6), risk)
        ratio = observed_over_expected(hours.begun_within(4), risk)
        print(f"  at {hospital}: AUROC {area:.3f}, observed over expected {ratio:.2f}")
    hours = Hours.of(test)
    draws = Draws.find(model, hours, 3000)
    assert draws
    print(
        f"  real draws: covered {draws.coverage(draws.before.propagated):.1%}, "
        f"first lab recovers {recovered(draws, ranked(draws, 1)):.2f}, "
        f"mean move {draws.moves.mean():+.3f}; "
        f"ordinary lactate {shortcut_odds(model, hours).ordinary_lactate:.2f}"
    )


def main(*folders: Path) -> None:
    train, valid, test = (list(load_stays([folder])) for folder in folders)
    rivals(train, test)
    from_hospital_a(train, valid, test)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]))
