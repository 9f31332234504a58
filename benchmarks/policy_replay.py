"""What clinicians would be shown: labelled stays' first 48 hours, replayed through the policy.

    python -m benchmarks.policy_replay PATH... [--info-chance 0.15] [--every 1]

One clinician opens each chart once an hour until onset, and answers every card that can be
answered with "not sepsis". Nothing is ordered: the lab results are those that were recorded.
"""

import argparse
from collections import Counter, defaultdict
from datetime import UTC
from itertools import islice
from pathlib import Path
from statistics import median

from cds_hooks.catalogue import Catalogue
from cds_hooks.config import AlertConfig, Answer, Mode
from cds_hooks.context import AlertContext, Site, Topic
from cds_hooks.episode import Snooze
from cds_hooks.policy import decide
from cds_hooks.requests import Call, Hook
from fhir_adapter.mapping import CodeMap
from sepsis_cds.files import load_stays
from sepsis_engine import HOUR
from sepsis_engine.assessment import Tier
from sepsis_engine.assessor import Assessor
from sepsis_engine.model import Model
from sepsis_engine.rules import Rules

HOURS = 48


def replay(stay, assessor, site):
    """Each hour's finding, and the card that was shown, if any."""
    onset = stay.sepsis.onset_hour
    hours = min(HOURS, stay.hours, HOURS if onset is None else onset + 1)
    snoozes = ()
    for finding in assessor.find_many([stay.case(hour) for hour in range(hours)]):
        now = finding.assessment.at
        call = Call(Hook.PATIENT_VIEW, "clinician", stay.id)
        context = AlertContext(now, call, finding, Mode.LIVE, snoozes=snoozes)
        card = decide(context, site).shown
        if card and card.topic is not Topic.NOT_MONITORED:
            until = now + site.alerts.snooze_hours.not_sepsis * HOUR
            snoozes += (Snooze("clinician", Answer.NOT_SEPSIS, now, until, context.snapshot),)
        yield finding, card


def first_hours(replayed):
    """When each kind of notice first applied. The high tier is counted apart from red flags."""
    first = {}
    for hour, (finding, card) in enumerate(replayed):
        applies = {
            "high tier": finding.tier is Tier.HIGH,
            "red flag": finding.flags,
            "either warning": finding.status.warns(),
            "positive screen": finding.screen.keys,
            "any of those": finding.status.needs_attention,
            "info card": card and card.topic is Topic.UNCERTAIN,
        }
        first = {name: hour for name, does in applies.items() if does} | first
    return first


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--info-chance", type=float, default=AlertConfig().info_chance)
    parser.add_argument("--every", type=int, default=1, help="take every nth stay")
    options = parser.parse_args()
    model, rules = Model.load(), Rules.load()
    alerts = AlertConfig(info_chance=options.info_chance)
    site = Site(alerts, Catalogue.load(), CodeMap.load(), model.manifest, UTC, rules)
    assessor = Assessor(model, rules)

    cards, labs, stays, false, leads = Counter(), Counter(), Counter(), Counter(), defaultdict(list)
    days = 0
    for stay in islice(load_stays(options.paths), 0, None, options.every):
        replayed = list(replay(stay, assessor, site))
        days += len(replayed) / 24
        for card in (card for _, card in replayed if card):
            cards[card.topic] += 1
            labs[card.topic] += sum(key != "blood_cultures" for key in card.orders.values())
        onset = stay.sepsis.onset_hour
        if onset is None:
            stays["without"] += 1
            false.update(list(first_hours(replayed)))
        elif onset < HOURS:
            stays["with"] += 1
            for name, hour in first_hours(replayed).items():
                leads[name].append(onset - hour)

    print(f"{days:.0f} patient-days; stays without sepsis, and with onset in {HOURS} h: {stays}")
    for topic in cards:
        print(
            f"{topic:20} {100 * cards[topic] / days:5.1f} cards per 100 patient-days, "
            f"{labs[topic] / days:.2f} labs suggested per patient-day"
        )
    for name, lead in leads.items():
        print(
            f"{name:15} {false[name] / stays['without']:6.1%} of stays without sepsis, "
            f"{len(lead) / stays['with']:6.1%} of septic stays by onset, "
            f"median lead {median(lead):g} h"
        )


if __name__ == "__main__":
    main()
