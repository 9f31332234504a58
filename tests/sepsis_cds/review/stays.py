"""Short stays that the labelling rule calls septic, with whatever vital signs a test needs."""

import csv
from dataclasses import replace

from sepsis_cds.store import cases
from sepsis_engine import HOUR, Reading
from tests.sepsis_cds.harness import LONG_AGO, NORMAL_LABS, START, WELL, patient

HOUR_0 = START.replace(minute=0)
ONSET = HOUR_0 + 2.5 * HOUR


def staying(name, unit="ICU", *, lactate_at=None, until=6, **rest):
    """A well patient. A lactate of 7, that many hours after the start, is a red flag."""
    made = patient(name, WELL, labs=NORMAL_LABS, unit=unit, until=until, **rest)
    times = [] if lactate_at is None else [HOUR_0 + lactate_at * HOUR]
    return replace(made, readings=[*made.readings, *(Reading("lactate", 7, t, t) for t in times)])


def infected(name, *where, **rest):
    """Cultures and antibiotics come at ONSET, and the kidneys fail with them."""
    made = staying(name, *where, **rest)
    return replace(
        made,
        readings=[*made.readings, Reading("creatinine", 3.6, ONSET, ONSET)],
        cultures=(ONSET,),
        medications=(("cefTRIAXone 2 g IV", ONSET),),
    )


def to_the_end(h, hours=6):
    """Runs hour by hour, and ends every stay. Death makes a short course count as sepsis."""
    for _ in range(hours):
        h.run().skip(hours=1)
    for name, record in h.run().ehr.records.items():
        h.ehr.discharge(name, died=bool(record.cultures))
    return h.skip(hours=1).run().skip(hours=1).run().skip(hours=1).run().run()


def stored(h):
    """Each patient's stored case, by the patient's id."""
    names = {h.state(name).key: name for name in h.ehr.records if h.state(name)}
    with h.service.database.reading() as db:
        return {names[each.patient]: each for each in cases.between(db, LONG_AGO, h.clock())}


def psv_rows(file):
    return list(csv.DictReader(file.read_text().splitlines(), delimiter="|"))


def onset_of(file):
    """The challenge's label turns on six hours before the onset."""
    labels = [row["SepsisLabel"] for row in psv_rows(file)]
    return labels.index("1") + 6 if "1" in labels else None


def outcomes_by_score(folder, rows):
    """Works out each challenge file's outcome from `score`, without the code that `review` uses."""
    warned, found = {}, {}
    for row in rows:
        if row["status"] in ("high", "red_flag"):
            warned.setdefault(row["stay"], int(row["hour"]))
    for file in folder.rglob("*.psv"):
        onset, first = onset_of(file), warned.get(file.stem)
        if onset is not None:
            outcome = "missed" if first is None else "caught" if first <= onset else "late"
            found[file.stem] = (outcome, str(onset), "" if first is None else str(first))
        elif first is not None:
            found[file.stem] = ("false_alarm", "", str(first))
    return found


def outcomes_by_review(rows):
    return {r["encounter"]: (r["outcome"], r["onset_hour"], r["first_warning_hour"]) for r in rows}
