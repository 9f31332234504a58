"""The ONNX graph: one window in; logits, their Jacobian and the imputer's Gaussians out."""

import zlib
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple, Self

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from sepsis_engine.grid import Windows
from sepsis_engine.scales import Scales

Floats = NDArray[np.float32]

_FIXED_BATCH = 8

# A program may have imported ONNX Runtime before this package could set ORT_DISABLE_TELEMETRY.
onnxruntime.disable_telemetry_events()


class GraphInputs(NamedTuple):
    z: Floats
    """[case, hour, variable]: the standardised values, which are zero where unmeasured."""
    mask: Floats
    age: Floats
    male: Floats
    icu: Floats

    @classmethod
    def of(cls, windows: Windows, scales: Scales) -> Self:
        z, mask = scales.standardise(windows.values)
        return cls(z, mask, np.nan_to_num(windows.age), windows.male, windows.icu)


class GraphOutputs(NamedTuple):
    """The graph's outputs for a batch, uncalibrated and on the standardised scale."""

    logits: Floats
    """[case, member, horizon]: each ensemble member's logit of sepsis by each horizon."""
    noise: Floats
    """[case, member]: the learned standard deviation of the 4-hour logit."""
    gradients: Floats
    """[case, member, variable]: the gradient of the 4-hour logit over this hour's values."""
    completed: Floats
    """[case, variable]: this hour's values, measured or imputed."""
    sigma: Floats
    """[case, variable]: the imputer's standard deviation, before this hour's measurements."""


class EmergencyOutputs(NamedTuple):
    """The extra outputs of a graph that has an emergency risk. They follow the others."""

    emergency_logits: Floats
    """[case, member]: each ensemble member's logit that the visit is for sepsis."""
    emergency_gradients: Floats
    """[case, member, variable]: the gradient of that logit over this hour's values."""


def session(graph: bytes) -> onnxruntime.InferenceSession:
    """Loads a graph into ONNX Runtime, to run on one thread, since callers bring their own."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


class Graph:
    def __init__(self, graph: bytes) -> None:
        self._session = session(graph)
        self._inputs = [each.name for each in self._session.get_inputs()]

    def run(self, inputs: GraphInputs, outputs: Sequence[str] | None = None) -> list[Floats]:
        """Runs the graph on the inputs that it declares. By default it returns every output."""
        given = {name: getattr(inputs, name) for name in self._inputs}
        return list(self._session.run(outputs, given))

    def run_in_fixed_batches(self, inputs: GraphInputs, outputs: Sequence[str]) -> list[Floats]:
        """Runs the graph so that a window gives the same digits whatever else is in the batch.

        The last digits vary with a batch's size and the window's row, but not with the other rows.
        So every batch has the same size, and each window's row follows from its values.
        """
        rows = [zlib.crc32(z.tobytes()) % _FIXED_BATCH for z in inputs.z]
        turns = [count() for _ in range(_FIXED_BATCH)]
        batches = [next(turns[row]) for row in rows]
        cases = np.zeros((max(batches) + 1, _FIXED_BATCH), np.intp)
        cases[batches, rows] = range(len(rows))
        parts = [self.run(GraphInputs(*(each[own] for each in inputs)), outputs) for own in cases]
        return [np.stack(output)[batches, rows] for output in zip(*parts, strict=True)]


def probe(hours: int, variables: int) -> GraphInputs:
    """Returns two made-up windows for the self-test.

    They must never change, because every saved model holds its outputs for them.
    """
    cell = np.arange(2 * hours * variables).reshape(2, hours, variables)
    mask = (cell % 7 < 2).astype(np.float32)
    z = ((cell % 11 - 5) / 4).astype(np.float32) * mask
    facts = ([45, 80], [0, 1], [[0, -1], [1, 30]])
    return GraphInputs(z, mask, *(np.array(each, np.float32) for each in facts))


def fingerprint(outputs: Sequence[Floats]) -> NDArray[np.float64]:
    """Sums up the graph's outputs for the self-test, as one number for each output and case."""
    means = [np.abs(output).reshape(len(output), -1).mean(axis=1) for output in outputs]
    return np.concatenate(means).astype(np.float64)
