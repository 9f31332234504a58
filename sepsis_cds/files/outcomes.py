"""Challenge stays, with the deaths that 2012 records in a file of their own."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from sepsis_cds.files.challenge import read_challenge
from sepsis_engine.errors import InputError
from sepsis_engine.stays import Stay


def challenge_stays(files: Iterable[Path]) -> Iterator[Stay]:
    deaths_near = cache(_deaths_near)
    for file in files:
        stay = read_challenge(file)
        if file.suffix.lower() == ".txt":
            stay = replace(stay, died=deaths_near(file.parent).get(stay.id))
        yield stay


def _deaths_near(folder: Path) -> dict[str, bool]:
    """From the Outcomes files in the folder and beside it."""
    deaths: dict[str, bool] = {}
    for place in (folder, folder.resolve().parent):
        for file in sorted(place.glob("[Oo]utcomes*.txt")):
            for line, record, died in _outcomes(file):
                if deaths.setdefault(record, died) != died:
                    raise InputError(
                        f"{file}, line {line}: a second outcome for {record}; keep one"
                    )
    return deaths


def _outcomes(file: Path) -> Iterator[tuple[int, str, bool]]:
    remedy = "restore the challenge's own file, or move this one away"
    try:
        lines = file.read_text("utf-8-sig").lower().splitlines()
        rows = csv.DictReader(lines, restval="", skipinitialspace=True)
        if not {"recordid", "in-hospital_death"} <= set(rows.fieldnames or ()):
            raise InputError(f"{file} lacks RecordID or In-hospital_death; {remedy}")
        for row in rows:
            record, died = row["recordid"].strip(), row["in-hospital_death"].strip()
            if died in ("0", "1"):
                yield rows.line_num, record, died == "1"
            elif died not in ("", "-1"):
                raise InputError(f"{file}, line {rows.line_num}: death is not 0 or 1; {remedy}")
    except (csv.Error, UnicodeDecodeError) as error:
        raise InputError(f"{file} is not valid CSV ({error}); {remedy}") from None
