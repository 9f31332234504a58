"""This runs the papers' experiments and our ablations on a sepsis model.

    python -m benchmarks.sepsis_experiments PATH... [--model FOLDER] [--only NAME]

Each PATH holds labelled PhysioNet 2019 files. `sepsis-cds evaluate` gives the figures that a
hospital needs, and these are the ones that compare the model with published work.
"""

import argparse
from collections.abc import Collection
from pathlib import Path

import numpy as np

from benchmarks.less_data import less_data
from benchmarks.variances import Recharting, with_variances
from sepsis_cds.files import load_stays
from sepsis_engine.arrays import Flags, Indices
from sepsis_engine.assessor import Assessor
from sepsis_engine.evaluation.baselines import BASELINES, latest_values
from sepsis_engine.evaluation.metrics import auroc, by_quantile
from sepsis_engine.evaluation.model_alone import CHALLENGE_HORIZON, MODEL, thresholds
from sepsis_engine.evaluation.orders import MOST_DRAWS
from sepsis_engine.evaluation.report import number
from sepsis_engine.evaluation.revealed import Revealed, outcomes
from sepsis_engine.evaluation.scored import score
from sepsis_engine.grid import BEDSIDE, lacking, thinned
from sepsis_engine.hours import Hours
from sepsis_engine.model import Model
from sepsis_engine.orders import LEAST_CHANCE
from sepsis_engine.rules import Rules
from sepsis_engine.status import Status
from sepsis_engine.variables import VARIABLES

MOST_QUIET_HOURS = 20_000


def utility(model: Model, hours: Hours) -> None:
    """Print the score of Reyna et al.: 1 for warning from 12 hours before onset, 0 for silence."""
    since = -hours.to_onset
    if_warned = np.interp(since, (-12.3, -6, 3), (-0.05, 1, 0))
    if_silent = np.interp(since, (-6, 3), (0, -2))
    gain = np.where(since <= 3, if_warned - if_silent, 0)
    scored, latest = score(model, hours), latest_values(hours)
    scores = {MODEL: scored.risk} | {name: each.score(latest) for name, each in BASELINES.items()}
    print("The 2019 challenge's utility, over whole stays")
    for title, (own, threshold) in thresholds(scored, model.manifest.tiers, scores).items():
        print(f"  {title:22} {gain[own >= threshold].sum() / gain.clip(0).sum():.3f}")


def uncertainty(model: Model, hours: Hours) -> None:
    """Test SepsisLab's claims that uncertainty is highest early, and that it costs accuracy."""
    scores = with_variances(model, hours := hours[hours.early])
    scores, hours = scores[scores.assessed], hours[scores.assessed]
    label, width = hours.begun_within(CHALLENGE_HORIZON), scores.band_width
    print("AUROC in each sixth of the hours, by the band's mean width in log odds")
    for rows in by_quantile(width, 6):
        print(f"  {width[rows].mean():.2f}  {number(auroc(label[rows], scores.risk[rows]))}")
    reported = (1, 2, 6, 12, 24, 48)
    print(f"Each variance's median, and its mean in hours {reported} of the stay")
    for kind, values in scores.variances.items():
        means = (f"{values[hours.hour == hour - 1].mean():.3f}" for hour in reported)
        print(f"  {kind:11} {np.median(values):.3f} ", *means)


def _lacking(variables: Collection[str]) -> Recharting:
    return lambda windows, _: lacking(windows, variables)


CHARTINGS: dict[str, Recharting] = {
    "Vital signs every 4 hours": lambda windows, hour: thinned(windows, hour, 4),
    "Vital signs every 8 hours": lambda windows, hour: thinned(windows, hour, 8),
    "Vital signs and FiO2 every 4 hours": lambda windows, hour: thinned(windows, hour, 4, BEDSIDE),
    "No FiO2": _lacking({"fio2"}),
    "No temperature": _lacking({"temperature"}),
    "No respiratory rate or SpO2": _lacking({"resp_rate", "spo2"}),
    "No blood pressure": _lacking({"sys_bp", "dias_bp", "mean_bp"}),
    "No blood gas or lactate": _lacking({"ph", "paco2", "lactate"}),
    "No laboratory results": _lacking({n for n, v in VARIABLES.items() if not v.bedside}),
}


