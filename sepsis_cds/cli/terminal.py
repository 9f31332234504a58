"""Results go to standard output; progress and errors to standard error."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

from sepsis_engine.text import printable

T = TypeVar("T")

# Markup is off because names, codes and units from an EHR contain square brackets.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    return track(
        items, description, total=total, console=err, transient=True, disable=not err.is_terminal
    )


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        err.print(printable(f"note: {note}"))


def counted(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common())
