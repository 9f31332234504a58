"""Scoring and labelling a long warehouse extract, by its number of rows.

    python -m benchmarks.warehouse ../shared/data/mimic-demo [--rows 1000000 10000000]

The stays are repeated under new ids and dates, with times as a US spreadsheet writes them. Every
third is given a blood culture and five days of doses.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from itertools import cycle
from pathlib import Path

from fhir_adapter.mapping import CodeMap
from sepsis_cds.files import load_stays
from sepsis_engine import HOUR, READABLE

HEADINGS = "Encounter ID,Patient ID,Birth date,Sex,Admitted,Discharged,Time,LOINC,Value,Unit"
FIRST = datetime(2025, 1, 1, tzinfo=UTC)


def written(at):
    return f"{at:%m/%d/%Y %H:%M}"


def write_extract(folder, stays, rows):
    with (folder / "results.csv").open("w") as one, (folder / "doses.csv").open("w") as other:
        results, doses = csv.writer(one), csv.writer(other)
        results.writerow(HEADINGS.split(","))
        doses.writerow(["Encounter ID", "Time", "Medication", "Route"])
        for number, stay in enumerate(cycle(stays)):
            admitted = FIRST + number % 8760 * HOUR
            who = (f"E{number}", f"P{number}", "03/14/1955", stay.sex, written(admitted))
            who += (written(admitted + stay.hours * HOUR),)
            own = [r for r in stay.chart.readings() if not r.derived][:rows]
            for r in own:
                what = (CodeMap.loinc_of(r.variable), f"{r.value:g}", READABLE[r.variable].unit)
                results.writerow((*who, written(r.time - stay.admitted + admitted), *what))
            if number % 3 == 0:
                results.writerow((*who, written(admitted + 6 * HOUR), "600-7", "No growth", ""))
                times = (written(admitted + hour * HOUR) for hour in range(7, 127, 8))
                doses.writerows((who[0], at, "cefepime 2 g", "IV") for at in times)
            if (rows := rows - len(own)) <= 0:
                break
    return number + 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stays", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    options = parser.parse_args()
    stays = list(load_stays([options.stays]))
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as extract, tempfile.TemporaryDirectory() as output:
            print(f"{rows:,} rows of {write_extract(Path(extract), stays, rows):,} stays")
            for command in ("score", "label"):
                asked = [
                    sys.executable,
                    "-m",
                    "sepsis_cds",
                    command,
                    extract,
                    "-o",
                    f"{output}/a.csv",
                ]
                _, status, used = os.wait4(subprocess.Popen(asked).pid, 0)
                assert status == 0
                seconds, memory = used.ru_utime + used.ru_stime, used.ru_maxrss // 1024
                print(f"  {command}: {seconds:.0f} CPU-seconds, {memory} MB", flush=True)


if __name__ == "__main__":
    main()
