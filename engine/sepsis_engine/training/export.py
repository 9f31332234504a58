"""Between torch and ONNX."""

import io
import warnings
from collections.abc import Sequence

import onnx
import torch
from torch import Tensor, nn

from sepsis_engine.manifest import GRAPH_FILE
from sepsis_engine.model import Model
from sepsis_engine.training.network import Network

_OPSET = 18


def to_onnx(
    network: nn.Module, example: tuple[Tensor, ...], inputs: Sequence[str], outputs: Sequence[str]
) -> bytes:
    """The first axis of every input and output counts cases."""
    graph = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter takes seconds over the unrolled imputer, and keeps weights' names.
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", torch.jit.TracerWarning)  # type: ignore[attr-defined]
        torch.onnx.export(
            network.eval(),
            example,
            graph,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: {0: "case"} for name in (*inputs, *outputs)},
            opset_version=_OPSET,
            do_constant_folding=False,
            dynamo=False,
        )
    return graph.getvalue()


def network_of(model: Model) -> Network:
    """The torch network with the weights of an exported model."""
    graph = onnx.load_from_string(model.files[GRAPH_FILE]).graph
    weights = {w.name: torch.tensor(onnx.numpy_helper.to_array(w)) for w in graph.initializer}
    manifest = model.manifest
    network = Network(manifest.variables, manifest.window_hours, len(weights["risk.middle"]))
    network.load_state_dict({name: weights[name] for name in network.state_dict()})
    return network.eval()