def charting(model: Model, hours: Hours) -> None:
    """Compare each sparser charting with the full one, on the sampled hours that both score."""
    hours = hours[hours.early]
    full, label = with_variances(model, hours), hours.begun_within(CHALLENGE_HORIZON)
    rows = _sampled(full.assessed, label)
    hours, full, label = hours[rows], full[rows], label[rows]
    print("Charting: AUROC, AUROC as charted, more hours declined, band width times,")
    print("how often the band holds the fully charted risk, and mean risk without sepsis times")
    for name, recharted in CHARTINGS.items():
        sparse = with_variances(model, hours, recharted)
        kept, quiet = sparse.assessed, sparse.assessed & ~label
        inside = np.abs(sparse.logit - full.logit) <= sparse.band_width / 2
        print(
            f"  {name:35}",
            *(number(auroc(label[kept], own.risk[kept])) for own in (sparse, full)),
            f"{1 - kept[~label].mean():5.1%}",
            f"{sparse.band_width[kept].sum() / full.band_width[kept].sum():.2f}",
            f"{inside[quiet].mean():6.1%}",
            f"{sparse.risk[quiet].sum() / full.risk[quiet].sum():.2f}",
        )


def random_removal(model: Model, hours: Hours) -> None:
    label = hours.begun_within(CHALLENGE_HORIZON)
    rows = _sampled(hours.early, label)
    less_data(
        label[rows], lambda change: with_variances(model, hours[rows], lambda w, _: change(w))
    )


def first_order(model: Model, hours: Hours) -> None:
    """Let each way of ranking choose one order, or none, from each draw that had several."""
    draws = Revealed.find(Assessor(model, Rules.load()), hours[hours.early], MOST_DRAWS)
    assert draws
    chance = draws.joined(lambda batch: batch.change)
    costs, each = np.array([order.cost for order in draws.assessor.orders]), np.arange(len(chance))
    offered = draws.drawn & (draws.drawn.sum(axis=1, keepdims=True) > 1)
    # The fixed list is chosen on these very draws, which can only flatter it.
    fixed = (draws.changed & offered).sum(axis=0) / offered.sum(axis=0).clip(1)
    rankings = {
        "Chance of changing the status": chance * (chance >= LEAST_CHANCE) / costs,
        "Variance removed": draws.joined(lambda batch: batch.foreseen.removed) / costs,
        "The best fixed list": fixed + 1e-9,
    }
    before = outcomes(draws.before)[0][:, None]
    graver = draws.status < np.minimum(before, list(Status).index(Status.MEDIUM))
    print(f"First order in {len(each):,} draws: suggested, changed the status, made it graver")
    for name, merit in rankings.items():
        first, suggested = (merit * offered).argmax(axis=1), (merit * offered).max(axis=1) > 0
        found = draws.changed[each, first] & suggested
        counts = (f"{own.sum():6,}" for own in (suggested, found, found & graver[each, first]))
        print(f"  {name:30}", *counts, f" {found.sum() / suggested.sum():.1%} for each lab")


def _sampled(eligible: Flags, positive: Flags) -> Indices:
    """Keep every eligible positive row and an even sample of the others, which preserves AUROC."""
    quiet = np.flatnonzero(eligible & ~positive)
    sample = quiet[:: len(quiet) // MOST_QUIET_HOURS + 1]
    return np.union1d(sample, np.flatnonzero(eligible & positive))


EXPERIMENTS = {
    each.__name__: each for each in (utility, uncertainty, charting, random_removal, first_order)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--only", choices=EXPERIMENTS)
    options = parser.parse_args()
    model, hours = Model.load(options.model), Hours.of(list(load_stays(options.paths)))
    for name in [options.only] if options.only else EXPERIMENTS:
        EXPERIMENTS[name](model, hours)


if __name__ == "__main__":
    main()
