"""How often the screen would interrupt on a ward, with and without remembering dismissals.

    python -m benchmarks.ward_replay PATH...

Labelled stays are replayed up to onset as if they were on a ward, where a positive screen warns.
Every warning is answered "not sepsis". A repeat is any warning after a stay's first. Without the
memory, an answer only snoozes for eight hours, and a positive screen is one finding whatever its
organs.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from cds_hooks.config import AlertConfig, Answer
from cds_hooks.episode import RiskSnapshot, Snooze, active_snooze
from cds_hooks.replay import ReplayedPolicy
from sepsis_cds.files import load_stays
from sepsis_engine import HOUR
from sepsis_engine.evaluation.policy import Replay
from sepsis_engine.evaluation.scored import score
from sepsis_engine.hours import Hours
from sepsis_engine.model import Model
from sepsis_engine.rules import Rules
from sepsis_engine.uncertainty import DECIMALS

_LATELY = 12


class Forgetful(ReplayedPolicy):
    def interrupts(self, warned):
        snoozes = ()
        for hour in warned:
            seen = {"tier": hour.tier, "risk": hour.risk, "flags": hour.flags, "unit": hour.unit}
            state = RiskSnapshot(**seen, encounter_id=None, screen=bool(hour.organs))
            if shown := active_snooze(snoozes, state, hour.at) is None:
                until = hour.at + self.snooze_hours * HOUR
                snoozes += (Snooze("", Answer.NOT_SEPSIS, hour.at, until, state),)
            yield shown


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    stays = [replace(stay, units=()) for stay in load_stays(parser.parse_args().paths)]
    model, rules, hours = Model.load(), Rules.load(), Hours.of(stays)
    scored = score(model, hours := hours[hours.to_onset >= 0])
    septic = len(np.unique(hours.stay[np.isfinite(hours.to_onset)]))
    snooze, tiers = AlertConfig().snooze_hours.not_sepsis, model.manifest.tiers
    for kind in (Forgetful, ReplayedPolicy):
        replay = Replay(scored, tiers, kind(lambda _: rules, snooze, lambda *_: True))
        rows = np.flatnonzero(replay.now.interrupted)
        repeats = rows[np.diff(hours.stay[rows], prepend=-1) == 0]
        by_screen = ~replay.rules_met[0] & (scored.risk.round(DECIMALS) < tiers.high)
        caught = [
            len(np.unique(hours.stay[rows[hours.to_onset[rows] <= within]])) / septic
            for within in (len(hours), _LATELY)
        ]
        print(
            f"{kind.__name__}: {len(rows):,} warnings in {len(hours) / 24:,.0f} patient-days; "
            f"{len(repeats):,} repeats, {by_screen[repeats].sum():,} of them from the screen; "
            f"of {septic} septic stays, {caught[0]:.1%} were warned of by onset, and "
            f"{caught[1]:.1%} in the {_LATELY} hours before it"
        )


if __name__ == "__main__":
    main()
