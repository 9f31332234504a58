"""A trained model: checked when loaded, then a pure function from cases to assessments."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial

import numpy as np

from sepsis_engine.arrays import Doubles, Flags
from sepsis_engine.assessment import Assessment, Driver, Estimate, Forecast, Imputed, Question, Tier
from sepsis_engine.graph import (
    EmergencyOutputs,
    Floats,
    Graph,
    GraphInputs,
    GraphOutputs,
    fingerprint,
    probe,
)
from sepsis_engine.grid import NAMES, Windows
from sepsis_engine.manifest import GRAPH_FILE, EmergencyRisk, Manifest, scales_of
from sepsis_engine.packaging import Packaged, require_self_test
from sepsis_engine.prediction import Prediction, given, tier_of
from sepsis_engine.readings import CODES, Reading
from sepsis_engine.stays import Case
from sepsis_engine.sufficiency import SIGNS, reasons_to_decline, signs_charted
from sepsis_engine.uncertainty import DECIMALS, Z95, Uncertainty, band, sigmoid
from sepsis_engine.variables import VARIABLES

_BATCH = 128
_QUESTIONS = {False: Question.WITHIN_4_HOURS, True: Question.THIS_VISIT}
_LEAST_EFFECT = 0.05
_HARMLESS_LOW, _HARMLESS_HIGH = np.array([VARIABLES[n].harmless for n in NAMES], np.float32).T
# Values that measure one thing are explained together, or each would stand in for the others.
_TOGETHER = (("mean_bp", "sys_bp", "dias_bp"), ("hemoglobin", "hematocrit"), ("inr", "pt"))
_EXPLAINED = (*_TOGETHER, *((n,) for n in NAMES if not any(n in group for group in _TOGETHER)))
_IN_GROUP = np.array([np.isin(NAMES, group) for group in _EXPLAINED])


class Model(Packaged):
    """A trained sepsis model, which turns cases into assessments and explains their risks.

    Its hash and self-test are checked when it is loaded. It is safe to share between threads.
    """

    outcome = "sepsis"

    def __init__(self, files: Mapping[str, bytes]) -> None:
        super().__init__(files)
        self.manifest = self._verified(Manifest)
        self.scales = scales_of(self.manifest.variables)
        self.graph = Graph(files[GRAPH_FILE])
        self._correlation = np.array(self.manifest.correlation)
        # This is cached because the same few sets of variables are measured again and again.
        self._correlation_given = lru_cache(maxsize=1024)(self._condition)

        answer = fingerprint(
            self.graph.run(probe(self.manifest.window_hours, len(self.scales.names)))
        )
        require_self_test(answer, self.manifest.self_test)

    def assess(self, case: Case) -> Assessment:
        return self.assess_many([case])[0]

    def assess_many(self, cases: Sequence[Case]) -> list[Assessment]:
        assessments = []
        for start in range(0, len(cases), _BATCH):
            batch = cases[start : start + _BATCH]
            prediction = self.predict(Windows.of(batch, self.manifest.window_hours))
            assessments += [self.assessment(case, prediction, i) for i, case in enumerate(batch)]
        return assessments

    def predict(self, windows: Windows, repeatable: bool = False) -> Prediction:
        """Runs the model on a batch of windows, and returns its calibrated prediction.

        If `repeatable`, a window gives the same digits whatever else is in the batch.
        """
        inputs, manifest = GraphInputs.of(windows, self.scales), self.manifest
        raw, visits, (logits, epistemic, gradients) = self._run(windows, inputs, repeatable)
        measured = inputs.mask[:, -1] > 0
        sigma = raw.sigma.astype(np.float64)
        covariance = np.array([self._correlation_given(row.tobytes()) for row in measured])
        covariance *= sigma[:, :, None]
        covariance *= sigma[:, None, :]
        questions = [_QUESTIONS[is_visit] for is_visit in visits.tolist()]
        return Prediction(
            names=self.scales.names,
            declined=reasons_to_decline(windows),
            questions=questions,
            cuts=list(map(manifest.tiers_for, questions, windows.age.tolist())),
            logits=logits,
            epistemic=epistemic,
            aleatoric=((np.float64(manifest.calibration.slope) * raw.noise) ** 2).mean(axis=1),
            gradients=gradients,
            covariance=covariance,
            measured=measured,
            completed=raw.completed.astype(np.float64),
        )

    def _run(
        self, windows: Windows, inputs: GraphInputs, repeatable: bool
    ) -> tuple[GraphOutputs, Flags, tuple[Doubles, Doubles, Doubles]]:
        """Returns the graph's outputs, which cases are emergency visits, and `_calibrated`."""
        run = self.graph.run_in_fixed_batches if repeatable else self.graph.run
        manifest, emergency = self.manifest, self.manifest.emergency
        visits = windows.emergency & (emergency is not None)
        wanted = GraphOutputs._fields + EmergencyOutputs._fields * bool(visits.any())
        outputs, uncharted = run(inputs, wanted), ~signs_charted(windows)
        raw = GraphOutputs(*outputs[: len(GraphOutputs._fields)])
        logits, epistemic, gradients = _calibrated(manifest, raw.logits, raw.gradients, uncharted)
        if emergency and visits.any():
            own = EmergencyOutputs(*(each[visits] for each in outputs[len(raw) :]))
            flat = own.emergency_logits[:, :, None].repeat(len(manifest.horizons), axis=2)
            logits[visits], epistemic[visits], gradients[visits] = _calibrated(
                emergency, flat, own.emergency_gradients, uncharted[visits]
            )
        return raw, visits, (logits, epistemic, gradients)

    def explain(self, case: Case) -> tuple[Driver, ...]:
        """Says what each abnormal variable adds, against the edge of its normal range.

        The largest effect comes first.
        """
        return self.explain_many([case])[0]

    def explain_many(self, cases: Sequence[Case]) -> list[tuple[Driver, ...]]:
        hours = self.manifest.window_hours
        windows = Windows.of(cases, hours)
        within = windows.values.clip(_HARMLESS_LOW, _HARMLESS_HIGH)
        abnormal = (np.abs(within - windows.values) > 0).any(axis=1) @ _IN_GROUP.T
        whose, groups = abnormal.nonzero()
        # Each case is run as it is, and once more for each group with that group made normal.
        worlds = windows[np.concatenate([np.arange(len(cases)), whose])]
        np.copyto(worlds.values[len(cases) :], within[whose], where=_IN_GROUP[groups][:, None])
        _, _, (logits, _, _) = self._run(worlds, GraphInputs.of(worlds, self.scales), False)
        effects = (logits[whose, 0] - logits[len(cases) :, 0]).round(DECIMALS)
        drivers: list[list[Driver]] = [[] for _ in cases]
        for row, group, effect in zip(whose, groups, effects.tolist(), strict=True):
            if abs(effect) >= _LEAST_EFFECT:
                drivers[row].append(Driver(_evidence(cases[row], _EXPLAINED[group], hours), effect))
        return [tuple(sorted(own, key=lambda driver: -abs(driver.effect))) for own in drivers]

    def _condition(self, measured: bytes) -> Doubles:
        return given(self._correlation, np.frombuffer(measured, np.bool_))

    def assessment(self, case: Case, prediction: Prediction, row: int) -> Assessment:
        version, question = self.manifest.content_hash, prediction.questions[row]
        if declined := prediction.declined[row]:
            return Assessment(case.at, version, Tier.UNKNOWN, None, declined, question)
        uncertainty = prediction.uncertainty(row)
        variance = uncertainty.propagated + uncertainty.epistemic
        logits = zip(self.manifest.horizons, prediction.logits[row].tolist(), strict=True)
        forecast = tuple(Forecast(hours, sigmoid(x), band(x, variance)) for hours, x in logits)
        estimate = Estimate(
            risk=forecast[0].risk,
            band=forecast[0].band,
            forecast=forecast if question is Question.WITHIN_4_HOURS else (),
            uncertainty=uncertainty,
            impute=partial(self._imputed, prediction.completed[row], uncertainty),
            realised=self.manifest.results.narrowing,
        )
        tier = tier_of(estimate.risk, prediction.cuts[row])
        return Assessment(case.at, version, tier, estimate, None, question)

    def _imputed(self, completed: Doubles, uncertainty: Uncertainty) -> tuple[Imputed, ...]:
        columns = [self.scales.names.index(name) for name in uncertainty.unmeasured]
        reach = np.zeros(len(completed))
        reach[columns] = Z95 * np.sqrt(uncertainty.covariance.diagonal())
        guesses = np.sort(self.scales.restore(completed + np.outer((-1, 0, 1), reach)), axis=0)
        found = zip(uncertainty.unmeasured, *guesses[:, columns].tolist(), strict=True)
        return tuple(Imputed(name, value, low, high) for name, low, value, high in found)


