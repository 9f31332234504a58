"""The chance that measuring something changes a patient's status, in closed form.

A result can do so in two ways. It moves the logit by a step whose variance is the variance that it
removes, perhaps across the edge of a tier. And it can itself meet, or stop meeting, a condition of
the screen or of a red flag, with a chance that is a tail of the imputer's Gaussian.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sepsis_engine.arrays import Doubles, Flags, probability
from sepsis_engine.conditions import Condition
from sepsis_engine.manifest import GAUSSIAN, Manifest, scales_of
from sepsis_engine.prediction import Prediction
from sepsis_engine.ranking import members_of, removed_by_each
from sepsis_engine.rules import Checked, Rules
from sepsis_engine.status import Status
from sepsis_engine.uncertainty import DECIMALS, logit

OUTCOMES = tuple(Status)[:-1]
"""The statuses that a scored patient can have."""
_LEAST_SPREAD = 1e-6


class Foreseen(NamedTuple):
    statuses: Doubles
    """[case, group, outcome]: the chance of each status once that group has been measured."""
    organ: Doubles
    """[case, group]: the chance of any organ dysfunction once that group has been measured."""
    removed: Doubles
    """[case, group]: the variance of the logit that measuring that group removes."""


def tail_name(condition: Condition) -> str:
    return f"{condition.variable} {'above' if condition.is_upper else 'below'}"


class Foresight:
    """Works out the chance of each status once a group of variables has been measured.

    It is built for one model, one set of rules, and the groups that are measured together.
    """

    def __init__(self, manifest: Manifest, rules: Rules, groups: Sequence[Collection[str]]) -> None:
        self._manifest, self._rules = manifest, rules
        scales, conditions = scales_of(manifest.variables), rules.conditions
        self._scales, self._groups = scales, members_of(groups, scales.names)
        # One new value says too little about a rate, so conditions on rates are not foreseen.
        known = [c.variable in scales.names and not c.per_hour_over_hours for c in conditions]
        reached = [[c.variable in group for c in conditions] for group in groups]
        self._reached = np.array(reached, np.bool_).reshape(len(groups), len(known)) & np.array(
            known, np.bool_
        )
        self._sustained = np.array([c.sustained_minutes > 0 for c in conditions], np.bool_)
        self._columns = np.zeros(len(conditions), np.intp)
        self._limits, self._sides = np.zeros((2, len(conditions)))
        for row in np.flatnonzero(known):
            condition = conditions[row]
            self._columns[row] = scales.names.index(condition.variable)
            self._limits[row] = self._limit_of(condition)
            self._sides[row] = (1 if condition.is_upper else -1) * scales.direction(
                condition.variable
            )
        lines = [manifest.results.tails.get(tail_name(c), GAUSSIAN) for c in conditions]
        self._slopes, self._intercepts = np.array(lines).reshape(-1, 2).T

    def distances(self, prediction: Prediction, checked: Checked) -> Doubles:
        """Returns [case, condition]: how many deviations the expected value is past its limit."""
        variance = prediction.covariance.diagonal(axis1=1, axis2=2)[:, self._columns]
        limits = np.tile(self._limits, (len(variance), 1))
        for cell, condition in checked.moved.items():
            if condition.variable in self._scales.names:
                limits[cell] = self._limit_of(condition)
        beyond = self._sides * (prediction.completed[:, self._columns] - limits)
        distances: Doubles = beyond / np.sqrt(variance.clip(_LEAST_SPREAD))
        return distances

    def __call__(self, prediction: Prediction, checked: Checked) -> Foreseen:
        distances = self.distances(prediction, checked)
        tails = probability(self._slopes * distances + self._intercepts)
        # A second value makes a condition sustained only if the last one met it.
        tails *= ~self._sustained | (distances > 0)
        renewed: Flags = self._reached & ~prediction.measured[:, None, self._columns]
        met = np.where(renewed, tails[:, None], checked.met[:, None]) * checked.counts[:, None]
        holding = self._rules.holding(met, checked.signs_before[:, None])
        # The chance of any flag is that of the likeliest, because rules that turn on the same
        # result are nested, as lactates of 2 and of 4 are.
        flag = holding.flags.max(axis=-1, initial=0)
        screen = (holding.screen - flag).clip(0)
        neither = 1 - flag - screen

        removed = removed_by_each(prediction.covariance, prediction.gradients, self._groups)
        edges = np.array([(edge_logit(c.high), edge_logit(c.medium)) for c in prediction.cuts])
        high, medium = (self._reaching(edge[:, None], prediction, removed) for edge in edges.T)
        medium = np.maximum(medium, high)
        statuses = (
            flag,
            (1 - flag) * high,
            screen * (1 - high),
            neither * (medium - high),
            neither * (1 - medium),
        )
        return Foreseen(np.stack(statuses, axis=-1), holding.organ, removed)

    def _limit_of(self, condition: Condition) -> float:
        return self._scales.z_of(condition.variable, condition.limits[not condition.is_upper])

    def _reaching(self, edge: Doubles, prediction: Prediction, removed: Doubles) -> Doubles:
        slope, intercept = self._manifest.results.crossing
        above = prediction.logits[:, :1] - edge
        distance = np.abs(above) / np.sqrt(removed.clip(_LEAST_SPREAD**2))
        crossing = probability(intercept - slope * distance) * (removed > _LEAST_SPREAD)
        return np.where(above >= 0, 1 - crossing, crossing)


@lru_cache(maxsize=64)
def edge_logit(edge: float) -> float:
    """Returns the logit from which a risk reaches a tier's edge.

    It allows for risks being rounded first, and for a model without tiers, whose edges are at 1.
    """
    return logit(min(max(edge - 0.5 * 0.1**DECIMALS, 1e-9), 1 - 1e-9))
