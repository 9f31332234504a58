"""This module joins the imputer and the risk network into the graph that is exported."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sepsis_engine.graph import GraphInputs
from sepsis_engine.grid import NAMES, Windows
from sepsis_engine.manifest import EmergencyRisk, Term, VariableFacts, VariableRole, scales_of
from sepsis_engine.training.emergency_terms import EmergencyTerms
from sepsis_engine.training.imputer import Imputer
from sepsis_engine.training.risk import RiskInputs, RiskNetwork
from sepsis_engine.training.terms import Terms
from sepsis_engine.variables import VARIABLES

_OXYGEN_MEMORY_HOURS = (2.0, 8.0, 24.0)
_ROOM_AIR_UP_TO = 22.0
_WAIT_HOURS = (0.3, 2.0, 8.0, 30.0, 100.0, 300.0)
_AGE_CENTRE, _AGE_SPREAD, _OLDEST = 62.0, 16.0, 90.0


class SeenWindow(NamedTuple):
    """This is what the imputer passes to the risk network for a window."""

    evidence: RiskInputs
    completed: Tensor
    """These are this hour's values, measured or imputed, as [case, variable]."""
    sigma: Tensor


class Network(nn.Module):
    direct: Tensor
    """This [variable, direct variable] matrix picks the variables that the risk network reads."""
    bedside: Tensor
    fio2: Tensor
    recencies: Tensor
    wait_knots: Tensor

    def __init__(
        self,
        variables: Mapping[str, VariableFacts],
        hours: int,
        members: int,
        terms: Sequence[Term],
        emergency: EmergencyRisk | None = None,
    ) -> None:
        super().__init__()
        self.scales = scales_of(variables)
        names = self.scales.names
        direct = [name for name in names if variables[name].reach is VariableRole.DIRECT]
        # Besides values, the risk may know how recently oxygen was given, age, sex and the ICU.
        facts = len(_OXYGEN_MEMORY_HOURS) + 2 + 2 + 1 + len(_WAIT_HOURS)
        buffers = {
            "direct": [[name == other for other in direct] for name in names],
            "bedside": [VARIABLES[name].bedside for name in names],
            "fio2": [name == "fio2" for name in names],
            "recencies": np.exp(-np.arange(hours)[::-1, None] / _OXYGEN_MEMORY_HOURS).tolist(),
            "wait_knots": np.log(_WAIT_HOURS).tolist(),
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)
        z, _ = self.scales.standardise(np.full(len(NAMES), _ROOM_AIR_UP_TO, np.float32))
        self._room_air = float(z @ self.fio2.numpy())
        self.imputer = Imputer(len(names), hours)
        self.terms = Terms(terms, self.scales)
        self.risk = RiskNetwork(len(direct), facts, hours, members)
        self.emergency = EmergencyTerms(emergency, dict(variables)) if emergency else None

    def inputs(self, windows: Windows) -> tuple[Tensor, ...]:
        return tuple(map(torch.from_numpy, GraphInputs.of(windows, self.scales)))

    def see(self, z: Tensor, mask: Tensor, age: Tensor, male: Tensor, icu: Tensor) -> SeenWindow:
        # Some sites chart an FiO2 of 21% for everyone, and others nothing. Both mean room air.
        on_oxygen = (mask * (z > self._room_air)) @ self.fio2[:, None]
        ignored = self.fio2 * (1 - on_oxygen.amax(dim=1))
        mask = mask * (1 - ignored[:, None])

        track = self.imputer(z, mask)
        sigma = self.imputer.sigma(track, mask, slice(-1, None))[:, 0]
        # The averages start at the first bedside value, so that a blood draw cannot start them.
        begun = (mask @ self.bedside[:, None])[:, :-1, 0].cumsum(dim=1).clamp(max=1)
        past = self.risk.summaries.past(track.completed[:, :-1] @ self.direct, begun)

        # The data gives every age over 89 as one number, and each hospital as another.
        person = [(age.clamp(max=_OLDEST) - _AGE_CENTRE) / _AGE_SPREAD, 2 * male - 1]
        context = [3 * (on_oxygen * self.recencies).amax(dim=1), torch.stack(person, 1)]
        kind, wait = icu[:, :1], icu[:, 1:]
        known = (wait >= 0).float()
        waited = torch.tanh(1.5 * ((wait.clamp(min=0) + 0.1).log() - self.wait_knots))
        context += [2 * kind, 2 * kind.abs(), known, known * waited]
        evidence = RiskInputs(*past, (1 - ignored) @ self.direct, torch.cat(context, 1))
        return SeenWindow(evidence, track.completed[:, -1], sigma)

    def forward(
        self, z: Tensor, mask: Tensor, age: Tensor, male: Tensor, icu: Tensor
    ) -> tuple[Tensor, ...]:
        """Return the fields of `GraphOutputs`, then any of `EmergencyOutputs`."""
        evidence, completed, sigma = self.see(z, mask, age, male, icu)
        risk, gradient = self.risk.with_gradient(evidence, completed @ self.direct)
        added, slope = self.terms(completed)
        logits = (risk.logits + added[:, None]).transpose(0, 1)
        gradients = (gradient @ self.direct.T + slope).transpose(0, 1)
        outputs = (logits, risk.noise.transpose(0, 1), gradients, completed, sigma)
        if self.emergency is None:
            return outputs
        latest = self.emergency.latest(z, mask, completed)
        return (*outputs, *self.emergency(logits[:, :, 0], gradients, latest, age, male))
