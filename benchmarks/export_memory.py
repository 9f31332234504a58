"""Peak memory of `sepsis-cds score` on an NDJSON export of a million Observations.

python -m benchmarks.export_memory FOLDER   (a smaller export, which is repeated under new ids)
"""

import json
import resource
import subprocess
import sys
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO

from sepsis_cds.files.documents import read_resources

OBSERVATIONS = 1_000_000
EPIC_ID_LENGTH = 130


def write_export(source: Path, file: TextIO) -> None:
    written = 0
    for copy in count():
        for path in sorted(source.glob("*.ndjson*")):
            for item in read_resources(path, []):
                item["id"] += f"-{copy}"
                for key in {"subject", "encounter"} & item.keys():
                    item[key]["reference"] += f"-{copy}"
                if item["resourceType"] == "Observation":
                    if written == OBSERVATIONS:
                        break
                    written += 1
                    item["id"] = item["id"].rjust(EPIC_ID_LENGTH, "e")
                file.write(json.dumps(item) + "\n")
        if written in (0, OBSERVATIONS):
            print(f"{written:,} Observations")
            return


with TemporaryDirectory() as folder:
    export = Path(folder, "export.ndjson")
    with export.open("w") as file:
        write_export(Path(sys.argv[1]), file)
    command = Path(sys.executable).with_name("sepsis-cds")
    subprocess.run([command, "score", export, "--output", Path(folder, "scores.csv")], check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(
        f"largest process {megabytes:,.0f} MB, {usage.ru_utime + usage.ru_stime:,.0f} CPU seconds"
    )
