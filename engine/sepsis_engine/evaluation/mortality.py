"""This module computes the figures that `evaluate` reports for a mortality model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.arrays import Doubles, Flags, probability
from sepsis_engine.errors import InputError
from sepsis_engine.evaluation import metrics
from sepsis_engine.evaluation.groups import groups_of
from sepsis_engine.evaluation.metrics import Decile, Interval
from sepsis_engine.evaluation.provenance import Provenance
from sepsis_engine.mortality.manifest import TrainingSource
from sepsis_engine.mortality.model import MortalityModel, stay_windows
from sepsis_engine.stays import Stay, StaySet

LEAST_STAYS = 10


@dataclass(frozen=True)
class MortalityData:
    name: str
    stays: int
    deaths: int
    declined: int


@dataclass(frozen=True)
class MortalityGroup:
    stays: int
    deaths: int
    auroc: Interval | None
    observed_over_expected: float | None


@dataclass(frozen=True)
class MortalityFigures:
    model: Provenance
    data: MortalityData
    seen_in_training: bool
    auroc: Interval
    auprc: Interval
    observed_over_expected: float
    deciles: list[Decile]
    groups: dict[str, MortalityGroup]


def evaluate(model: MortalityModel, data: StaySet) -> MortalityFigures:
    everyone, predicted = deaths(data.stays, data.name), model.predict(stay_windows(data.stays))
    scored = predicted.scored
    died, risk = everyone[scored], probability(predicted.logit[scored])
    require_both_outcomes(died, data.name)
    auroc, auprc = metrics.with_intervals(died, risk, np.arange(len(died)))
    source = TrainingSource(name=data.name, stays=len(everyone), deaths=everyone.sum())
    return MortalityFigures(
        model=Provenance.of(model.manifest),
        data=MortalityData(source.name, source.stays, source.deaths, int((~scored).sum())),
        seen_in_training=was_trained_on(source, model),
        auroc=auroc,
        auprc=auprc,
        observed_over_expected=float(died.sum() / risk.sum()),
        deciles=metrics.deciles(died, risk),
        groups={
            name: mortality_group(died[members[scored]], risk[members[scored]])
            for name, members in groups_of(data.stays).items()
            if members[scored].any()
        },
    )


def was_trained_on(source: TrainingSource, model: MortalityModel) -> bool:
    """Guess whether the model was trained on these stays.

    A manifest names no stay, so this compares counts with each of its data sets and their sum.
    """
    counts = [(each.stays, each.deaths) for each in model.manifest.data]
    return (source.stays, source.deaths) in (*counts, tuple(map(sum, zip(*counts, strict=True))))


def mortality_group(died: Flags, risk: Doubles) -> MortalityGroup:
    return MortalityGroup(
        stays=len(died),
        deaths=int(died.sum()),
        auroc=metrics.auroc_interval(died, risk, np.arange(len(died))),
        observed_over_expected=metrics.observed_over_expected(died, risk),
    )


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
