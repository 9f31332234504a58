"""This compares designs of the mortality model, by cross-validation inside one data set.

python -m benchmarks.mortality_designs SET-A   (a folder of PhysioNet 2012 files)
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from sepsis_cds.files import load_stays
from sepsis_engine.arrays import probability
from sepsis_engine.grid import COLUMN, Windows
from sepsis_engine.mortality.model import MortalityModel, stay_windows
from sepsis_engine.stays import StaySet
from sepsis_engine.training.fit_mortality import MortalityRecipe, train_mortality

ONCE = MortalityRecipe(repeats=1, twins=1)
DESIGNS = {
    "As shipped": ONCE,
    "Convolutions alone": replace(ONCE, summaries=False),
    "Summaries alone": replace(ONCE, convolutions=False),
    "With respiratory rate": replace(ONCE, resp_rate=True),
}


def charted_breathing(model: MortalityModel, windows: Windows) -> float:
    """Return the factor by which a respiratory rate of 18 moves the risk of stays without one."""
    lacking = windows[np.isnan(windows.latest()[:, COLUMN["resp_rate"]])]
    values = lacking.values.copy()
    values[:, :, COLUMN["resp_rate"]] = 18
    before, after = (model.predict(each) for each in (lacking, replace(lacking, values=values)))
    rows = before.scored
    return float(probability(after.logit[rows]).sum() / probability(before.logit[rows]).sum())


def compare(data: StaySet) -> None:
    windows = stay_windows(data.stays)
    for name, recipe in DESIGNS.items():
        model = train_mortality([data], recipe)
        print(
            f"{name:22} AUROC {model.manifest.metrics['auroc']:.3f}"
            f"  risk once breathing is charted: {charted_breathing(model, windows):.2f} times",
            flush=True,
        )


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    compare(StaySet(folder.name, list(load_stays([folder]))))
