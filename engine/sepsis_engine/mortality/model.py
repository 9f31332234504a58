"""A trained mortality model: a pure function from a stay's first hours to a prognosis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.arrays import Doubles
from sepsis_engine.assessment import Declined, Tier
from sepsis_engine.graph import Floats, Graph, GraphInputs, fingerprint, probe
from sepsis_engine.grid import WINDOW_HOURS, Windows
from sepsis_engine.manifest import GRAPH_FILE, scales_of
from sepsis_engine.mortality.manifest import MortalityManifest
from sepsis_engine.packaging import Packaged, require_self_test
from sepsis_engine.prediction import tier_of
from sepsis_engine.scales import Scales
from sepsis_engine.stays import Case, Stay
from sepsis_engine.sufficiency import reasons_to_decline
from sepsis_engine.uncertainty import band, sigmoid

_NOT_ADULT = (Declined.UNDER_18, Declined.AGE_UNKNOWN)


class MortalityOutputs(NamedTuple):
    """The mortality graph's uncalibrated outputs, each of the shape [case, member]."""

    logits: Floats
    noise: Floats
    """The learned standard deviation of the logit."""
    plain: Floats
    """The logits of the members' twins, trained without the noise. Only reports read them."""


@dataclass(frozen=True, eq=False)
class Predicted:
    """The mortality model's outputs for a batch of cases, calibrated apart from `raw`.

    The numbers of a declined case mean nothing.
    """

    declined: list[Declined | None]
    logit: Doubles
    epistemic: Doubles
    aleatoric: Doubles
    raw: MortalityOutputs

    @property
    def scored(self) -> NDArray[np.bool_]:
        return np.array([reason is None for reason in self.declined], np.bool_)


@dataclass(frozen=True)
class Prognosis:
    """One patient's risk of death in hospital, or the reason why there is none.

    The tier is `unknown` if there is no risk, or if there is a caution.
    """

    tier: Tier
    why_unknown: str | None = None
    risk: float | None = None
    low: float | None = None
    high: float | None = None
    """With `low`, the risk's 95% band, which comes from the members' disagreement."""
    epistemic: float | None = None
    aleatoric: float | None = None
    """The logit's variance from learned noise, as `epistemic` is that from disagreement.

    The noise is reported beside the band, never in it.
    """
    caution: Declined | None = None
    """Why the sepsis model would have given no number: the vital signs were too few or too old."""


class MortalityModel(Packaged):
    """A trained model of death in hospital, which turns a case into a prognosis.

    Its hash and self-test are checked when it is loaded. It is safe to share between threads.
    """

    outcome = "mortality"

    def __init__(self, files: Mapping[str, bytes]) -> None:
        super().__init__(files)
        self.manifest = self._verified(MortalityManifest)
        self.scales = scales_of(self.manifest.variables)
        self._graph = Graph(files[GRAPH_FILE])
        answer = self._run(probe(self.manifest.window_hours, len(self.scales.names)))
        require_self_test(fingerprint(answer), self.manifest.self_test)

    def assess(self, case: Case) -> Prognosis:
        windows = Windows.of([case], self.manifest.window_hours)
        said = self.predict(windows)
        if reason := said.declined[0]:
            return Prognosis(Tier.UNKNOWN, reason)
        logit, epistemic = float(said.logit[0]), float(said.epistemic[0])
        risk, aleatoric = sigmoid(logit), float(said.aleatoric[0])
        (caution,) = reasons_to_decline(windows)
        tier = Tier.UNKNOWN if caution else tier_of(risk, self.manifest)
        return Prognosis(tier, None, risk, *band(logit, epistemic), epistemic, aleatoric, caution)

    def predict(self, windows: Windows) -> Predicted:
        raw, slope = (
            self._run(GraphInputs.of(windows, self.scales)),
            np.float64(self.manifest.slope),
        )
        return Predicted(
            declined=declined(windows, self.scales),
            logit=(slope * raw.logits).mean(axis=1) + self.manifest.intercept,
            epistemic=(slope * raw.logits).var(axis=1, ddof=1),
            aleatoric=((slope * raw.noise) ** 2).mean(axis=1),
            raw=raw,
        )

    def _run(self, inputs: GraphInputs) -> MortalityOutputs:
        return MortalityOutputs(*self._graph.run(inputs, MortalityOutputs._fields))


def hour_of(stay: Stay) -> int:
    """Returns the hour of a stay at which its risk of death is assessed.

    That is the one hour for which the model is validated, or the last if the record stops sooner.
    """
    return min(stay.hours, WINDOW_HOURS) - 1


def declined(windows: Windows, scales: Scales) -> list[Declined | None]:
    """Returns why each case gets no risk of death, or None for one that does get a risk.

    Any adult with any value is scored, because the model has learned from sparse records too.
    """
    variables = np.isfinite(windows.latest()[:, scales.columns]).sum(axis=1)
    return [
        reason if reason in _NOT_ADULT else None if measured else Declined.TOO_LITTLE_DATA
        for reason, measured in zip(reasons_to_decline(windows), variables, strict=True)
    ]


def stay_windows(stays: Sequence[Stay]) -> Windows:
    return Windows.of([stay.case(hour_of(stay)) for stay in stays])
