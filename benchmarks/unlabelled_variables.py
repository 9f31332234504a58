"""How far the risk moves at a site that sends the variables which the labelled data lacked.

python -m benchmarks.unlabelled_variables STAYS...   (PhysioNet 2012 files, or a FHIR export)
"""

import sys
from pathlib import Path

import numpy as np

from sepsis_cds.files import load_stays
from sepsis_engine.arrays import probability
from sepsis_engine.grid import batches, lacking
from sepsis_engine.hours import EARLY_HOURS
from sepsis_engine.manifest import VariableRole
from sepsis_engine.model import Model

model = Model.load()
extra = [
    name
    for name, facts in model.manifest.variables.items()
    if facts.reach is not VariableRole.DIRECT
]
for path in map(Path, sys.argv[1:]):
    moments = [(s, h) for s in load_stays([path]) for h in range(3, min(s.hours, EARLY_HOURS), 6)]
    pairs = []
    for windows in batches(moments):
        sent, withheld = model.predict(windows), model.predict(lacking(windows, extra))
        pairs.append(np.column_stack([sent.logits[:, 0], withheld.logits[:, 0]])[sent.scored])
    logits = np.concatenate(pairs)
    with_them, without = probability(logits).mean(axis=0)
    print(
        f"{path.name}: mean risk {with_them:.2%} with {', '.join(extra)}, {without:.2%} without; "
        f"95% of logits move less than {np.quantile(np.abs(np.diff(logits)), 0.95):.2f}"
    )
