"""Writing a model's folder. One that holds anything is never touched."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sepsis_cds.cli.terminal import out
from sepsis_engine import InputError


@contextmanager
def new_folder(folder: Path) -> Iterator[dict[str, bytes]]:
    """Gives a place for the files. A folder that cannot be written fails before the work."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"--output {folder} is not empty; name a new folder")
    ours = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    files: dict[str, bytes] = {}
    try:
        yield files
        for name, content in files.items():
            # Another run may have been given the same folder meanwhile.
            with (folder / name).open("xb") as file:
                file.write(content)
    finally:
        if ours and not any(folder.iterdir()):
            folder.rmdir()


def as_json(figures: Mapping[str, object]) -> bytes:
    return (json.dumps(figures, indent=1, allow_nan=False) + "\n").encode()


def emergency_summary(title: str, figures: Mapping[str, Any]) -> list[str]:
    """The lines that a command prints of one model's figures on emergency visits."""
    from sepsis_engine.evaluation.report import interval, number, percent

    ratio = number(figures["observed_over_expected"], 2)
    caught, others = (percent(figures[key]) for key in ("caught_within_an_hour", "false_alarms"))
    return [
        f"{title}: {figures['visits']:,}, of which {figures['septic']:,} were for sepsis",
        f"  AUROC {interval(figures['auroc'])}, observed over expected {ratio}",
        f"  Warned of {caught} of those within an hour, and of {others} of the others",
    ]


def print_emergency_change(figures: Mapping[str, Any]) -> None:
    for side, own in figures.get("emergency_change", {}).items():
        for line in emergency_summary(f"Held-out emergency visits, {side}", own):
            out.print(line)
