"""Days of a small ward under every fault at once, and what must hold at the end."""

import json
import random
from collections import Counter
from contextlib import contextmanager
from datetime import timedelta
from typing import NamedTuple

from fhir_adapter.ehr import Ehr, EhrError
from sepsis_engine import HOUR
from tests.sepsis_cds.audit.scenes import verified
from tests.sepsis_cds.harness import START, same_values, well

NAMES = ("a", "b", "c", "d")


class Outcome(NamedTuple):
    faults: Counter
    warnings: int
    problems: list


def ward(days):
    return [well(name, until=24 * days + 12) for name in NAMES]


@contextmanager
def our_clock_off(h, by):
    """The EHR keeps the right time."""
    h.clock.now += by
    h.ehr.clock = lambda: h.clock() - by
    yield
    h.clock.now -= by
    h.ehr.clock = h.clock


def _outage(h, _rng):
    h.ehr.faults.outage = True
    return h.run(30).gauge("patients_failing")


def _restricted_chart(h, rng):
    h.ehr.faults.forbidden = {rng.choice(NAMES)}
    return h.run(20).gauge("patients_failing")


def _downtime_then_outage(h, rng):
    seen = h.skip(hours=rng.randint(2, 3)).gauge("oldest_assessment_age_seconds") > 4500
    h.restart()
    h.ehr.faults.outage = True
    return seen and h.run().gauge("patients_failing")


def _clock_jump(h, rng):
    jump = rng.choice([8, -8, 24 * 365]) * HOUR
    with our_clock_off(h, jump):
        h.run()
    return h.gauge("oldest_assessment_age_seconds") > 4500


def _emptied_census(h, _rng):
    h.service.ehr.census = dict
    return h.run(20).gauge("patients_omitted")


def _endless_sweeps(h, _rng):
    def limited(patient_id, since, until=None, **rest):
        if (until or h.clock()) - since > 4 * HOUR:
            raise EhrError("timeout")
        return Ehr.observations(h.service.ehr, patient_id, since, until=until, **rest)

    h.service.ehr.observations = limited
    return h.run(190).gauge("oldest_sweep_age_seconds") > 3 * 3600


def _values_dated_ahead(h, rng):
    name = rng.choice(NAMES)
    ahead = {
        "resourceType": "Observation",
        "id": f"ahead-{rng.random()}",
        "status": "final",
        "category": [{"coding": [{"code": "vital-signs"}]}],
        "code": {"coding": [{"system": "http://loinc.org", "code": "8867-4"}]},
        "effectiveDateTime": (h.clock() + 5 * HOUR).isoformat(),
        "valueQuantity": {"value": 140, "unit": "/min"},
    }
    h.ehr.add_resource(name, ahead)
    served = h.ehr.records[name].verbatim[-1]
    seen = h.run(15).gauge("patients_unread") and h.latest(name).result.tier != "low"
    served["status"] = "entered-in-error"
    return seen


_FAULTS = (
    *(_outage, _restricted_chart, _downtime_then_outage, _clock_jump),
    *(_emptied_census, _endless_sweeps, _values_dated_ahead),
)


def _mend(h):
    h.ehr.faults.outage, h.ehr.faults.forbidden = False, set()
    for patched in ("census", "observations"):
        vars(h.service.ehr).pop(patched, None)


def soak(h, days, seed):
    """Each fault comes in turn, on top of failed requests, late results and corrections."""
    rng, end = random.Random(seed), h.clock() + 24 * days * HOUR
    h.restart(audit=h.table["audit"] | {"retention_days": 30})
    h.run(5).ehr.faults.at_random(0.01, seed=seed)
    faults, problems, added, raised, warned = Counter(), [], [], Counter(), {}
    while h.clock() < end:
        name, late = rng.choice(NAMES), timedelta(minutes=rng.randint(0, 600))
        added.append(h.ehr.add(name, "sodium", rng.randint(136, 144), max(h.clock() - late, START)))
        added = added[-3:]
        if rng.random() < 0.5:
            victim = added.pop(rng.randrange(len(added)))
            rng.choice([h.ehr.retract, h.ehr.vanish, lambda v: h.ehr.correct(v, 140)])(victim)
        # A lactate warns for six hours, and an episode ends six hours after that.
        if h.clock() - warned.get(name, end - 999 * HOUR) > 18 * HOUR:
            h.ehr.add(name, "lactate", 4.2, h.clock())
            warned[name] = h.clock()
            raised[name] += 1
        fault = _FAULTS[faults.total() % len(_FAULTS)]
        faults[fault.__name__.strip("_")] += 1
        if not fault(h, rng):
            problems.append(f"{fault.__name__} at {h.clock()} showed in no metric")
        _mend(h)
        h.run(5 * rng.randint(14, 24))
    h.ehr.faults.clear()
    return Outcome(faults, raised.total(), problems + _problems(h.run(130), raised))


def _problems(h, raised):
    problems = list(verified(h).problems)
    pages = {page["id"]: page for page in (json.loads(request.content) for request in h.pages)}
    paged = Counter(page["patient"] for page in pages.values())
    if paged != raised:
        problems.append(f"paged {dict(paged)} for {dict(raised)}")
    for name in NAMES:
        if same_values(h.held(name)) != same_values(h.ehr.truth(name)):
            problems.append(f"the store differs from the EHR for {name}")
        hours = sorted({a.inputs.at for a in h.assessments(name) if a.kind != "update"})
        since = [hour for hour in hours if hour >= h.state(name).encounter.start + HOUR]
        if len(since) != (h.clock() - since[0]) // HOUR + 1:
            problems.append(f"{name} lacks an hour")
    return problems
