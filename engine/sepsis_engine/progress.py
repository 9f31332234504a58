"""Long jobs report their progress through whatever the caller passes in."""

from collections.abc import Callable, Iterable

Progress = Callable[[range, str], Iterable[int]]
"""Wraps the steps of a job, given its description."""


def silently(steps: range, description: str) -> Iterable[int]:
    return steps
