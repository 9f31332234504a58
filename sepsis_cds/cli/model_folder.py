"""`calibrate` and `train` write a model's folder, and summarise it, with these functions."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from sepsis_cds.cli.terminal import out
from sepsis_engine import InputError

if TYPE_CHECKING:
    from sepsis_engine.evaluation.comparison import EmergencyChange
    from sepsis_engine.evaluation.emergency import VisitFigures


@contextmanager
def new_folder(folder: Path) -> Iterator[dict[str, bytes]]:
    """Yield a dictionary to fill with files, and write them into the folder afterwards.

    A folder that is not empty, or cannot be made, is refused before the work begins.
    """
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


def emergency_summary(title: str, figures: "VisitFigures") -> list[str]:
    """Return the lines that a command prints about one model's figures on emergency visits."""
    from sepsis_engine.evaluation.report import interval, number, percent

    ratio = number(figures.observed_over_expected, 2)
    caught, others = percent(figures.caught_within_an_hour), percent(figures.false_alarms)
    return [
        f"{title}: {figures.visits:,}, of which {figures.septic:,} were for sepsis",
        f"  AUROC {interval(figures.auroc)}, observed over expected {ratio}",
        f"  Warned of {caught} of those within an hour, and of {others} of the others",
    ]


def print_emergency_change(change: "EmergencyChange") -> None:
    for side, figures in (("before", change.before), ("after", change.after)):
        for line in emergency_summary(f"Held-out emergency visits, {side}", figures):
            out.print(line)
