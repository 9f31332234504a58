"""`sepsis-cds evaluate --against` compares the present practice with a proposed one."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from sepsis_cds.cli.labelled import Loader
from sepsis_cds.cli.tables import write_table
from sepsis_cds.cli.terminal import err, out, progress
from sepsis_cds.cohorts.cohort import labelled
from sepsis_cds.config.reading import Practice
from sepsis_cds.files import Tally, load_stays
from sepsis_cds.review.change import ChangedStay, as_html, changed_stays, differences
from sepsis_cds.review.replayed import replayed
from sepsis_engine import InputError
from sepsis_engine.chart import Chart
from sepsis_engine.evaluation.naming import as_json
from sepsis_engine.stays import Stay


def evaluate_against(loader: Loader, model: Path | None, against: Path, output: Path) -> None:
    listed = output.with_suffix(".csv")
    if listed.exists() and not output.exists():
        raise InputError(f"--output {output} would overwrite {listed}; choose another name")
    present, is_settings = loader.practice, against.suffix.lower() == ".toml"
    proposed = Practice.load(against) if is_settings else present
    assessors = present.assessors(model), proposed.assessors(None if is_settings else against)
    cohort = loader.load([loader.paths])
    stays = labelled(cohort.sets).stays
    again = _read_again(loader, proposed, stays) if is_settings and loader.paths else stays
    before = list(progress(replayed(stays, assessors[0], present.policy), "Replaying the present"))
    after = list(progress(replayed(again, assessors[1], proposed.policy), "Replaying the proposed"))
    found, changed = differences(before, after), list(changed_stays(before, after))
    figures = {
        "stays": len(stays),
        "present": {
            "model": assessors[0](None).model.manifest.content_hash,
            "policy": present.in_words(),
        },
        "proposed": {
            "model": assessors[1](None).model.manifest.content_hash,
            "policy": proposed.in_words(),
        },
        "differences": {each.name: asdict(each) for each in found},
        "changed_stays": len(changed),
        "changes": ChangedStay.counted(changed),
        "notes": list(cohort.notes),
    }
    output.write_text(as_html(figures, found, listed.name), "utf-8")
    output.with_suffix(".json").write_bytes(as_json(figures))
    write_table(listed, ChangedStay._fields, changed, loader.zone)
    err.print(
        f"Wrote {output}, its JSON, and {listed} with the {len(changed):,} stays that differ."
    )
    for each in found:
        old, new = each.show(each.present), each.show(each.proposed)
        out.print(f"{each.title}: {old} to {new}, {each.change()}")


def _read_again(loader: Loader, proposed: Practice, stays: Sequence[Stay]) -> list[Stay]:
    """Reads the stays again with the proposed mapping, units and history, keeping their labels."""
    typed = loader.typed
    reader = proposed.reader(typed.mapping, typed.zone)
    read = load_stays(
        loader.paths, reader, Tally(), typed.date_order, proposed.history, proposed.kind_of
    )
    new = {stay.id: stay for stay in read}
    return [
        replace(
            new.get(stay.id) or replace(stay, chart=Chart.of([])),
            sepsis=stay.sepsis,
            hours=stay.hours,
        )
        for stay in stays
    ]
