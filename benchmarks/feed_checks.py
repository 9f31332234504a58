"""The HL7 v2 feed beside polling, and under SIGKILL.

    python -m benchmarks.feed_checks kills
    python -m benchmarks.feed_checks scores|requests STAYS

`scores` replays real stays by each route. `requests` counts what the simulated Epic is asked for
the same stays, with and without the feed.
"""

import logging
import sys
import tempfile
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path

from sepsis_cds import logs
from sepsis_cds.demo.replay import replayed_ward
from sepsis_cds.files import load_stays
from tests.hl7v2 import FEED
from tests.postgres import postgres_server
from tests.sepsis_cds.feed.kills import kill_under_load
from tests.sepsis_cds.feed.relaying import relay, scores_by_route
from tests.sepsis_cds.harness import START, Harness

HOURS = 8


def kills(folder):
    with postgres_server(durable=True) as postgres:
        for url in (postgres.new_database(), f"sqlite:///{folder() / 'site.db'}"):
            sent, stored, problems = kill_under_load(folder(), url, kills=20)
            lost, doubled = (sent - stored).total(), (stored - sent).total()
            print(
                f"{url.partition(':')[0]}: {len(sent)} results, {lost} lost, {doubled} doubled",
                problems,
            )


def scores(hospital, stays):
    found = scores_by_route(hospital, list(islice(stays, 30)), HOURS)
    for route in ("feed", "both"):
        same = sum(a == b for a, b in zip(found["polling"], found[route], strict=True))
        print(f"{route}: {same} of {len(found[route])} hours are as by polling")


def requests(hospital, stays):
    ward, counts = replayed_ward(stays, START), []
    for feed in (None, FEED):
        h = hospital(*ward, epic=True, feed=feed, paging=True, polling={"history_hours": 0}).run()
        wait = (lambda minutes, h=h: relay(h, minutes)) if feed else h.run
        h.relayed = h.clock()
        # Uncounted, while the feed proves itself.
        wait(60).requests.clear()
        wait(60 * HOURS)
        counts.append(sum(request not in h.pages for request in h.requests))
        print(f"feed {bool(feed)}: {counts[-1] / len(ward) / HOURS:.1f} requests a bed and hour")
    print(f"{len(ward)} beds: {counts[0] / counts[1]:.1f} times fewer")


def main(check, *paths):
    logs.configure(logging.ERROR)
    with ExitStack() as stack:

        def folder():
            return Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def hospital(*ward, **settings):
            return stack.enter_context(closing(Harness(folder(), ward, **settings)))

        if check == "kills":
            return kills(folder)
        stays = (stay for stay in load_stays(list(map(Path, paths))) if stay.hours > 2 * HOURS + 2)
        return {"scores": scores, "requests": requests}[check](hospital, stays)


if __name__ == "__main__":
    main(*sys.argv[1:])
