"""Terms are smooth steps that are added to the networks' logit.

A term is either a published prior, or a dangerous tail that is too rare for the networks to learn.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from sepsis_engine.manifest import Term, VariableFacts, VariableRole
from sepsis_engine.scales import Scale, Scales
from sepsis_engine.tables import shipped

_TABLE = shipped("sepsis_engine.training", "terms.toml")
PRIOR_SCALES = {row["variable"]: Scale(**row.pop("scale")) for row in _TABLE["priors"]}
_PRIORS = [Term(**row) for row in _TABLE["priors"]]
_TAILS = [Term(**row, weight=0) for row in _TABLE["tails"]]
_TAIL_SHARE = 0.5
"""A tail gets only this share of its crude weight, as its patients are ill in other ways too."""
_PRIOR_PRECISION = 200
"""This holds back a weight that is refitted. It is large, since a stay's hours are much alike."""
_REFITTED = ", refitted to local labels"
STEEPNESS = 4
"""A step is 12% of the way up at its start, and 88% where it is full."""


def terms_for(variables: Mapping[str, VariableFacts]) -> list[Term]:
    """Return the terms that apply to these variables. Tails have no weight until fitted."""
    wanted = ((_PRIORS, VariableRole.PRIOR), (_TAILS, VariableRole.DIRECT))
    return [
        term for terms, role in wanted for term in terms if variables[term.variable].reach is role
    ]


class Terms(nn.Module):
    """The terms read this hour's completed values, so a result just as expected changes nothing."""

    slopes: Tensor
    middles: Tensor
    weights: Tensor

    def __init__(self, terms: Sequence[Term], scales: Scales) -> None:
        super().__init__()
        self._terms = terms
        slopes, middles = torch.zeros(len(scales.names), len(terms)), torch.zeros(len(terms))
        for column, term in enumerate(terms):
            start, full = (scales.z_of(term.variable, edge) for edge in (term.start, term.full))
            slope = STEEPNESS / (full - start or 1)
            slopes[scales.names.index(term.variable), column] = slope
            middles[column] = slope * (start + full) / 2
        weights = torch.tensor([term.weight for term in terms], dtype=torch.float32)
        for name, buffer in (("slopes", slopes), ("middles", middles), ("weights", weights)):
            self.register_buffer(name, buffer, persistent=False)

    def steps(self, completed: Tensor) -> Tensor:
        """Return each step's height from 0 to 1, as [case, term]."""
        return torch.sigmoid(completed @ self.slopes - self.middles)

    def forward(self, completed: Tensor) -> tuple[Tensor, Tensor]:
        """Return what the terms add to the logit, and its [case, variable] gradient."""
        steps = self.steps(completed)
        added = (steps * self.weights).sum(dim=1)
        return added, (steps * (1 - steps) * self.weights) @ self.slopes.T

    def fit_tails(self, steps: Tensor, offset: Tensor, labels: Tensor, weights: Tensor) -> None:
        """Fit the tails' weights by maximum likelihood. No tail may lower the risk."""
        tails = torch.tensor([term.source == "fitted" for term in self._terms], dtype=torch.bool)
        # The penalty is weak. It only ensures that a tail without patients gets no weight.
        crude, _ = fitted_weights(
            steps[:, tails], offset, labels, weights, torch.zeros(int(tails.sum())), 1
        )
        self.weights[tails] = (_TAIL_SHARE * crude).round(decimals=3)

    def refit(self, steps: Tensor, offset: Tensor, labels: Tensor, weights: Tensor) -> float:
        """Refit every weight with its old value as the prior, and return the intercept."""
        refitted, intercept = fitted_weights(
            steps, offset, labels, weights, self.weights, _PRIOR_PRECISION
        )
        self.weights[:] = refitted.round(decimals=3)
        self._terms = [
            term.model_copy(update={"source": term.source.removesuffix(_REFITTED) + _REFITTED})
            if term.source != "fitted"
            else term
            for term in self._terms
        ]
        return intercept

    def fitted(self) -> tuple[Term, ...]:
        pairs = zip(self._terms, self.weights.tolist(), strict=True)
        return tuple(term.model_copy(update={"weight": round(weight, 3)}) for term, weight in pairs)


def fitted_weights(
    steps: Tensor, offset: Tensor, labels: Tensor, weights: Tensor, prior: Tensor, precision: float
) -> tuple[Tensor, float]:
    """Fit positive weights and an intercept, by maximum likelihood with a Gaussian prior."""
    raw = torch.zeros(steps.shape[1], dtype=torch.float64, requires_grad=True)
    intercept = torch.zeros(1, dtype=torch.float64, requires_grad=True)
    steps, offset, labels, weights = (x.double() for x in (steps, offset, labels, weights))
    optimiser = torch.optim.LBFGS([raw, intercept], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        moved = offset + steps @ functional.softplus(raw) + intercept
        misfit = functional.binary_cross_entropy_with_logits(
            moved, labels, weights, reduction="sum"
        )
        total = misfit + precision * (functional.softplus(raw) - prior).square().sum() / 2
        torch.autograd.backward(total)
        return total

    optimiser.step(loss)  # type: ignore[no-untyped-call]
    return functional.softplus(raw.detach()).float(), intercept.item()
