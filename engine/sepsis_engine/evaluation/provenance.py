"""Every report names the model that it judges, and the data that the model was made from."""

from dataclasses import dataclass
from typing import Self

from sepsis_engine.manifest import Manifest
from sepsis_engine.mortality.manifest import MortalityManifest


@dataclass(frozen=True)
class DataSetSize:
    name: str
    stays: int


@dataclass(frozen=True)
class Provenance:
    """This lists a model's data sets, so that a reader can tell whether it saw the judged stays.

    The report cannot tell that by itself, because a manifest names no stay.
    """

    hash: str
    credit: str
    data: list[DataSetSize]

    @classmethod
    def of(cls, manifest: Manifest | MortalityManifest) -> Self:
        data = [DataSetSize(each.name, each.stays) for each in manifest.data]
        return cls(manifest.content_hash, manifest.credit, data)
