"""Every network is trained by the loop in this module."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn


def minimise(
    network: nn.Module,
    loss: Callable[[], Tensor],
    steps: Iterable[int],
    total: int,
    rate: float,
    decay: float,
) -> None:
    """Run AdamW for one cycle of learning rates, with weight decay on the matrices only.

    `loss` must draw its own batch each time it is called.
    """
    groups = [
        {"params": [p for p in network.parameters() if p.ndim > 1], "weight_decay": decay},
        {"params": [p for p in network.parameters() if p.ndim <= 1], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total, pct_start=0.15)
    network.train()
    for _ in steps:
        optimiser.zero_grad()
        torch.autograd.backward(loss())
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    network.eval()
