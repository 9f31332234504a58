"""This module trains a sepsis model from stays, exports it and calibrates it."""

import io
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import reduce

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sepsis_engine.errors import InputError
from sepsis_engine.evaluation.calibration import calibrated, require_both_outcomes, with_tails_from
from sepsis_engine.graph import EmergencyOutputs, GraphInputs, GraphOutputs, fingerprint, probe
from sepsis_engine.grid import WINDOW_HOURS
from sepsis_engine.hours import Hours
from sepsis_engine.manifest import (
    Calibration,
    DataSet,
    Manifest,
    Results,
    Tiers,
    VariableFacts,
    VariableRole,
    sealed,
)
from sepsis_engine.model import Model
from sepsis_engine.progress import Progress, silently
from sepsis_engine.stays import Stay, StaySet
from sepsis_engine.training.fit_imputer import fit_imputer
from sepsis_engine.training.fit_risk import fit_risk, prepare
from sepsis_engine.training.network import Network
from sepsis_engine.training.recipe import Recipe
from sepsis_engine.training.terms import terms_for
from sepsis_engine.training.variables import ENOUGH_STAYS, describe_variables
from sepsis_engine.variables import VARIABLES

NO_TIERS = Tiers(medium=1, high=1, medium_budget=0, high_budget=0, high_ppv=0, high_sensitivity=0)


def train(
    data: Sequence[StaySet],
    valid: StaySet,
    recipe: Recipe,
    credit: str = "",
    progress: Progress = silently,
) -> Model:
    """Train a new model on `data`, and set its probabilities and tiers on `valid`.

    Stays without a sepsis label train the imputer only.
    """
    stays = [stay for source in data for stay in source.stays]
    hours = labelled_hours(stays, valid)
    variables = describe_variables(stays)
    if not any(
        f.reach is VariableRole.DIRECT and VARIABLES[n].bedside for n, f in variables.items()
    ):
        raise InputError(f"No vital sign is in {ENOUGH_STAYS} labelled stays. Give more stays.")

    random = seeded(recipe.seed)
    network = Network(variables, WINDOW_HOURS, recipe.members, terms_for(variables))
    rare = [n for n in network.scales.names if variables[n].stays < ENOUGH_STAYS]
    correlation = fit_imputer(
        network.imputer, stays, network.scales, rare, recipe, random, progress
    )
    training_set = prepare(network, correlation, hours, recipe, random, progress)
    fit_risk(network, training_set, recipe, progress)

    model = exported(network, variables, correlation, recipe, sources_of(data), credit)
    unlabelled = (source for source in data if not any(stay.sepsis for stay in source.stays))
    return reduce(with_tails_from, unlabelled, calibrated(model, valid, progress=progress))


def labelled_hours(stays: Sequence[Stay], valid: StaySet) -> Hours:
    labelled = [stay for stay in stays if stay.sepsis]
    if not labelled:
        raise InputError("None of the training stays has a sepsis label. Add some that do.")
    if shared := {stay.id for stay in labelled} & {stay.id for stay in valid.stays}:
        raise InputError(
            f"{len(shared)} stays of {valid.name} are also among the training stays, which would "
            "make the model look better than it is. Keep the two apart."
        )
    hours = Hours.of(labelled)
    require_both_outcomes(hours, "The training data")
    require_both_outcomes(Hours.of(valid.stays), valid.name)
    return hours


def sources_of(data: Sequence[StaySet]) -> list[DataSet]:
    return [
        DataSet.of(source, "risk" if any(stay.sepsis for stay in source.stays) else "imputer")
        for source in data
    ]


def seeded(seed: int) -> np.random.Generator:
    # The tensors are small: a second thread saves little, and would change the result's digits.
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    return np.random.default_rng(seed)


_OPSET = 18


def to_onnx(
    network: nn.Module, example: tuple[Tensor, ...], inputs: Sequence[str], outputs: Sequence[str]
) -> bytes:
    """Export a network. The first axis of every input and output must count cases."""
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


def graph_of(network: Network) -> tuple[bytes, list[float]]:
    """Return the ONNX graph, and the network's own answers for the self-test at loading."""
    example = tuple(map(torch.from_numpy, probe(WINDOW_HOURS, len(network.scales.names))))
    with torch.no_grad():
        answer = [output.numpy() for output in network(*example)]
    outputs = (GraphOutputs._fields + EmergencyOutputs._fields)[: len(answer)]
    graph = to_onnx(network, example, GraphInputs._fields, outputs)
    return graph, fingerprint(answer).round(6).tolist()


def exported(
    network: Network,
    variables: Mapping[str, VariableFacts],
    correlation: NDArray[np.float64],
    recipe: Recipe,
    sources: Sequence[DataSet] = (),
    credit: str = "",
    results: Results | None = None,
) -> Model:
    """Return the network as a model that is not yet calibrated."""
    graph, self_test = graph_of(network)
    manifest = Manifest(
        window_hours=WINDOW_HOURS,
        usual_risk=0,
        tiers=NO_TIERS,
        calibration=Calibration(),
        results=results or Results(),
        metrics={},
        data=tuple(sources),
        credit=credit,
        recipe=asdict(recipe),
        variables=dict(variables),
        terms=network.terms.fitted(),
        correlation=correlation.round(5).tolist(),
        self_test=self_test,
    )
    return Model(sealed(manifest, graph))
