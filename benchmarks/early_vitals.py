"""Whether an extra set of vital signs for those close to a warning brings warnings forward.

    python -m benchmarks.early_vitals PATH...

Labelled stays are replayed up to onset as if they were on a ward that takes vital signs every four
hours. Halfway between two rounds, a patient without a warning may get one more set. A warning is
brought forward if that set raises a red flag or the high tier. Each way of choosing sees what was
known just before the set, and gets as many sets as the candidate rule asks for.

The service does not ask for such sets, since the rule falls short of twice the warnings of NEWS.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.variances import with_variances
from sepsis_cds.files import load_stays
from sepsis_engine.assessor import Assessor, in_batches
from sepsis_engine.chart import CHARTED_NAMES
from sepsis_engine.evaluation.baselines import BASELINES, latest_values
from sepsis_engine.hours import Hours
from sepsis_engine.model import Model
from sepsis_engine.rules import Rules
from sepsis_engine.status import Status
from sepsis_engine.sufficiency import SIGNS

ROUND, DRAWS = 4, 200
CLOSE = 0.56
"""This share of the high tier's threshold picks a tenth of the validation stays' rounds."""
_QUIET = (Status.LOW, Status.MEDIUM, Status.SCREEN_POSITIVE)
_VITALS = [CHARTED_NAMES.index(name) for names in SIGNS.values() for name in names]


def thinned(stay, extra=None):
    """The stay on a ward, with vital signs only in the hours of its rounds and in `extra`."""
    hour = np.ceil((stay.chart.time - stay.admitted.timestamp()) / 3600).clip(1) - 1
    dropped = np.isin(stay.chart.variable, _VITALS) & (hour % ROUND != 0) & (hour != extra)
    return replace(stay, chart=stay.chart.without(dropped), units=())


def statuses(assessor, cases):
    return np.array(
        [each for batch in in_batches(cases) for each in assessor.assess(batch).statuses]
    )


def one_set_from_a_flag(rules, cases):
    """Whether each case's latest values would raise a red flag if they were charted again."""
    checked = rules.check(cases)
    met = checked.met.copy()
    for column, condition in enumerate(rules.conditions):
        for row in np.flatnonzero(checked.counts[:, column]) if condition.sustained_minutes else ():
            point = condition.latest(cases[row].chart, cases[row].at.timestamp())
            met[row, column] = bool(point and condition.meets(point.value))
    return rules.holding(met, checked.signs).flags.any(axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    whole = list(load_stays(parser.parse_args().paths))
    model, half = Model.load(), ROUND // 2
    assessor, high = Assessor(model, Rules.load()), model.manifest.tiers.high
    hours = Hours.of([thinned(stay) for stay in whole])
    hours = hours[(hours.hour % ROUND == half) & (hours.to_onset >= 0)]
    at_the_round = statuses(assessor, [stay.case(hour - half) for stay, hour in hours.moments()])
    before = statuses(assessor, [stay.case(hour) for stay, hour in hours.moments()])
    quiet = np.isin(at_the_round, _QUIET) & np.isin(before, _QUIET)
    hours, before = hours[quiet], before[quiet]
    pairs = zip(hours.stay.tolist(), hours.hour.tolist(), strict=True)
    after = statuses(assessor, [thinned(whole[stay], hour).case(hour) for stay, hour in pairs])
    scored, cases = (
        with_variances(model, hours),
        [stay.case(hour) for stay, hour in hours.moments()],
    )
    chosen = (scored.risk >= CLOSE * high) | one_set_from_a_flag(assessor.rules, cases)
    distance = scored.logit - np.log(high / (1 - high))

    forward, septic = ~np.isin(after, (*_QUIET, Status.UNKNOWN)), np.isfinite(hours.to_onset)
    screened = (after == Status.SCREEN_POSITIVE) & (before != Status.SCREEN_POSITIVE)
    kinds = np.column_stack([forward, forward & septic, forward & (hours.to_onset <= 12), screened])
    print(f"{len(hours):,} quiet rounds, of which the rule picks {chosen.mean():.1%}.")
    print("| Chosen by | Warnings | In septic stays | Within 12 hours of onset | New screens |")
    print(f"| Everyone | {' | '.join(map(str, kinds.sum(axis=0)))} |")
    random = np.random.default_rng(0)
    ways = {
        "The rule: a risk close to high, or one set from a red flag": chosen.astype(float),
        "Risk alone": distance,
        "Distance from the high tier, in units of the band": distance / scored.band_width,
        "NEWS": BASELINES["NEWS"].score(latest_values(hours)),
        "Chance": np.zeros(len(hours)),
    }
    for name, rank in ways.items():
        # Ties, of which NEWS has many, are broken at random.
        tops = (np.lexsort((random.random(len(rank)), -rank))[: chosen.sum()] for _ in range(DRAWS))
        found = np.mean([kinds[top].sum(axis=0) for top in tops], axis=0)
        print(f"| {name} | {' | '.join(f'{each:.0f}' for each in found)} |")


if __name__ == "__main__":
    main()
