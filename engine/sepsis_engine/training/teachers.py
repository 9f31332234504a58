"""This module fits the boosted trees that teach the risk network.

A teacher reads only what its student reads, with the same offset for the clock. It cannot pass on
a shortcut that the student is denied.
"""

import lightgbm
import numpy as np
import torch
from numpy.typing import NDArray

from sepsis_engine.progress import Progress
from sepsis_engine.training.examples import Targets, View
from sepsis_engine.training.network import Network
from sepsis_engine.training.summaries import LEVELS

TREES = {
    "objective": "binary",
    "learning_rate": 0.04,
    "num_leaves": 16,
    "min_data_in_leaf": 300,
    "feature_fraction": 0.12,
    "bagging_fraction": 0.5,
    "bagging_freq": 1,
    "lambda_l2": 100,
    "extra_trees": True,
    "max_bin": 31,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
TAUGHT_HORIZON = 1
"""Teachers learn the 6-hour label, which has a quarter more positive hours than the 4-hour one."""

# A network forms these sums by itself, and trees cannot. On a log scale a difference is a ratio.
_INDICES = (
    {"heart_rate": 1, "sys_bp": -1},
    {"sys_bp": 1, "dias_bp": -1},
    {"mean_bp": 2, "sys_bp": -1, "dias_bp": -1},
    {"heart_rate": 1, "resp_rate": 1, "temperature": 1},
    {"fio2": 1, "spo2": 1},
    {"bun": 1, "creatinine": -1},
    {"hemoglobin": 1, "hematocrit": -1},
)
_CONTEXT_COPIES = 4
"""The context is repeated because each tree sees few columns, and most should see oxygen."""
_BATCH = 4096


@torch.no_grad()
def features_of(network: Network, view: View) -> NDArray[np.float32]:
    weights = [[float(index.get(name, 0)) for name in network.scales.names] for index in _INDICES]
    indices = torch.tensor(weights) @ network.direct
    features = []
    for start in range(0, len(view.now), _BATCH):
        part = view.rows(slice(start, start + _BATCH))
        summaries = network.risk.summaries(part.evidence.past, part.now)[0] * part.heeded[:, None]
        columns = [summaries, summaries[:, LEVELS] @ indices.T, *[part.context] * _CONTEXT_COPIES]
        features.append(torch.cat([column.flatten(1) for column in columns], 1))
    return torch.cat(features).numpy()


def fit_trees(
    features: NDArray[np.float32], targets: Targets, rows: NDArray[np.bool_], trees: int, seed: int
) -> lightgbm.Booster:
    labels, weights, clock = (column[rows, TAUGHT_HORIZON] for column in targets[:3])
    offset = clock + targets.base[TAUGHT_HORIZON]
    data = lightgbm.Dataset(features[rows], labels, weight=weights, init_score=offset)
    settings = TREES | {"seed": seed, "num_threads": torch.get_num_threads()}
    return lightgbm.train(settings, data, trees)


def teach(
    features: NDArray[np.float32],
    targets: Targets,
    bags: NDArray[np.bool_],
    trees: int,
    seed: int,
    progress: Progress,
) -> NDArray[np.float32]:
    """Fit a teacher to each member's bag.

    Return the teachers' log odds, less the usual log odds, as [member, example].
    """
    teacher_logits = [
        fit_trees(features, targets, bags[member], trees, seed + member).predict(
            features, raw_score=True, num_threads=torch.get_num_threads()
        )
        for member in progress(range(len(bags)), "Teachers")
    ]
    return np.array(teacher_logits, np.float32)
