"""Patients made up, so that the policy's tests do not depend on the model's numbers."""

from copy import copy
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np

from cds_hooks.catalogue import Catalogue
from cds_hooks.config import AlertConfig, Mode
from cds_hooks.context import AlertContext, Site
from cds_hooks.requests import Call, Hook
from fhir_adapter.care import Care
from fhir_adapter.mapping import CodeMap
from sepsis_engine import Reading
from sepsis_engine.assessment import Declined, Driver, Question
from sepsis_engine.assessor import Assessor
from sepsis_engine.chart import Chart
from sepsis_engine.manifest import HORIZONS, Results
from sepsis_engine.model import Model
from sepsis_engine.prediction import Prediction
from sepsis_engine.rules import Rules
from sepsis_engine.stays import Area, Case, UnitContext
from sepsis_engine.uncertainty import logit

NOW = datetime(2026, 3, 1, 17, 0, tzinfo=UTC)
PULLS = {"creatinine": 0.5, "wbc": 0.4, "lactate": 0.3, "ph": 0.3, "bilirubin_total": 0.15}
NOTHING_UNDER_WAY = Care(lab_orders=(), antimicrobials=(), vasopressors=())


def ago(hours):
    return NOW - timedelta(hours=hours)


def reading(variable, value, hours_ago=0.25):
    return Reading(variable, value, ago(hours_ago), ago(hours_ago))


VITALS = (reading("heart_rate", 121), reading("temperature", 39.1), reading("mean_bp", 74))
SHOCK = (*VITALS[:2], reading("mean_bp", 61, 1), reading("mean_bp", 58), reading("lactate", 5.1, 1))
SCREENED = (*VITALS, reading("creatinine", 2.6, 1))


@cache
def _shipped():
    model = Model.load()
    tiers = model.manifest.tiers.model_copy(update={"medium": 0.02, "high": 0.04, "high_ppv": 0.17})
    changes = {"tiers": tiers, "usual_risk": 0.01, "results": Results()}
    model.manifest = model.manifest.model_copy(update=changes)
    return model, CodeMap.load(), Rules.load()


def site(catalogue=None, **alerts):
    model, codes, rules = _shipped()
    zone = ZoneInfo("America/New_York")
    return Site(
        AlertConfig(**alerts), catalogue or Catalogue.load(), codes, model.manifest, zone, rules
    )


def fixed_model(risk, uncertainty=1.0, declined=None, expected=(), spread=0.1):
    """It gives this risk whatever it is shown, and expects ordinary results but for `expected`."""
    model = copy(_shipped()[0])
    names, guesses = model.scales.names, {"lactate": 1, "inr": 1, **dict(expected)}
    prediction = Prediction(
        names=names,
        declined=[declined],
        questions=[Question.WITHIN_4_HOURS],
        cuts=[model.manifest.tiers],
        logits=np.full((1, len(HORIZONS)), logit(risk)),
        epistemic=np.array([0.01]),
        aleatoric=np.zeros(1),
        gradients=np.array([[[PULLS.get(name, 0) * uncertainty / spread for name in names]]]),
        covariance=spread**2 * np.eye(len(names))[None],
        measured=np.zeros((1, len(names)), np.bool_),
        completed=np.array(
            [[model.scales.z_of(n, guesses[n]) if n in guesses else 0 for n in names]]
        ),
    )
    model.predict = lambda windows, _repeatable=False: prediction
    model.explain = lambda case: (Driver(VITALS[0], 0.6),)
    return model


def context(
    risk=0.08,
    *,
    uncertainty=1.0,
    declined=None,
    readings=VITALS,
    expected=(),
    spread=0.1,
    gap=None,
    hook=Hook.PATIENT_VIEW,
    user="Practitioner/a",
    drafted=(),
    area=Area.ICU,
    **rest,
):
    model = fixed_model(risk, uncertainty, declined, expected, spread)
    case = Case(
        Chart.of(readings),
        NOW,
        9 if declined == Declined.UNDER_18 else 60,
        None,
        UnitContext(area=area),
    )
    finding = Assessor(model, _shipped()[2]).find(case, gap)
    codes = tuple(code if "|" in code else f"http://loinc.org|{code}" for code in drafted)
    defaults = {"now": NOW, "mode": Mode.LIVE, "unit": "ICU", "care": NOTHING_UNDER_WAY}
    return AlertContext(
        call=Call(hook, user, "p1", "e1", codes), finding=finding, **defaults | rest
    )
