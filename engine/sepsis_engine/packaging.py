"""A model as files, whatever its outcome: checked when loaded, and kept by its content hash."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from sepsis_engine.errors import InputError
from sepsis_engine.manifest import GRAPH_FILE, MANIFEST_FILE, content_hash

SHIPPED_MODELS = Path(__file__).parent / "shipped"

_FILES = (MANIFEST_FILE, GRAPH_FILE)
_SELF_TEST_TOLERANCE = 1e-3
_REMEDY = "Restore the folder as `sepsis-cds train` wrote it."

_Manifest = TypeVar("_Manifest", bound=BaseModel)


class Packaged:
    outcome: ClassVar[str]

    def __init__(self, files: Mapping[str, bytes]) -> None:
        for name in _FILES:
            if name not in files:
                raise InputError(
                    f"There is no {name}. Name a folder that `sepsis-cds train` wrote."
                )
        self.files = MappingProxyType({name: files[name] for name in _FILES})

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        return cls(files)

    @classmethod
    def load(cls, folder: Path | None = None) -> Self:
        """Loads the model in this folder, or the shipped one if no folder is given."""
        folder = folder or SHIPPED_MODELS / cls.outcome
        paths = [folder / name for name in _FILES]
        try:
            return cls({path.name: path.read_bytes() for path in paths if path.is_file()})
        except InputError as error:
            raise InputError(f"{folder}: {error}") from None

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in self.files.items():
            (folder / name).write_bytes(content)

    def _verified(self, kind: type[_Manifest]) -> _Manifest:
        try:
            content = json.loads(self.files[MANIFEST_FILE])
            outcome = content["outcome"]
            manifest = kind.model_validate(content) if outcome == self.outcome else None
        except (ValueError, LookupError, TypeError):
            raise InputError(
                f"{MANIFEST_FILE} is damaged, or from a newer version of sepsis-cds. {_REMEDY}"
            ) from None
        if content.get("content_hash") != content_hash(content, self.files[GRAPH_FILE]):
            raise InputError(f"The model's files do not match its content hash. {_REMEDY}")
        if manifest is None:
            raise InputError(
                f"This model predicts {outcome}, not {self.outcome}. "
                f"Name a {self.outcome} model, or check --outcome."
            )
        return manifest


def require_self_test(answer: NDArray[np.float64], in_training: Sequence[float]) -> None:
    if not np.allclose(answer, in_training, rtol=0, atol=_SELF_TEST_TOLERANCE):
        raise InputError(
            "The model failed its self-test: it does not give here what it gave in training. "
            "Install another version of onnxruntime, or train the model again."
        )
