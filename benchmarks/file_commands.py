"""Times the file commands on challenge files and on a long warehouse extract. Linux only.

    python -m benchmarks.file_commands CHALLENGE_STAYS MIMIC_DEMO [--rows 10000000] [--runs 1]
        [--commands score label evaluate review] [--against COMMIT]

The extract repeats the MIMIC demo's stays under new ids and dates, with times as a US spreadsheet
writes them. Every third stay is given a blood culture and five days of doses. `--against` runs
each command at that commit too, since hosts differ. Memory is the peak over a command and all its
workers together, in which a page that they share counts once.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from itertools import cycle
from pathlib import Path

from benchmarks.release import checked_out, environment
from fhir_adapter.mapping import CodeMap
from sepsis_cds.files import load_stays
from sepsis_engine import HOUR, READABLE

HEADINGS = "Encounter ID,Patient ID,Birth date,Sex,Admitted,Discharged,Time,LOINC,Value,Unit"
FIRST = datetime(2025, 1, 1, tzinfo=UTC)
HERE = Path(__file__).resolve().parents[1]
ON_CHALLENGE, ON_EXTRACT = ("score", "evaluate", "review"), ("score", "label")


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


def megabytes(group):
    """Returns the proportional set size of all the processes in a process group."""
    total = 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            if os.getpgid(int(process.name)) == group:
                total += int((process / "smaps_rollup").read_text().split("Pss:")[1].split()[0])
    return total // 1024


def measure(title, tree, arguments):
    """Runs a command from that source tree, prints its costs, and returns its time by the clock."""
    began, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "sepsis_cds", *arguments]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, cwd=tree, env=environment(tree), process_group=0, **quiet)
    with ThreadPoolExecutor(1) as waiter:
        ended = waiter.submit(os.wait4, process.pid, 0)
        try:
            while not wait([ended], timeout=1).done:
                peak = max(peak, megabytes(process.pid))
        except KeyboardInterrupt:
            process.terminate()
            raise
    seconds, (_, status, used) = time.perf_counter() - began, ended.result()
    assert status == 0, f"{command} failed in {tree}"
    cpu = used.ru_utime + used.ru_stime
    print(f"  {title}: {seconds:.1f} s, {cpu:.1f} CPU-seconds, {peak} MB", flush=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("challenge", type=Path)
    parser.add_argument("mimic", type=Path)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--commands", nargs="+", default=["score"])
    parser.add_argument("--against", metavar="COMMIT")
    options = parser.parse_args()
    with ExitStack() as stack:
        extract, output = (stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2))
        release = options.against and stack.enter_context(checked_out(options.against))
        stays = write_extract(Path(extract), list(load_stays([options.mimic])), options.rows)
        inputs = (
            (options.challenge.name, options.challenge.resolve(), ON_CHALLENGE),
            (f"{options.rows:,} rows of {stays:,} stays", extract, ON_EXTRACT),
        )
        for name, path, commands in inputs * options.runs:
            for command in (each for each in commands if each in options.commands):
                print(f"{command} on {name}", flush=True)
                written_to = f"{output}/out.{'html' if command == 'evaluate' else 'csv'}"
                arguments = (command, path, "-o", written_to)
                before = release and measure(options.against, release, arguments)
                now = measure("here", HERE, arguments)
                if before:
                    print(f"  {before / now:.2f} times as fast", flush=True)


if __name__ == "__main__":
    main()
