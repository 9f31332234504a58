"""The ONNX graph: one window in; logits, their Jacobian and the imputer's Gaussians out."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from sepsis_engine.grid import Windows
from sepsis_engine.scales import Scales

Floats = NDArray[np.float32]


class GraphInputs(NamedTuple):
    z: Floats
    """[case, hour, variable], standardised, and zero where unmeasured."""
    mask: Floats
    age: Floats
    male: Floats
    icu: Floats

    @classmethod
    def of(cls, windows: Windows, scales: Scales) -> Self:
        z, mask = scales.standardise(windows.values)
        return cls(z, mask, np.nan_to_num(windows.age), windows.male, windows.icu)


class GraphOutputs(NamedTuple):
    """Uncalibrated, and on the standardised scale."""

    logits: Floats
    """[case, member, horizon]"""
    noise: Floats
    """[case, member]: the learned standard deviation of the 4-hour logit."""
    gradients: Floats
    """[case, member, variable]: of the 4-hour logit, over this hour's values."""
    completed: Floats
    """[case, variable]: this hour's values, measured or imputed."""
    sigma: Floats
    """[case, variable]: before this hour's measurements are taken into account."""


class Graph:
    """Runs on one thread: callers bring their own."""

    def __init__(self, graph: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]

    def run(self, inputs: GraphInputs, outputs: Sequence[str] | None = None) -> list[Floats]:
        """A graph is given the inputs that it declares. By default it gives all its outputs."""
        given = {name: getattr(inputs, name) for name in self._inputs}
        return list(self._session.run(outputs, given))


def probe(hours: int, variables: int) -> GraphInputs:
    """Two made-up windows for the self-test. Every saved model depends on them staying as is."""
    cell = np.arange(2 * hours * variables).reshape(2, hours, variables)
    mask = (cell % 7 < 2).astype(np.float32)
    z = ((cell % 11 - 5) / 4).astype(np.float32) * mask
    facts = ([45, 80], [0, 1], [[0, -1], [1, 30]])
    return GraphInputs(z, mask, *(np.array(each, np.float32) for each in facts))


def fingerprint(outputs: Sequence[Floats]) -> NDArray[np.float64]:
    """One number for each output and case."""
    means = [np.abs(output).reshape(len(output), -1).mean(axis=1) for output in outputs]
    return np.concatenate(means).astype(np.float64)
