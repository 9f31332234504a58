"""Situations made by hand, so that the policy's tests do not depend on the model's numbers."""

import math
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
from sepsis_engine.assessment import Assessment, Declined, Driver, Estimate, Tier
from sepsis_engine.chart import Chart
from sepsis_engine.finding import find
from sepsis_engine.model import Model
from sepsis_engine.red_flags import RedFlags
from sepsis_engine.stays import Case
from sepsis_engine.uncertainty import Uncertainty

NOW = datetime(2026, 3, 1, 17, 0, tzinfo=UTC)
PULLS = {"creatinine": 0.5, "wbc": 0.4, "lactate": 0.3, "ph": 0.3, "bilirubin_total": 0.15}
NOTHING_UNDER_WAY = Care(lab_orders=(), antimicrobials=(), vasopressors=())


def ago(hours):
    return NOW - timedelta(hours=hours)


def reading(variable, value, hours_ago=0.25):
    return Reading(variable, value, ago(hours_ago), ago(hours_ago))


VITALS = (reading("heart_rate", 121), reading("temperature", 39.1), reading("mean_bp", 74))
SHOCK = (*VITALS[:2], reading("mean_bp", 61, 1), reading("mean_bp", 58), reading("lactate", 5.1, 1))


@cache
def _parts():
    manifest = Model.load().manifest
    tiers = manifest.tiers.model_copy(update={"medium": 0.02, "high": 0.04, "high_ppv": 0.17})
    return CodeMap.load(), manifest.model_copy(update={"tiers": tiers, "usual_risk": 0.01})


def site(catalogue=None, **alerts):
    zone = ZoneInfo("America/New_York")
    return Site(
        AlertConfig(**alerts), catalogue or Catalogue.load(), *_parts(), zone, RedFlags.load()
    )


def assessment(risk, uncertainty=1.0):
    pulls = np.array([list(PULLS.values())]) * uncertainty
    unsure = Uncertainty(
        math.log(risk / (1 - risk)), 0.01, 0.0, tuple(PULLS), np.eye(len(PULLS)), pulls
    )
    drivers = (Driver("heart_rate", 0.6),)
    estimate = Estimate(risk, unsure.band_after(), (), unsure, drivers, ())
    tier = Tier.HIGH if risk >= 0.04 else Tier.MEDIUM if risk >= 0.02 else Tier.LOW
    return Assessment(NOW, "model", tier, estimate)


def context(
    risk=0.08,
    *,
    uncertainty=1.0,
    declined=None,
    readings=VITALS,
    gap=None,
    hook=Hook.PATIENT_VIEW,
    user="Practitioner/a",
    drafted=(),
    **rest,
):
    made = Assessment(NOW, "m", Tier.UNKNOWN, None, declined) if declined else None
    finding = find(
        made or assessment(risk, uncertainty),
        Case(Chart.of(readings), NOW, 9 if declined == Declined.UNDER_18 else 60, None),
        RedFlags.load(),
        gap,
    )
    codes = tuple(code if "|" in code else f"http://loinc.org|{code}" for code in drafted)
    defaults = {"now": NOW, "mode": Mode.LIVE, "unit": "ICU", "care": NOTHING_UNDER_WAY}
    return AlertContext(
        call=Call(hook, user, "p1", "e1", codes), finding=finding, **defaults | rest
    )
