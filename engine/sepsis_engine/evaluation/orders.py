"""Whether the suggested order finds changes of status, and what is said of it comes true."""

from itertools import pairwise
from typing import Any

import numpy as np

from sepsis_engine.arrays import Doubles
from sepsis_engine.assessor import Assessor
from sepsis_engine.evaluation.revealed import Revealed, outcomes
from sepsis_engine.hours import Hours
from sepsis_engine.orders import LEAST_CHANCE
from sepsis_engine.status import Status

_MOST_DRAWS = 8000
_CHANCE_BINS = (LEAST_CHANCE, 0.1, 0.2, 0.35, 0.6, 1.01)


def order_figures(assessor: Assessor, hours: Hours) -> dict[str, Any] | None:
    draws = Revealed.find(assessor, hours, _MOST_DRAWS)
    if draws is None:
        return None
    chance = draws.joined(lambda batch: batch.change)
    promised = draws.promised(assessor.model.manifest.results.narrowing)
    rows = {
        order.label: draws.drawn & (np.arange(len(assessor.orders)) == column)
        for column, order in enumerate(assessor.orders)
    }
    rows = {"All orders": draws.drawn} | {name: own for name, own in rows.items() if own.any()}
    return {
        "draws": len(chance),
        "first_order": _first_order(draws, chance),
        "chances": [
            {
                "count": int(own.sum()),
                "stated": chance[own].mean(),
                "came": draws.changed[own].mean(),
            }
            for least, most in pairwise(_CHANCE_BINS)
            if (own := draws.drawn & (least <= chance) & (chance < most)).any()
        ],
        "by_order": {
            name: {
                "count": int(own.sum()),
                "stated": chance[own].mean(),
                "came": draws.changed[own].mean(),
                "promised_narrowing": promised[own].mean(),
                "realised_narrowing": draws.narrowed[own].mean(),
            }
            for name, own in rows.items()
        },
    }


def _first_order(draws: Revealed, chance: Doubles) -> dict[str, dict[str, float | None]]:
    """Each ranking chooses among the orders of a draw that had several."""
    orders, each = draws.assessor.orders, np.arange(len(chance))
    costs = np.array([order.cost for order in orders])
    offered = draws.drawn & (draws.drawn.sum(axis=1, keepdims=True) > 1)
    # The list is chosen on these very draws, which can only flatter it.
    fixed = (draws.changed & offered).sum(axis=0) / offered.sum(axis=0).clip(1)
    worth = {
        "Chance of changing the status": chance * (chance >= LEAST_CHANCE) / costs,
        "Variance removed": draws.joined(lambda batch: batch.foreseen.removed) / costs,
        "The best fixed list": np.tile(fixed + 1e-9, (len(chance), 1)),
    }
    graver = draws.status < np.minimum(
        outcomes(draws.before)[0][:, None], list(Status).index(Status.MEDIUM)
    )
    figures = {}
    for name, scores in worth.items():
        first, suggested = (scores * offered).argmax(axis=1), (scores * offered).max(axis=1) > 0
        found = draws.changed[each, first] & suggested
        figures[name] = {
            "suggested": int(suggested.sum()),
            "found": int(found.sum()),
            "found_graver": int((found & graver[each, first]).sum()),
            "per_lab": found.sum() / suggested.sum() if suggested.any() else None,
        }
    return figures
