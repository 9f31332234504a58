"""This module copies a trained model's weights into a network that may read more variables."""

from collections.abc import Mapping, Sequence

import onnx
import torch
from onnx.numpy_helper import to_array
from torch import Tensor

from sepsis_engine.errors import InputError
from sepsis_engine.manifest import GRAPH_FILE, VariableFacts, VariableRole
from sepsis_engine.model import Model
from sepsis_engine.training.network import Network

# For each weight, this lists the axes that run over variables. The number with each axis says how
# many blocks of all the variables come first on it, before any units that are not variables.
_IMPUTED = {
    "imputer.across": {0: 1, 1: 1},
    "imputer.gain": {1: 1},
    "imputer.persistence": {0: 1},
    "imputer.retention": {0: 1},
    "imputer.read": {0: 1},
    "imputer.write": {1: 1},
    "imputer.own_sigma": {1: 1},
    "imputer.shared_sigma.0.weight": {1: 5},
    "imputer.shared_sigma.2.weight": {0: 1},
    "imputer.shared_sigma.2.bias": {0: 1},
}
_DIRECT = ("risk.centre", "risk.spread", "risk.from_bins")
_SILENT = ("imputer.read", "imputer.shared_sigma.0.weight", "risk.from_bins")
"""A new variable's weights in these start at zero, so that at first it changes nothing."""


@torch.no_grad()
def inherit(network: Network, variables: Mapping[str, VariableFacts], base: Model) -> None:
    kept = _weights_of(base)
    imputed = (base.scales.names, network.scales.names)
    direct = (direct_names(base.manifest.variables), direct_names(variables))
    for name, own in network.state_dict().items():
        axes = {
            axis: _places(*imputed, n, own.shape[axis])
            for axis, n in _IMPUTED.get(name, {}).items()
        }
        axes |= {0: _places(*direct, 1, len(own))} if name in _DIRECT else {}
        places = [axes.get(axis, range(size)) for axis, size in enumerate(own.shape)]
        if name not in kept or tuple(map(len, places)) != kept[name].shape:
            raise InputError(
                "That model's networks are of an older design, so it cannot be tuned. "
                "Tune the shipped model, or train a new one."
            )
        if name in _SILENT:
            own.zero_()
        own[torch.meshgrid(*map(torch.tensor, places), indexing="ij")] = kept[name]


def direct_names(variables: Mapping[str, VariableFacts]) -> list[str]:
    return [name for name, facts in variables.items() if facts.reach is VariableRole.DIRECT]


def _weights_of(model: Model) -> dict[str, Tensor]:
    graph = onnx.load_from_string(model.files[GRAPH_FILE]).graph
    weights = {each.name: torch.tensor(to_array(each)) for each in graph.initializer}
    # The exporter keeps one copy of weights that are equal.
    copies = (
        node for node in graph.node if node.op_type == "Identity" and node.input[0] in weights
    )
    return weights | {node.output[0]: weights[node.input[0]] for node in copies}


def _places(old: Sequence[str], new: Sequence[str], blocks: int, size: int) -> Sequence[int]:
    """Return the index on the new axis of each entry of the old one."""
    moved = [block * len(new) + new.index(name) for block in range(blocks) for name in old]
    return [*moved, *range(blocks * len(new), size)]
