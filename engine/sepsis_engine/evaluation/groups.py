"""Reports divide patients into groups by age, sex, hospital, race and ethnicity."""

from collections.abc import Sequence

import numpy as np

from sepsis_engine.arrays import Flags
from sepsis_engine.stays import Stay
from sepsis_engine.sufficiency import AGE_BANDS, age_band


def groups_of(stays: Sequence[Stay]) -> dict[str, Flags]:
    """Mark the stays of each group, by the group's title. Empty groups are left out."""
    band = np.array([age_band(stay.age) or "" for stay in stays])
    groups = {f"Age {name}": band == name for name in AGE_BANDS}
    sex = np.array([stay.sex or "sex unknown" for stay in stays])
    groups |= {name.capitalize(): sex == name for name in np.unique(sex).tolist()}
    site = np.array([stay.hospital for stay in stays])
    groups |= {f"Hospital {name}": site == name for name in np.unique(site).tolist() if name}
    for kind in ("race", "ethnicity"):
        written = [getattr(stay, kind) or "" for stay in stays]
        said = np.array([name.casefold() for name in written])
        for name, first in (
            zip(*np.unique(said, return_index=True), strict=True) if any(said) else ()
        ):
            groups[f"{kind.title()}: {written[first] or 'not given'}"] = said == name
    return {name: members for name, members in groups.items() if members.any()}
