"""How the sepsis model does when part of each chart is hidden."""

from collections.abc import Callable
from typing import Any

from sepsis_engine.evaluation.less_data import Scores, at_each_share, less_data
from sepsis_engine.evaluation.scored import sampled_rows, score
from sepsis_engine.grid import Windows
from sepsis_engine.hours import Hours
from sepsis_engine.manifest import HORIZONS
from sepsis_engine.model import Model
from sepsis_engine.progress import Progress, silently


def with_less_data(model: Model, hours: Hours, progress: Progress = silently) -> dict[str, Any]:
    """On every positive early hour and an even sample of the others."""
    positive = hours.begun_within(HORIZONS[1])
    rows = sampled_rows(hours.early, positive)
    label, sample = positive[rows], hours[rows]

    def scores(recharted: Callable[[Windows], Windows]) -> Scores:
        scored = score(model, sample, recharted=lambda windows, _: recharted(windows))
        kinds = {kind: getattr(scored, kind) for kind in ("propagated", "epistemic", "aleatoric")}
        return Scores(scored.assessed, scored.risk, kinds)

    return {"less_data": less_data(label, at_each_share(scores, progress))}
