"""What an assessment costs, and analytic uncertainty against its rivals. CPU time, one core.

python -m benchmarks.engine_speed STAYS   (a folder of at least 2,000 PhysioNet 2019 files)
"""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from sepsis_cds.files import load_stays
from sepsis_engine import HOUR
from sepsis_engine.assessor import Assessor
from sepsis_engine.chart import Chart
from sepsis_engine.graph import session
from sepsis_engine.grid import Windows
from sepsis_engine.model import Model
from sepsis_engine.rules import Rules
from sepsis_engine.stays import Case, Stay
from sepsis_engine.training.risk import RiskInputs, RiskNetwork
from sepsis_engine.training.train import to_onnx
from tests.engine.networks import network_of

PATIENTS = 2000
SAMPLES = 100
INPUTS = (*RiskInputs._fields, "now")


def race(rounds: int, **jobs: Callable[[], object]) -> dict[str, float]:
    """Median seconds. The jobs take turns, so a busy machine slows them alike."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            started = time.process_time()
            job()
            times[name].append(time.process_time() - started)
    return {name: float(np.median(taken)) for name, taken in times.items()}


class Exported(nn.Module):
    """The risk network alone. Every method needs the same one pass of the imputer first."""

    def __init__(self, risk: RiskNetwork, gradient: bool) -> None:
        super().__init__()
        self.risk, self.gradient = risk, gradient

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        evidence, now = RiskInputs(*inputs[:-1]), inputs[-1]
        if not self.gradient:
            return (self.risk(evidence, now).logits[:, :, 0].T,)
        risk, gradient = self.risk.with_gradient(evidence, now)
        return risk.logits[:, :, 0].T, gradient.transpose(0, 1)


def uncertainty(model: Model, cases: list[Case]) -> None:
    network, windows = network_of(model).requires_grad_(False), Windows.of(cases)
    evidence, completed, _ = network.see(*network.inputs(windows))
    direct, now = network.direct.numpy(), completed @ network.direct
    covariance = (direct.T @ model.predict(windows).covariance @ direct).astype(np.float32)
    inputs, random = (*evidence, now), np.random.default_rng(0)
    forward = session(to_onnx(Exported(network.risk, False), inputs, INPUTS, ["logit"]))
    backward = session(to_onnx(Exported(network.risk, True), inputs, INPUTS, ["logit", "g"]))
    feed = {name: tensor.numpy() for name, tensor in zip(INPUTS, inputs, strict=True)}

    def variance(g: np.ndarray) -> np.ndarray:
        return ((g @ covariance) * g).sum(axis=2).mean(axis=1)

    def analytic() -> np.ndarray:
        return variance(backward.run(None, feed)[1])

    def autograd() -> np.ndarray:
        point = now.clone().requires_grad_()
        logits = network.risk(evidence, point).logits[:, :, 0].sum(dim=1)
        each = torch.eye(len(logits))
        [g] = torch.autograd.grad(logits, point, each, is_grads_batched=True)
        return variance(g.transpose(0, 1).numpy())

    def monte_carlo(logits: Callable[[dict[str, np.ndarray]], np.ndarray]) -> np.ndarray:
        roots = np.linalg.cholesky(covariance + 1e-6 * np.eye(direct.shape[1], dtype=np.float32))
        variances = []
        for case, root in enumerate(roots):
            drawn = {name: feed[name][[case] * SAMPLES] for name in INPUTS}
            drawn["now"] += random.standard_normal((SAMPLES, len(root)), np.float32) @ root.T
            variances.append(logits(drawn).var(axis=0, ddof=1).mean())
        return np.array(variances)

    def in_onnx(drawn: dict[str, np.ndarray]) -> np.ndarray:
        return forward.run(None, drawn)[0]

    def in_torch(drawn: dict[str, np.ndarray]) -> np.ndarray:
        return Exported(network.risk, False)(*map(torch.from_numpy, drawn.values()))[0].numpy()

    seconds = race(
        15,
        analytic=analytic,
        autograd=autograd,
        monte_carlo_in_torch=lambda: monte_carlo(in_torch),
        monte_carlo_in_onnx=lambda: monte_carlo(in_onnx),
    )
    agreement = np.median(np.sqrt(analytic() / monte_carlo(in_onnx)))
    print(f"Batch of {len(cases)}; analytic over sampled standard deviation {agreement:.2f}")
    for name, taken in seconds.items():
        each, ratio = taken / len(cases) * 1e6, taken / seconds["analytic"]
        print(f"  {name:22}{each:8.0f} µs a patient{ratio:7.1f} times")


def throughput(assessor: Assessor, stays: list[Stay]) -> None:
    patients = [(stay.case(stay.hours - 1), stay.chart.readings()) for stay in stays]

    def assess(count: int) -> None:
        cases = [replace(case, chart=Chart.of(readings)) for case, readings in patients[:count]]
        list(assessor.find_many(cases))

    seconds = race(3, few=lambda: assess(PATIENTS // 10), all=lambda: assess(PATIENTS))
    print(f"{PATIENTS:,} patients from readings, with orders ranked: {seconds['all']:.2f} s")
    print(f"  ten times the patients cost {seconds['all'] / seconds['few']:.1f} times as much")


def long_stay(assessor: Assessor, stay: Stay) -> None:
    day = [r for r in stay.chart.readings() if r.time <= stay.case(23).at]

    def on_day(days: int) -> Case:
        shifts = [24 * n * HOUR for n in range(days)]
        readings = [r._replace(time=r.time + s, known=r.known + s) for s in shifts for r in day]
        return replace(stay, chart=Chart.of(readings)).case(24 * days - 1)

    early, late = on_day(3), on_day(30)
    seconds = race(200, early=lambda: assessor.find(early), late=lambda: assessor.find(late))
    print(f"One assessment on day 3: {seconds['early'] * 1e3:.2f} ms")
    print(f"  on day 30 it costs {seconds['late'] / seconds['early']:.2f} times as much")


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    model, stays = Model.load(), list(islice(load_stays([folder]), PATIENTS))
    for count in (1, 32):
        uncertainty(model, [stay.case(6) for stay in stays[:count]])
    assessor = Assessor(model, Rules.load())
    throughput(assessor, stays)
    long_stay(assessor, next(stay for stay in stays if stay.hours >= 24))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
