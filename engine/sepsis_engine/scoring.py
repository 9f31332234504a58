"""Every hour of a recorded stay, as the rows of a table."""

from collections.abc import Iterator

import numpy as np

from sepsis_engine.assessment import Tier
from sepsis_engine.grid import batches
from sepsis_engine.manifest import HORIZONS
from sepsis_engine.model import Model
from sepsis_engine.orders import ORDERS
from sepsis_engine.prediction import Prediction, tier_of
from sepsis_engine.ranking import greedy, greedy_singly, members_of
from sepsis_engine.red_flags import RedFlags
from sepsis_engine.stays import Stay
from sepsis_engine.uncertainty import band, sigmoid
from sepsis_engine.variables import VARIABLES

_FORECASTS = tuple(f"risk_{hours}h" for hours in HORIZONS[1:])
_VARIANCES = ("propagated", "epistemic", "aleatoric")
COLUMNS = (
    *("stay", "hour", "risk", "low", "high", "tier", "labs", "orders"),
    *_FORECASTS,
    *_VARIANCES,
    *("declined", "red_flags"),
)

_NUMBERS = ("risk", "low", "high", *_FORECASTS, *_VARIANCES)
_ORDERS_LISTED = 3
_RED_FLAGS = RedFlags.load()


def hourly_rows(model: Model, stay: Stay) -> Iterator[dict[str, str]]:
    moments = [(stay, hour) for hour in range(stay.hours)]
    rows = (
        row
        for windows in batches(moments, model.manifest.window_hours)
        for row in _rows(model, model.predict(windows))
    )
    possible = _RED_FLAGS.possible_in(stay.chart)
    for hour, row in enumerate(rows):
        row["red_flags"] = " ".join(flag.key for flag in possible.raised(stay.case(hour)))
        yield dict.fromkeys(COLUMNS, "") | {"stay": stay.id, "hour": str(hour)} | row


def _rows(model: Model, said: Prediction) -> Iterator[dict[str, str]]:
    labs = np.array([not VARIABLES[name].bedside for name in said.names])
    ranked_labs = greedy_singly(said.covariance, said.gradients, labs, labs.sum()).tolist()
    groups = members_of([order.yields for order in ORDERS.values()], said.names)
    costs = [order.cost for order in ORDERS.values()]
    ranked_orders, _ = greedy(said.covariance, said.gradients, groups, costs, _ORDERS_LISTED)
    variances = np.column_stack([said.propagated, said.epistemic, said.aleatoric]).tolist()

    for case, (logit, *later) in enumerate(said.logits.tolist()):
        if declined := said.declined[case]:
            yield {"tier": Tier.UNKNOWN.value, "declined": declined.value}
            continue
        propagated, epistemic, _ = variances[case]
        risk = sigmoid(logit)
        numbers = (*band(logit, propagated + epistemic), *map(sigmoid, later), *variances[case])
        yield {name: f"{x:.7f}" for name, x in zip(_NUMBERS, (risk, *numbers), strict=True)} | {
            "tier": tier_of(risk, model.manifest.tiers).value,
            "labs": _listed(said.names, ranked_labs[case]),
            "orders": _listed(tuple(ORDERS), ranked_orders[case].tolist()),
        }


def _listed(names: tuple[str, ...], picks: list[int]) -> str:
    return " ".join(names[pick] for pick in picks if pick >= 0)
