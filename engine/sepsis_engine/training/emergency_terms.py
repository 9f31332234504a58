"""This part of the graph turns the 4-hour logit into the emergency risk's."""

import torch
from torch import Tensor, nn

from sepsis_engine.manifest import EmergencyRisk, Term, VariableFacts, scales_of
from sepsis_engine.training.terms import STEEPNESS, Terms

AGE = "age"


class EmergencyTerms(nn.Module):
    vitals: Tensor
    """This [variable, vital sign] matrix picks the variables that the terms read."""
    ages: Tensor
    """This [3, term] matrix holds the middle, the slope and the weight of each step in age."""

    def __init__(self, risk: EmergencyRisk, variables: dict[str, VariableFacts]) -> None:
        super().__init__()
        self._risk = risk
        of_age = [term for term in risk.terms if term.variable == AGE]
        of_vitals = [term for term in risk.terms if term.variable != AGE]
        self.order: list[Term] = [*of_age, *of_vitals]
        own = scales_of({term.variable: variables[term.variable] for term in of_vitals})
        self.terms = Terms(of_vitals, own)
        buffers = {
            "vitals": [[name == each for each in own.names] for name in scales_of(variables).names],
            "ages": [
                [(term.start + term.full) / 2 for term in of_age],
                [STEEPNESS / (term.full - term.start) for term in of_age],
                [term.weight for term in of_age],
            ],
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def latest(self, z: Tensor, mask: Tensor, completed: Tensor) -> Tensor:
        """Return the last charted value of each vital sign, as [case, vital sign].

        The imputer's guess is used only for a sign that has never been charted. Otherwise a fever
        would seem to pass merely because nobody took the temperature again.
        """
        z, mask = z @ self.vitals, mask @ self.vitals
        counts = mask.cumsum(dim=1)
        last = mask * (counts >= counts[:, -1:])
        return (z * last).sum(dim=1) + (1 - last.sum(dim=1)) * (completed @ self.vitals)

    def steps(self, latest: Tensor, age: Tensor) -> Tensor:
        """Return each step's height from 0 to 1, as [case, term], with the terms as in `order`."""
        return torch.cat([self._age_steps(age), self.terms.steps(latest)], dim=1)

    def forward(
        self, logits: Tensor, gradients: Tensor, latest: Tensor, age: Tensor, male: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Turn the members' 4-hour logits and gradients into the fields of `EmergencyOutputs`."""
        added, slope = self.terms(latest)
        added = added + (self._age_steps(age) * self.ages[2]).sum(dim=1) + self._risk.male * male
        weight = self._risk.forecast_weight
        return weight * logits + added[:, None], weight * gradients + (slope @ self.vitals.T)[
            :, None
        ]

    def _age_steps(self, age: Tensor) -> Tensor:
        return torch.sigmoid((age[:, None] - self.ages[0]) * self.ages[1])
