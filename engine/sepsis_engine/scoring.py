"""Every hour of a recorded stay, as the rows of a table."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from sepsis_engine.assessor import Assessed, Assessor, in_batches
from sepsis_engine.manifest import HORIZONS
from sepsis_engine.ranking import greedy_singly
from sepsis_engine.stays import Stay
from sepsis_engine.uncertainty import band, sigmoid
from sepsis_engine.variables import VARIABLES

_FORECASTS = tuple(f"risk_{hours}h" for hours in HORIZONS[1:])
_VARIANCES = ("propagated", "epistemic", "aleatoric")
COLUMNS = (
    *("stay", "hour", "risk", "low", "high", "tier", "labs", "orders"),
    *_FORECASTS,
    *_VARIANCES,
    *("declined", "red_flags", "status", "screen"),
)
"""New columns go last, so that a program that counts columns keeps working."""
_EMPTY = dict.fromkeys(COLUMNS, "")
_NUMBERS = ("risk", "low", "high", *_FORECASTS, *_VARIANCES)


def hourly_rows(assessor: Assessor, *stays: Stay) -> Iterator[dict[str, str]]:
    """Several stays fill a batch better than one."""
    hours = [(stay, hour) for stay in stays for hour in range(stay.hours)]
    batches = in_batches([stay.case(hour) for stay, hour in hours])
    rows = (row for cases in batches for row in _rows(assessor, assessor.assess(cases)))
    for (stay, hour), row in zip(hours, rows, strict=True):
        yield _EMPTY | {"stay": stay.id, "hour": str(hour)} | row


def _rows(assessor: Assessor, assessed: Assessed) -> Iterator[dict[str, str]]:
    made, rules, holding = assessed.prediction, assessor.rules, assessed.holding
    labs = np.array([not VARIABLES[name].bedside for name in made.names])
    ranked_labs = greedy_singly(made.covariance, made.gradients, labs, labs.sum()).tolist()
    variances = np.column_stack([made.propagated, made.epistemic, made.aleatoric]).tolist()
    changes, flags = assessed.change.tolist(), holding.flags.tolist()
    positive, criteria = holding.screen.tolist(), rules.criteria_met(assessed.checked.met)

    for case, (logit, *later) in enumerate(made.logits.tolist()):
        status = assessed.statuses[case]
        orders = assessor.suggest(status, changes[case], made.measured_names(case))
        row = {
            "tier": assessed.tiers[case].value,
            "status": status.value,
            "orders": " ".join(order.key for order in orders),
            "red_flags": " ".join(compress(rules.flags, flags[case])),
        }
        if positive[case]:
            row["screen"] = " ".join(criteria[case])
        if declined := made.declined[case]:
            yield row | {"declined": declined.value}
            continue
        propagated, epistemic, _ = variances[case]
        numbers = (*band(logit, propagated + epistemic), *map(sigmoid, later), *variances[case])
        row["labs"] = " ".join([made.names[pick] for pick in ranked_labs[case] if pick >= 0])
        yield row | {
            name: f"{x:.7f}" for name, x in zip(_NUMBERS, (sigmoid(logit), *numbers), strict=True)
        }
