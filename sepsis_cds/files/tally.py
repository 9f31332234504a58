"""An account of what loading left out or had to assume, so that nothing is lost silently."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Tally:
    refusals: Counter[str] = field(default_factory=Counter)
    """Values by the reason for refusing them."""
    _counts: Counter[str] = field(default_factory=Counter)
    _examples: dict[str, str] = field(default_factory=dict)

    def note(self, what: str, example: object, count: int = 1) -> None:
        self._counts[what] += count
        self._examples.setdefault(what, str(example))

    def notes(self) -> list[str]:
        """They name files and ids, so they are for the terminal and never for a log."""
        return [
            f"{what}: {count:,} ({'first: ' if count > 1 else ''}{self._examples[what]})"
            for what, count in self._counts.items()
        ]