def _calibrated(
    risk: Manifest | EmergencyRisk, logits: Floats, gradients: Floats, uncharted: Flags
) -> tuple[Doubles, Doubles, Doubles]:
    """Returns the members' mean logits, the epistemic variance and the gradients, calibrated."""
    slope = np.float64(risk.calibration.slope)
    disagreement = (slope * logits[:, :, 0]).var(axis=1, ddof=1)
    unseen = uncharted @ [risk.missing_signs.get(sign, 0.0) for sign in SIGNS]
    mean = risk.calibration.apply(logits.mean(axis=1, dtype=np.float64))
    return mean, disagreement + unseen, slope * gradients


def _evidence(case: Case, group: Sequence[str], hours: int) -> Reading:
    """Returns the latest abnormal value of the first of these variables that has one."""
    at, chart = case.at.timestamp(), case.chart
    for name in group:
        low, high = VARIABLES[name].harmless
        # Most of a chart's values are normal, so the search starts at the last one that is not.
        abnormal = (chart.variable == CODES[name]) & ((chart.value < low) | (chart.value > high))
        until = min(float(chart.time[abnormal].max(initial=-np.inf)), at)
        for point in chart.newest_first(name, at, until):
            if point.time > at - hours * 3600 and not low <= point.value <= high:
                return point.reading(name)
    raise LookupError(f"the chart has no abnormal {' or '.join(group)}")
