"""Every hour of a recorded stay, as the rows of a table."""

from collections.abc import Iterator

import numpy as np

from engine.assessment import Tier
from engine.doubt import band, sigmoid
from engine.grid import batches
from engine.manifest import HORIZONS
from engine.model import Model
from engine.orders import ORDERS
from engine.prediction import Prediction, tier_of
from engine.ranking import greedy, members_of
from engine.stays import Stay
from engine.variables import VARIABLES

_FORECASTS = tuple(f"risk_{hours}h" for hours in HORIZONS[1:])
_VARIANCES = ("propagated", "epistemic", "aleatoric")
COLUMNS = (
    *("stay", "hour", "risk", "low", "high", "tier", "labs", "orders"),
    *_FORECASTS,
    *_VARIANCES,
    "declined",
)

_ORDERS_LISTED = 3


def hourly_rows(model: Model, stay: Stay) -> Iterator[dict[str, str]]:
    moments = [(stay, hour) for hour in range(stay.hours)]
    rows = (
        row
        for windows in batches(moments, model.manifest.window_hours)
        for row in _rows(model, model.predict(windows))
    )
    for hour, row in enumerate(rows):
        yield dict.fromkeys(COLUMNS, "") | {"stay": stay.id, "hour": str(hour)} | row


def _rows(model: Model, prediction: Prediction) -> Iterator[dict[str, str]]:
    labs = [name for name in prediction.names if not VARIABLES[name].bedside]
    ranked_labs = _ranked(prediction, {name: ((name,), 1.0) for name in labs}, len(labs))
    orders = {key: (order.yields, order.cost) for key, order in ORDERS.items()}
    ranked_orders = _ranked(prediction, orders, _ORDERS_LISTED)
    variances = np.column_stack([getattr(prediction, name) for name in _VARIANCES]).tolist()

    for case, (logit, *later) in enumerate(prediction.logits.tolist()):
        if declined := prediction.declined[case]:
            yield {"tier": Tier.UNKNOWN.value, "declined": declined.value}
            continue
        propagated, epistemic, _ = variances[case]
        risk = sigmoid(logit)
        numbers = (risk, *band(logit, propagated + epistemic), *map(sigmoid, later))
        names = ("risk", "low", "high", *_FORECASTS, *_VARIANCES)
        yield {
            **{
                name: f"{x:.7f}"
                for name, x in zip(names, (*numbers, *variances[case]), strict=True)
            },
            "tier": tier_of(risk, model.manifest.tiers).value,
            "labs": ranked_labs[case],
            "orders": ranked_orders[case],
        }


def _ranked(
    prediction: Prediction, choices: dict[str, tuple[tuple[str, ...], float]], limit: int
) -> list[str]:
    """`choices` gives the variables and the cost of each thing that could be measured."""
    keys = list(choices)
    groups = members_of([yields for yields, _ in choices.values()], prediction.names)
    costs = [cost for _, cost in choices.values()]
    picks, _ = greedy(prediction.covariance, prediction.gradients, groups, costs, limit)
    return [" ".join(keys[pick] for pick in row if pick >= 0) for row in picks.tolist()]
