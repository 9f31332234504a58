"""`sepsis-cds score` writes one row for each stay and hour."""

from collections import Counter
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

from sepsis_cds.cli import options
from sepsis_cds.cli.options import option
from sepsis_cds.cli.tables import as_csv, check_output, write_csv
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
    from sepsis_cds.api import score_in_batches
    from sepsis_cds.config.reading import Practice
    from sepsis_cds.files import Tally
    from sepsis_engine.mortality.scoring import MortalityScore
    from sepsis_engine.scoring import Score

    check_output(output, [*paths, mapping, config])
    tally, stays, tiers = Tally(), 0, Counter[str]()
    site = Practice.load(config)
    reader = site.reader(mapping, zone)
    tier_of = attrgetter("status" if outcome == "sepsis" else "tier")

    def written(scored: Iterator[Any]) -> tuple[str, int, Counter[str]]:
        """Returns a batch's lines of CSV, its number of stays, and its hours by tier."""
        rows = list(scored)
        return as_csv(rows, reader.zone), len({r.stay for r in rows}), Counter(map(tier_of, rows))

    def parts() -> Iterator[str]:
        nonlocal stays
        batches = score_in_batches(written, paths, site, reader, date_order, model, outcome, tally)
        for text, own_stays, own_tiers in progress(batches, "Scoring"):
            stays += own_stays
            tiers.update(own_tiers)
            yield text

    write_csv(output, (Score if outcome == "sepsis" else MortalityScore)._fields, parts())
    print_notes(tally.notes())
    if tally.refusals:
        remedy = "give --zone" if "no_zone" in tally.refusals else "see `sepsis-cds readings`"
        err.print(f"note: values refused: {counted(tally.refusals)}; {remedy}")
    err.print(f"Wrote {output}. Stays: {stays:,}. Hours: {tiers.total():,} ({counted(tiers)}).")
