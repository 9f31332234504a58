"""Every figure of a mortality model's evaluation, as plain data."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.arrays import Doubles, Flags, probability
from sepsis_engine.errors import InputError
from sepsis_engine.evaluation import metrics
from sepsis_engine.evaluation.figures import provenance
from sepsis_engine.evaluation.groups import groups_of
from sepsis_engine.evaluation.less_data import Scores, at_each_share, less_data
from sepsis_engine.grid import Windows, lacking
from sepsis_engine.mortality.manifest import TrainingSource
from sepsis_engine.mortality.model import MortalityModel, MortalityOutputs, stay_windows
from sepsis_engine.progress import Progress, silently
from sepsis_engine.stays import Stay, StaySet
from sepsis_engine.variables import VARIABLES

_LACKS = {
    "No GCS": {"gcs"},
    "No urine output": {"urine_output"},
    "No FiO2": {"fio2"},
    "No laboratory results": {name for name, each in VARIABLES.items() if not each.bedside},
}


def evaluate(model: MortalityModel, data: StaySet, progress: Progress = silently) -> dict[str, Any]:
    everyone, windows = deaths(data.stays, data.name), stay_windows(data.stays)
    predicted = model.predict(windows)
    scored = predicted.scored
    died, windows = everyone[scored], windows[scored]
    require_both_outcomes(died, data.name)

    def say(recharted: Callable[[Windows], Windows]) -> Scores:
        said = model.predict(recharted(windows))
        variances = {"epistemic": said.epistemic, "aleatoric": said.aleatoric}
        return Scores(said.scored, probability(said.logit), variances)

    full = say(lambda same: same)
    auroc, auprc = metrics.with_intervals(died, full.risk, np.arange(len(died)))
    source = TrainingSource(name=data.name, stays=len(everyone), deaths=everyone.sum())
    return {
        "model": provenance(model.manifest),
        "data": source.model_dump() | {"declined": int((~scored).sum())},
        "seen_in_training": was_trained_on(source, model),
        "auroc": auroc and asdict(auroc),
        "auprc": auprc and asdict(auprc),
        "observed_over_expected": metrics.observed_over_expected(died, full.risk),
        "deciles": metrics.deciles(died, full.risk),
        "groups": {
            name: _group(died[members[scored]], full.risk[members[scored]])
            for name, members in groups_of(data.stays).items()
            if members[scored].any()
        },
        "networks": _networks(
            died, MortalityOutputs(*(output[scored] for output in predicted.raw))
        ),
        "halves": {kind: _halves(died, full.risk, each) for kind, each in full.variances.items()},
        "lacking": {
            name: _without(died, say(partial(lacking, variables=variables)))
            for name, variables in _LACKS.items()
        },
        "less_data": less_data(died, at_each_share(say, progress)),
    }


def was_trained_on(source: TrainingSource, model: MortalityModel) -> bool:
    """A manifest names no stay, so this goes by the counts of its data sets, singly and in all."""
    counts = [(each.stays, each.deaths) for each in model.manifest.data]
    return (source.stays, source.deaths) in (*counts, tuple(map(sum, zip(*counts, strict=True))))


def _group(died: Flags, risk: Doubles) -> dict[str, Any]:
    auroc, _ = metrics.with_intervals(died, risk, np.arange(len(died)))
    return {
        "stays": len(died),
        "deaths": int(died.sum()),
        "auroc": auroc and asdict(auroc),
        "observed_over_expected": metrics.observed_over_expected(died, risk),
    }


def _networks(died: Flags, raw: MortalityOutputs) -> dict[str, dict[str, float]]:
    """Single networks, as in the paper: each plain twin, and the member that it is the twin of."""
    kinds = {"Plain": raw.plain, "Bayesian": raw.logits[:, : raw.plain.shape[1]]}
    areas = {
        name: [metrics.Ranking(died, one).areas()[0] for one in logits.T.astype(np.float64)]
        for name, logits in kinds.items()
    }
    return {
        name: {"count": len(each), "mean": float(np.mean(each)), "sd": float(np.std(each))}
        for name, each in areas.items()
    }


def _halves(died: Flags, risk: Doubles, uncertainty: Doubles) -> dict[str, dict[str, Any]]:
    halves = zip(("low", "high"), metrics.by_quantile(uncertainty, 2), strict=True)
    return {name: _group(died[rows], risk[rows]) for name, rows in halves}


def _without(died: Flags, said: Scores) -> dict[str, float | None]:
    rows = said.assessed
    return {
        "auroc": metrics.auroc(died[rows], said.risk[rows]),
        "observed_over_expected": metrics.observed_over_expected(died[rows], said.risk[rows]),
    }


LEAST_STAYS = 10


def deaths(stays: Sequence[Stay], name: str) -> NDArray[np.bool_]:
    if unknown := [stay.id for stay in stays if stay.died is None]:
        raise InputError(
            f"{len(unknown):,} stays of {name} have no outcome, such as {unknown[0][:40]!r}. "
            "Give PhysioNet 2012 files, with their Outcomes file in or beside their folder."
        )
    return np.array([stay.died for stay in stays], np.bool_)


def require_both_outcomes(died: NDArray[np.bool_], name: str) -> None:
    if min(died.sum(), (~died).sum()) < LEAST_STAYS:
        raise InputError(
            f"{name} has {died.sum()} deaths and {(~died).sum()} survivors among the adults with "
            f"values. Give at least {LEAST_STAYS} of each, and hundreds if you can."
        )
