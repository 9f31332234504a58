"""Long jobs report their progress through whatever the caller passes in."""

from collections.abc import Callable, Iterable

Progress = Callable[[range, str], Iterable[int]]
"""A function that takes a job's steps and description, and yields the steps as it reports."""


def silently(steps: range, description: str) -> Iterable[int]:
    return steps
