"""Following a chain of merges to its end."""

from collections.abc import Mapping


def survivors(moved: Mapping[str, str]) -> dict[str, str]:
    """Where each record that was merged now is."""
    found = {}
    for old in moved:
        trail = [old]
        while trail[-1] in moved and moved[trail[-1]] not in trail:
            trail.append(moved[trail[-1]])
        # Links that run in a circle name no survivor.
        found[old] = old if trail[-1] in moved else trail[-1]
    return found
