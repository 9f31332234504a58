"""`sepsis-cds score`: one row for each stay and hour."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

from sepsis_cds.cli import options
from sepsis_cds.cli.options import option
from sepsis_cds.cli.tables import check_output, write_table
from sepsis_cds.cli.terminal import counted, err, print_notes, progress


def score(
    paths: options.Paths,
    output: options.CsvOutput,
    outcome: options.OutcomeOption = "sepsis",
    model: Annotated[
        Path | None, option("FOLDER", "A model to use in place of the shipped.")
    ] = None,
    mapping: options.MappingCsv = None,
    zone: options.Zone = None,
    date_order: options.DateOrderOption = None,
    config: Annotated[
        Path | None,
        option("FILE", "The site's settings: its zone, mapping, units, rules and models."),
    ] = None,
) -> None:
    """Score every hour of every stay in files or, for mortality, once at 48 hours."""
    from sepsis_cds import api
    from sepsis_cds.config.reading import Practice
    from sepsis_cds.files import Tally
    from sepsis_engine.mortality.scoring import MortalityScore
    from sepsis_engine.scoring import Score

    check_output(output, [*paths, mapping, config])
    tally, stays, tiers = Tally(), 0, Counter[str]()
    scored: Iterator[Any] = api.score(
        paths,
        mapping=mapping,
        zone=zone,
        date_order=date_order,
        model=model,
        outcome=outcome,
        config=config,
        tally=tally,
    )

    def rows() -> Iterator[Any]:
        nonlocal stays
        for _, own in progress(groupby(scored, attrgetter("stay")), "Scoring"):
            stays += 1
            for row in own:
                tiers[row.status if outcome == "sepsis" else row.tier] += 1
                yield row

    columns = (Score if outcome == "sepsis" else MortalityScore)._fields
    write_table(output, columns, rows(), Practice.load(config).reader(mapping, zone).zone)
    print_notes(tally.notes())
    if tally.refusals:
        remedy = "give --zone" if "no_zone" in tally.refusals else "see `sepsis-cds readings`"
        err.print(f"note: values refused: {counted(tally.refusals)}; {remedy}")
    err.print(f"Wrote {output}. Stays: {stays:,}. Hours: {tiers.total():,} ({counted(tiers)}).")
