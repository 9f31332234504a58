"""Observations to readings, against fhir.resources validating the same decoded Bundle.

python -m benchmarks.reading FILE...   (FHIR JSON or NDJSON; the first 2,000 Observations of each)
"""

import sys
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from fhir.resources.R4B.bundle import Bundle

from fhir_adapter.datatypes import resources
from fhir_adapter.mapping import CodeMap
from fhir_adapter.observations import ObservationReader
from sepsis_cds.files.documents import read_resources

ROUNDS = 7


def to_readings(bundle: dict[str, Any]) -> object:
    return [result.readings() for result in READER.read_all(resources(bundle))]


def cpu_seconds(work: Callable[[dict[str, Any]], object], bundle: dict[str, Any]) -> float:
    start = time.process_time()
    work(bundle)
    return time.process_time() - start


READER = ObservationReader(CodeMap.load())

for path in map(Path, sys.argv[1:]):
    found = (r for r in read_resources(path, []) if r.get("resourceType") == "Observation")
    # Epic's ids are longer than FHIR allows, so both sides get short ones.
    entries = [{"resource": r | {"id": str(n)}} for n, r in enumerate(islice(found, 2000))]
    bundle = {"resourceType": "Bundle", "type": "searchset", "entry": entries}
    rounds = [
        (cpu_seconds(to_readings, bundle), cpu_seconds(Bundle.model_validate, bundle))
        for _ in range(ROUNDS)
    ]
    ours, theirs = (len(entries) / min(seconds) for seconds in zip(*rounds, strict=True))
    print(
        f"{path.name}: {len(entries):,} Observations, {ours:,.0f} a second "
        f"against {theirs:,.0f}: {ours / theirs:.1f} times faster"
    )
