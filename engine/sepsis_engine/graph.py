"""The ONNX graph: one window in; logits, their Jacobian and the imputer's Gaussians out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnxruntime
from numpy.typing import NDArray

Floats = NDArray[np.float32]


class GraphInputs(NamedTuple):
    z: Floats
    """[case, hour, variable], standardised, and zero where unmeasured."""
    mask: Floats
    age: Floats
    male: Floats


class GraphOutputs(NamedTuple):
    """Uncalibrated, and on the standardised scale."""

    logits: Floats
    """[case, member, horizon]"""
    noise: Floats
    """[case, member]: the learned standard deviation of the 4-hour logit."""
    gradients: Floats
    """[case, member, variable]: of the 4-hour logit, over this hour's values."""
    effects: Floats
    """[case, variable]: on the 4-hour logit, against a typical course of that variable."""
    completed: Floats
    """[case, variable]: this hour's values, measured or imputed."""
    sigma: Floats
    """[case, variable]: before this hour's measurements are taken into account."""


def session(graph: bytes) -> onnxruntime.InferenceSession:
    """On one thread: callers bring their own."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class Graph:
    def __init__(self, graph: bytes) -> None:
        self._session = session(graph)

    def __call__(self, inputs: GraphInputs) -> GraphOutputs:
        return GraphOutputs(*self._session.run(GraphOutputs._fields, inputs._asdict()))


def probe(hours: int, variables: int) -> GraphInputs:
    """Two made-up windows for the self-test. Every saved model depends on them staying as is."""
    cell = np.arange(2 * hours * variables).reshape(2, hours, variables)
    mask = (cell % 7 < 2).astype(np.float32)
    z = ((cell % 11 - 5) / 4).astype(np.float32) * mask
    return GraphInputs(z, mask, np.array([45, 80], np.float32), np.array([0, 1], np.float32))


def fingerprint(outputs: Sequence[Floats]) -> NDArray[np.float64]:
    """One number for each output and case."""
    means = [np.abs(output).reshape(len(output), -1).mean(axis=1) for output in outputs]
    return np.concatenate(means).astype(np.float64)
