"""`sepsis-cds demo`."""

import logging
from contextlib import nullcontext
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from sepsis_cds.cli.options import option
from sepsis_cds.cli.terminal import err, out, progress

_MOST_STAYS = 50


def demo(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port, on 127.0.0.1.")] = 8000,
    database: Annotated[
        str | None, option("URL", "Keep the records here, as in sqlite:///demo.db.")
    ] = None,
    stays: Annotated[
        list[Path] | None, option("PATH", f"Replay up to {_MOST_STAYS} real stays instead.")
    ] = None,
    hl7_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Also take HL7 v2 here, on 127.0.0.1.")
    ] = None,
) -> None:
    """Run the whole service against a simulated EHR. Callers need no token."""
    from sepsis_cds import logs
    from sepsis_cds.demo import tour
    from sepsis_cds.demo.replay import replayed_ward
    from sepsis_cds.demo.running import open_demo
    from sepsis_cds.demo.ward import synthetic_ward
    from sepsis_cds.files import Tally, load_stays
    from sepsis_cds.monitor import schedule
    from sepsis_cds.web.app import create_app
    from sepsis_cds.web.server import run, web_server

    logs.configure(logging.ERROR)
    tally = Tally()
    replayed = list(islice(load_stays(stays, tally=tally), _MOST_STAYS + 1)) if stays else []
    for note in tally.notes():
        err.print(note)
    if len(replayed) > _MOST_STAYS:
        err.print(f"Replaying the first {_MOST_STAYS} stays only.")
    make_ward = partial(replayed_ward, replayed[:_MOST_STAYS]) if stays else synthetic_ward
    notice = "Replay of a recorded stay." if stays else "Synthetic patient."

    with open_demo(port, database, make_ward, hl7_port=hl7_port, with_cases=not stays) as running:
        service = running.service
        service.census.run()
        for _ in progress(running.ward, "Polling the ward"):
            service.poller.poll_next()
        schedule.run_once(service.jobs)
        rows = tour.ward_rows(running)
        out.print(tour.ward_table(rows, "Replayed stays" if stays else "Synthetic ward"))
        out.print(tour.steps(running, rows), soft_wrap=True)
        app = create_app(service, notice=notice, without_authentication=True)
        feed, mllp = service.feed, running.mllp
        with (
            schedule.monitoring(service.jobs),
            feed.listener.listening(mllp) if feed and mllp else nullcontext(),
        ):
            run(web_server(app, service.settings.server), running.listener)
