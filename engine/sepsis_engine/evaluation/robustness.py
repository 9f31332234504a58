"""How the model does when a site charts less than the training hospitals did."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from sepsis_engine.evaluation.metrics import auroc
from sepsis_engine.evaluation.scored import Recharting, Scored, sampled_rows, score
from sepsis_engine.grid import BEDSIDE, lacking, thinned
from sepsis_engine.manifest import HORIZONS
from sepsis_engine.model import Model
from sepsis_engine.progress import Progress
from sepsis_engine.variables import VARIABLES


def _lacking(variables: Collection[str]) -> Recharting:
    return lambda windows, _: lacking(windows, variables)


CHARTINGS: Mapping[str, Recharting] = {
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


def robustness(model: Model, scored: Scored, progress: Progress) -> dict[str, dict[str, Any]]:
    """Each charting is compared with the full one on the sampled hours that both could score."""
    positive = scored.hours.begun_within(HORIZONS[1])
    rows = sampled_rows(scored.assessed & scored.hours.early, positive)
    label, full_width = positive[rows], scored.band_width[rows]

    results, names = {}, list(CHARTINGS)
    for index in progress(range(len(names)), "Sparser charting"):
        sparse = score(model, scored.hours[rows], recharted=CHARTINGS[names[index]])
        kept = sparse.assessed
        inside = np.abs(sparse.logits[:, 0] - scored.logits[rows, 0]) <= sparse.band_width / 2
        results[names[index]] = {
            "auroc": auroc(label[kept], sparse.risk[kept]),
            "auroc_as_charted": auroc(label[kept], scored.risk[rows][kept]),
            "also_declined": 1 - kept[~label].mean(),
            "band_width_ratio": _ratio(sparse.band_width[kept], full_width[kept]),
            "band_coverage": _ratio(inside[kept & ~label], kept[kept & ~label]),
            "mean_risk_ratio": _ratio(sparse.risk[kept & ~label], scored.risk[rows][kept & ~label]),
        }
    return results


def _ratio(first: np.ndarray, second: np.ndarray) -> float | None:
    return float(first.sum() / second.sum()) if len(first) else None
