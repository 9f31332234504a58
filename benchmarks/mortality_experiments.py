"""This runs Qiu et al.'s experiments and our ablations on a mortality model.

    python -m benchmarks.mortality_experiments PATH... [--model FOLDER]

Each PATH holds PhysioNet 2012 files that the model was not trained on, with their outcomes.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.less_data import less_data
from benchmarks.variances import Scores
from sepsis_cds.files import load_stays
from sepsis_engine.arrays import Flags
from sepsis_engine.evaluation.metrics import auroc, by_quantile, observed_over_expected
from sepsis_engine.evaluation.mortality import deaths, mortality_group
from sepsis_engine.evaluation.report import interval, number
from sepsis_engine.grid import Windows, lacking
from sepsis_engine.mortality.model import MortalityModel, MortalityOutputs, stay_windows
from sepsis_engine.variables import VARIABLES

LACKING = {
    "No GCS": {"gcs"},
    "No urine output": {"urine_output"},
    "No FiO2": {"fio2"},
    "No laboratory results": {name for name, each in VARIABLES.items() if not each.bedside},
}


def plain_against_bayesian(died: Flags, raw: MortalityOutputs) -> None:
    """Compare single networks, in pairs that share their first weights and their batches.

    Only the Bayesian network of each pair was trained with the Monte-Carlo loss.
    """
    print("Single networks: mean AUROC and its standard deviation")
    for name, logits in (("Plain", raw.plain), ("Bayesian", raw.logits[:, : raw.plain.shape[1]])):
        areas = [auroc(died, one) for one in logits.T.astype(np.float64)]
        print(f"  {name:9} {np.mean(areas):.4f} {np.std(areas):.4f}, of {len(areas)}")


def halves(died: Flags, scores: Scores) -> None:
    print("The surer and the less sure half: deaths and AUROC")
    for kind, variance in scores.variances.items():
        for name, rows in zip(("Low", "High"), by_quantile(variance, 2), strict=True):
            half = mortality_group(died[rows], scores.risk[rows])
            print(f"  {name:4} {kind}  {half.deaths:4}  {interval(half.auroc)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    model, stays = MortalityModel.load(options.model), list(load_stays(options.paths))
    windows = stay_windows(stays)
    scored = model.predict(windows).scored
    died, windows = deaths(stays, "these files")[scored], windows[scored]

    def scorer(change: Callable[[Windows], Windows]) -> Scores:
        said = model.predict(change(windows))
        variances = {"epistemic": said.epistemic, "aleatoric": said.aleatoric}
        return Scores(said.scored, said.logit, variances)

    plain_against_bayesian(died, model.predict(windows).raw)
    halves(died, scorer(lambda same: same))
    print("At a site that never sends some values: AUROC, and observed over expected")
    for name, variables in LACKING.items():
        scores = scorer(partial(lacking, variables=variables))
        own = died[scores.assessed], scores.risk[scores.assessed]
        print(f"  {name:22} {number(auroc(*own))} {number(observed_over_expected(*own), 2)}")
    less_data(died, scorer)


if __name__ == "__main__":
    main()
