"""Follows each chain of merged records to its end."""

from collections.abc import Mapping


def survivors(moved: Mapping[str, str]) -> dict[str, str]:
    """Maps each record that was merged to the record at the end of its chain of merges."""
    found = {}
    for old in moved:
        trail = [old]
        while trail[-1] in moved and moved[trail[-1]] not in trail:
            trail.append(moved[trail[-1]])
        # Links that run in a circle name no survivor.
        found[old] = old if trail[-1] in moved else trail[-1]
    return found
