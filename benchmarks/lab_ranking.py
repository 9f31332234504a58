"""This runs SepsisLab's sensing experiments on the shipped model, with recorded results only.

python -m benchmarks.lab_ranking VALID TEST   (folders of PhysioNet 2019 files)
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from sepsis_cds.files import load_stays
from sepsis_engine.evaluation.draws import Draws
from sepsis_engine.evaluation.metrics import auroc
from sepsis_engine.grid import BEDSIDE, WINDOW_HOURS, Windows
from sepsis_engine.hours import EARLY_HOURS, Hours
from sepsis_engine.model import Model
from sepsis_engine.prediction import Prediction
from sepsis_engine.ranking import greedy_singly
from sepsis_engine.stays import Stay
from sepsis_engine.training.network import Network
from sepsis_engine.training.risk import RiskInputs
from tests.engine.draws import foreseen, recovered
from tests.engine.networks import network_of

SENSING_RATES = (0.02, 0.04, 0.06, 0.08)
SAMPLES_PER_LAB = 16
QUIET_STAYS = 800

Policy = Callable[[Windows, Prediction, np.ndarray], np.ndarray]
"""A policy rates each [case, variable] result on offer, given the windows and their prediction."""


def best_first(merit: np.ndarray, offered: np.ndarray) -> np.ndarray:
    order = np.argsort(-np.where(offered, merit, -np.inf), axis=1, kind="stable")
    return np.where(np.take_along_axis(offered, order, axis=1), order, -1)


def ours(windows: Windows, said: Prediction, offered: np.ndarray) -> np.ndarray:
    picks = greedy_singly(said.covariance, said.gradients, offered, offered.shape[1])
    chosen = picks[:, :, None] == np.arange(offered.shape[1])
    return np.where(chosen.any(axis=1), -chosen.argmax(axis=1), -offered.shape[1])


def equation_22(windows: Windows, said: Prediction, offered: np.ndarray) -> np.ndarray:
    return (said.gradients * (said.gradients @ said.covariance)).mean(axis=1)


@torch.no_grad()
def monte_carlo(
    network: Network, windows: Windows, said: Prediction, offered: np.ndarray
) -> np.ndarray:
    """Return the variance of the logit when one lab at a time is sampled from its Gaussian."""
    evidence, completed, _ = network.see(*network.inputs(windows))
    sigma = torch.tensor(said.covariance.diagonal(axis1=1, axis2=2).clip(0) ** 0.5).float()
    merit = torch.zeros(offered.shape)
    for pairs in torch.tensor(offered).nonzero().split(32):
        case, lab = pairs.repeat_interleave(SAMPLES_PER_LAB, dim=0).T
        sampled = completed[case]
        sampled[torch.arange(len(case)), lab] += sigma[case, lab] * torch.randn(len(case))
        logits = network.risk(RiskInputs(*(x[case] for x in evidence)), sampled @ network.direct)[0]
        logits = logits + network.terms(sampled)[0][:, None]
        merit[*pairs.T] = logits[:, :, 0].unflatten(1, (-1, SAMPLES_PER_LAB)).var(dim=2).mean(dim=0)
    return merit.numpy()


def best_fixed_list(draws: Draws) -> np.ndarray:
    """Rate the labs by what each recovers alone, and then refit the first three places."""
    labs = np.flatnonzero(draws.drawn.any(axis=0))
    merit = np.zeros(draws.drawn.shape[1])
    for lab in labs:
        merit[lab] = recovered(draws, np.full((len(draws.drawn), 1), lab))
    merit[labs] /= draws.drawn[:, labs].mean(axis=0) ** 0.5
    for place in range(3):
        trials = [np.where(np.arange(len(merit)) == lab, 100 - place, merit) for lab in labs]
        trials = [trial for trial, lab in zip(trials, labs, strict=True) if merit[lab] < 90]
        scores = [recovered(draws, best_first(t, draws.drawn)[:, : place + 1]) for t in trials]
        merit = trials[int(np.argmax(scores))]
    return merit


def hidden_and_revealed(draws: Draws, policies: dict[str, Policy]) -> None:
    before = draws.before
    print(f"  {len(draws.moves):,} draws; mean move of the logit {draws.moves.mean():+.3f}")
    for name, variance in (
        ("just the labs drawn", foreseen(draws)),
        ("propagated", before.propagated),
        ("propagated and epistemic", before.propagated + before.epistemic),
    ):
        print(f"  covered by the band, {name}: {draws.coverage(variance):.1%}")
    hidden = draws.windows.without((np.arange(WINDOW_HOURS)[::-1, None] == 0) & ~BEDSIDE)
    for name, policy in policies.items():
        picks = best_first(policy(hidden, before, draws.drawn), draws.drawn)
        print(f"  {name:12}", *(f"{recovered(draws, picks[:, :k]):.3f}" for k in (1, 2, 3)))


class ColdStart:
    """This hides every lab, and lets a policy reveal its quota of those recorded, hour by hour."""

    def __init__(self, model: Model, stays: list[Stay]) -> None:
        every = Hours.of(stays)
        positive = set(every.stay[every.early & every.begun_within(6)].tolist())
        stride = len(stays) // QUIET_STAYS + 1
        chosen = [stay for i, stay in enumerate(stays) if i in positive or i % stride == 0]
        hours = Hours.of(chosen)
        # Negative hours come only from the even sample, or septic stays would crowd them.
        sampled = np.isin([stay.id for stay in chosen], [stay.id for stay in stays[::stride]])
        self.negatives = sampled[hours.stay[hours.early]]
        self.model, self.hours = model, hours[hours.early]
        cases = [stay.case(EARLY_HOURS - 1) for stay in chosen]
        self.truth = Windows.of(cases, WINDOW_HOURS + EARLY_HOURS - 1)
        recorded = ~np.isnan(self.truth.values[self.hours.stay, self.hours.hour + WINDOW_HOURS - 1])
        self.recorded_share = recorded[:, recorded.any(axis=0) & ~BEDSIDE].mean()

    def sensed(self, policy: Policy, rate: float) -> Windows:
        columns, random = self.model.scales.columns, np.random.default_rng(0)
        known = self.truth.without(~BEDSIDE)
        for hour in range(EARLY_HOURS):
            now = hour + WINDOW_HOURS - 1
            offered = (~np.isnan(self.truth.values[:, now]) & ~BEDSIDE)[:, columns]
            share = rate / self.recorded_share
            quota = np.floor(offered.sum(axis=1) * share + random.random(len(known)))
            merit = np.zeros(offered.shape)
            if (choosing := (quota > 0) & (quota < offered.sum(axis=1))).any():
                windows = replace(known, values=known.values[:, hour : now + 1])[choosing]
                merit[choosing] = policy(windows, self.model.predict(windows), offered[choosing])
            picks = best_first(merit, offered)
            stay, rank = np.nonzero((picks >= 0) & (np.arange(len(columns)) < quota[:, None]))
            cells = stay, now, columns[picks[stay, rank]]
            known.values[cells] = self.truth.values[cells]
        return known

    def auroc(self, known: Windows) -> float | None:
        label = self.hours.begun_within(6)
        rows = np.flatnonzero(label | (self.negatives & (np.arange(len(label)) % 3 == 0)))
        parts = []
        for batch in np.array_split(rows, len(rows) // 256 + 1):
            stay, hour = self.hours.stay[batch], self.hours.hour[batch]
            values = known.values[stay[:, None], hour[:, None] + np.arange(WINDOW_HOURS)]
            parts.append(self.model.predict(replace(known[stay], values=values)))
        said = Prediction.joined(parts)
        return auroc(label[rows][said.scored], said.logits[said.scored, 0])


def main(valid: Path, test: Path) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model, random, stays = Model.load(), np.random.default_rng(0), list(load_stays([test]))
    choosing = Draws.find(model, Hours.of(list(load_stays([valid]))), 2000)
    assert choosing
    fixed = best_fixed_list(choosing)
    print("Best fixed list:", *(model.scales.names[lab] for lab in np.argsort(-fixed)[:5]))
    policies: dict[str, Policy] = {
        "Random": lambda windows, said, offered: random.random(offered.shape),
        "Fixed list": lambda windows, said, offered: fixed,
        "Monte Carlo": partial(monte_carlo, network_of(model)),
        "Equation 22": equation_22,
        "Ours": ours,
    }
    for first_labs, title in ((False, "Real draws"), (True, "With earlier labs hidden too")):
        print(f"{title}: share of the squared move recovered by 1, 2 and 3 labs")
        draws = Draws.find(model, Hours.of(stays), 6000, first_labs)
        assert draws
        hidden_and_revealed(draws, policies)

    cold = ColdStart(model, stays)
    print(f"Cold start: AUROC when sensing {SENSING_RATES} of all lab-hours")
    print(f"  none {cold.auroc(cold.truth.without(~BEDSIDE)):.3f}")
    print(f"  all {cold.recorded_share:.1%} that were recorded {cold.auroc(cold.truth):.3f}")
    for name, policy in policies.items():
        print(f"  {name:12}", *(f"{cold.auroc(cold.sensed(policy, r)):.3f}" for r in SENSING_RATES))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
