"""This module finds each variable's scale, and whether the training data has enough of it."""

from collections.abc import Sequence

import numpy as np

from sepsis_engine.grid import NAMES
from sepsis_engine.manifest import VariableFacts, VariableRole
from sepsis_engine.scales import Scale
from sepsis_engine.stays import Stay
from sepsis_engine.training.terms import PRIOR_SCALES

ENOUGH_STAYS = 50

_SKEWED_FROM_ZERO = (
    "sys_bp dias_bp mean_bp fio2 glucose wbc bun creatinine lactate inr aptt magnesium pt paco2 "
    "bilirubin_total potassium phosphate"
)
# Each origin lies outside its variable's plausible range.
_ORIGINS = dict.fromkeys(_SKEWED_FROM_ZERO.split(), 0.0) | {
    "resp_rate": -10.0,
    "spo2": 104.0,
    "urine_output": -20.0,
    "bands": -1.0,
    "crp": -1.0,
    "platelets": -30.0,
}


def describe_variables(stays: Sequence[Stay]) -> dict[str, VariableFacts]:
    variable = np.concatenate([stay.chart.variable for stay in stays])
    value = np.concatenate([stay.chart.value for stay in stays])
    owner = np.repeat(np.arange(len(stays)), [len(stay.chart.value) for stay in stays])
    labelled = np.array([stay.sepsis is not None for stay in stays])

    facts = {}
    for column, name in enumerate(NAMES):
        rows = variable == column
        values, owners = value[rows], owner[rows]
        counts = np.bincount(owners, minlength=len(stays))
        having = int(np.count_nonzero(counts))
        if having < ENOUGH_STAYS or np.ptp(values) == 0:
            role = VariableRole.PRIOR if name in PRIOR_SCALES else VariableRole.NONE
            facts[name] = VariableFacts(reach=role, stays=having, scale=PRIOR_SCALES.get(name))
            continue
        origin = _ORIGINS.get(name)
        unskewed = values if origin is None else np.log(np.abs(values - origin))
        # Each stay counts once. The sickest are measured most, and the centre is what the
        # imputer expects of a patient who was never measured at all.
        centre = np.average(unskewed, weights=1 / counts[owners])
        direct = np.count_nonzero(counts[labelled]) >= ENOUGH_STAYS
        unlabelled = VariableRole.PRIOR if name in PRIOR_SCALES else VariableRole.IMPUTER
        facts[name] = VariableFacts(
            reach=VariableRole.DIRECT if direct else unlabelled,
            stays=having,
            mean=round(values.mean(), 4),
            sd=round(values.std(), 4),
            deciles=tuple(np.quantile(values, np.arange(1, 10) / 10).round(4)),
            scale=Scale(origin=origin, centre=round(centre, 6), spread=round(unskewed.std(), 6)),
        )
    return facts
