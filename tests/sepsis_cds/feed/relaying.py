"""An interface engine that relays what the simulated EHR charts."""

from dataclasses import replace

from sepsis_cds.demo.replay import replayed_ward
from sepsis_engine import HOUR
from tests.hl7v2 import FEED, adt, charted
from tests.scripted_ehr import ScriptedEhr
from tests.sepsis_cds.harness import START


def relay(h, minutes, source=None, but=()):
    """Every five minutes, with an update of a clinic's patient to keep ADT from falling silent."""
    source = source or h.ehr
    for _ in range(minutes // 5):
        since, now = getattr(h, "relayed", START - 50 * HOUR), h.skip(minutes=5).clock()
        h.relayed, messages = now, [adt("A08", "MRN-visitor", now, kind="O")]
        for name, record in source.records.items():
            issued = (e for e in source.results[name].issued(now) if e.readings[0].known > since)
            wanted = (entry for entry in issued if entry.readings[0].variable not in but)
            messages += charted(record.patient.mrn, wanted, now)
        h.send(*messages)
    return h


def scores_by_route(hospital, stays, hours):
    """Each hour's whole result. By feed alone, the EHR has the patients but no values."""
    ward, scores = replayed_ward(stays, START), {}
    unread = [replace(each, readings=[]) for each in ward]
    for route, from_feed in {"polling": {False}, "feed": {True}, "both": {False, True}}.items():
        # Each poll looks back far enough to find a result that was filed late.
        polling = {"history_hours": 0, "overlap_hours": 48}
        h = hospital(*(unread if route == "feed" else ward), feed=FEED, polling=polling)
        relay(h.run(), 60 * hours, ScriptedEhr([] if route == "polling" else ward, h.clock))
        hourly = [a for each in ward for a in h.assessments(each.id) if a.kind == "hourly"]
        scores[route] = [(a.inputs.at, a.result) for a in hourly if a.inputs.at > START]
        assert {r.source.startswith("hl7:") for p in ward for r in h.held(p.id)} == from_feed
    return scores
