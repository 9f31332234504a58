"""The torch network behind an exported model, for checking and timing it."""

import onnx
import torch

from sepsis_engine.manifest import GRAPH_FILE
from sepsis_engine.model import Model
from sepsis_engine.training.network import Network


def network_of(model: Model) -> Network:
    """The torch network with the weights of an exported model."""
    graph = onnx.load_from_string(model.files[GRAPH_FILE]).graph
    weights = {w.name: torch.tensor(onnx.numpy_helper.to_array(w)) for w in graph.initializer}
    manifest = model.manifest
    network = Network(
        manifest.variables, manifest.window_hours, len(weights["risk.middle"]), manifest.terms
    )
    network.load_state_dict({name: weights[name] for name in network.state_dict()})
    return network.eval()
