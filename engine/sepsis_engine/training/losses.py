"""The losses of the risk network beyond cross-entropy."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from sepsis_engine.training.examples import View
from sepsis_engine.training.risk import RiskNetwork

_NOISE_SAMPLES = 8
_BOUND = 2.0
_ASCENT_STEPS = 2
_ASCENT_STRIDE = 0.75
"""In standard deviations, like the bound."""


def noisy_cross_entropy(logit: Tensor, noise: Tensor, label: Tensor) -> Tensor:
    """The negative log of the mean probability of the true class, over sampled logits."""
    half = torch.randn(_NOISE_SAMPLES // 2, *logit.shape)
    sampled = logit + noise * torch.cat([half, -half])
    log_true = functional.logsigmoid(sampled * (2 * label - 1))
    return math.log(_NOISE_SAMPLES) - log_true.logsumexp(dim=0)


def nonlinearity(risk: RiskNetwork, view: View) -> Tensor:
    """[member, case]: the largest |f(x + δ) - f(x) - δᵀg| that an adversary finds within ±2σ."""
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
