"""`sepsis-cds label` finds who had sepsis and when, from their treatment and their values."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from sepsis_cds.cli import options
from sepsis_cds.cli.tables import check_output, write_table
from sepsis_cds.cli.terminal import counted, err, print_notes, progress
from sepsis_engine import InputError


def label(
    output: options.CsvOutput,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH", help="FHIR or HL7 v2 files, warehouse CSV, or folders."),
    ] = None,
    definition: options.DefinitionOption = None,
    mapping: options.MappingCsv = None,
    zone: options.Zone = None,
    date_order: options.DateOrderOption = None,
    config: Annotated[
        Path | None,
        options.option("FILE", "The site's zone, mapping, drugs and, without a PATH, database."),
    ] = None,
    database: options.Database = None,
) -> None:
    """Derive each Encounter's sepsis and onset from antimicrobials, cultures and organ failure."""
    from sepsis_cds import api
    from sepsis_cds.cli.labelled import Loader
    from sepsis_cds.dates import without_zone
    from sepsis_cds.files import Tally
    from sepsis_engine.labels.definitions import Definition
    from sepsis_engine.labels.history import Label

    check_output(output, [*(paths or ()), mapping, config])
    if paths and database:
        raise InputError("give either a PATH or --database")
    loader = Loader(options.StayOptions(paths, config=config, database=database, zone=zone))
    tally, counts = Tally(), Counter[str]()
    found: Iterable[Label]
    if loader.url:
        source = loader.stored(Definition.load(definition))
        if source.refusal:
            raise source.refusal
        found = source.labels
    else:
        ehr = loader.settings and loader.settings.ehr
        found = api.label(
            loader.paths,
            definition=definition,
            mapping=mapping or (ehr.mapping_csv if ehr else None),
            zone=zone or (ehr.zone.key if ehr else None),
            date_order=date_order,
            medications=loader.practice.medications,
            tally=tally,
        )

    def rows() -> Iterator[list[object]]:
        for row in progress(found, "Labelling"):
            counts[row.sepsis] += 1
            yield [
                without_zone(cell) if tally.zoneless and isinstance(cell, datetime) else cell
                for cell in row
            ]

    write_table(output, Label._fields, rows(), None)
    print_notes(tally.notes())
    err.print(f"Wrote {output}. Encounters: {counts.total():,} ({counted(counts)}).")
