"""These are the losses that the risk network has besides cross-entropy."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from sepsis_engine.training.examples import View, joined
from sepsis_engine.training.network import Network
from sepsis_engine.training.risk import RiskNetwork

_NOISE_SAMPLES = 8
_PAIRS, _RETRIED_PAIRS, _REMEMBERED_PAIRS = 128, 48, 20_000
_BOUND = 2.0
_ASCENT_STEPS = 2
_ASCENT_STRIDE = 0.75
"""The adversary's stride and `_BOUND` are both in standard deviations."""


def noisy_cross_entropy(logit: Tensor, noise: Tensor, label: Tensor) -> Tensor:
    """Return the negative log of the mean probability of the true class, over sampled logits."""
    half = torch.randn(_NOISE_SAMPLES // 2, *logit.shape)
    sampled = logit + noise * torch.cat([half, -half])
    log_true = functional.logsigmoid(sampled * (2 * label - 1))
    return math.log(_NOISE_SAMPLES) - log_true.logsumexp(dim=0)


def nonlinearity(risk: RiskNetwork, view: View) -> Tensor:
    """Return the largest |f(x + δ) - f(x) - δᵀg| found within ±2σ, as [member, case]."""
    here, gradient = risk.with_gradient(view.evidence, view.now)

    def gap(step: Tensor, there: Tensor) -> Tensor:
        return there[:, :, 0] - here.logits[:, :, 0] - (gradient * step * view.sigma).sum(dim=2)

    step = torch.randn_like(view.now).clamp(-_BOUND, _BOUND)
    with torch.no_grad():
        for _ in range(_ASCENT_STEPS):
            there, slope = risk.with_gradient(view.evidence, view.now + step * view.sigma)
            uphill = (gap(step, there.logits).sign()[:, :, None] * (slope - gradient)).sum(dim=0)
            step = (step + _ASCENT_STRIDE * uphill.sign()).clamp(-_BOUND, _BOUND)
    return gap(step, risk(view.evidence, view.now + step * view.sigma).logits).abs()


def logit_of(network: Network, view: View) -> Tensor:
    """Return the 4-hour logit with the terms added, as [member, case]."""
    logits: Tensor = network.risk(view.evidence, view.now).logits[:, :, 0]
    return logits + view.steps @ network.terms.weights


class WrongWay:
    """This penalises pairs in which the worse chart does not get the higher risk.

    Such pairs soon become rare, so those that have failed are drawn again until they pass.
    """

    def __init__(
        self, network: Network, better: View, worse: View, margins: Tensor, weights: Tensor
    ) -> None:
        self._network, self._better, self._worse = network, better, worse
        self._margins, self._weights = margins, weights
        self._failed = torch.zeros(0, dtype=torch.long)

    def __call__(self) -> Tensor:
        again, self._failed = self._failed[:_RETRIED_PAIRS], self._failed[_RETRIED_PAIRS:]
        rows = torch.cat([again, torch.randint(len(self._margins), (_PAIRS - len(again),))])
        both = logit_of(self._network, joined(self._better.rows(rows), self._worse.rows(rows)))
        before, after = both.chunk(2, dim=1)
        # Only the members' mean is penalised, because clinicians see only the mean.
        short = (self._margins[rows] - (after - before).mean(dim=0)).relu()
        self._failed = torch.cat([self._failed, rows[short.detach() > 0]])[-_REMEMBERED_PAIRS:]
        return (short * self._weights[rows]).mean()
