"""The true hospital. The service sees it only through a FHIR server and a feed that both lag."""

from collections import deque
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import count

from sepsis_cds.demo.ehr.records import Admission
from sepsis_engine import HOUR, Reading
from tests import hl7v2
from tests.scripted_ehr import ScriptedEhr
from tests.sepsis_cds.harness import WELL, well

MINUTE = timedelta(minutes=1)
PLACES = {
    "MICU": "MICU^1^A",
    "4 West": "4W^2^A",
    "East ICU": "ICU^3^A^EAST",
    "ICU": "ICU^4^A^WEST",
    "Theatre": "OR^5^A",
    "Hospice": "HOSP^6^A",
}
"""PV1-3 for each unit. Two hospitals have an ICU, and the site has explained neither's code."""
MODES = {"ICU": "silent", "Theatre": "silent", "Hospice": "off"}
FOREIGN_LACTATE = 9.9


@dataclass
class Result:
    variable: str
    value: float
    time: object
    order: str
    observation: str | None = None
    """Its id, once FHIR has it."""
    retracted: bool = False


@dataclass(eq=False)
class Stay:
    record: str
    """The id of the patient whom the hospital has it under."""
    number: str
    units: list
    admission: Admission
    left: object = None
    results: list = field(default_factory=list)
    former: str | None = None
    """The record that it was under until a merge."""
    wrong_records: set = field(default_factory=set)

    @property
    def unit(self):
        return None if self.left else self.units[-1]

    @property
    def mode(self):
        return self.unit and MODES.get(self.unit, "live")

    def is_flagged(self, now):
        lactates = [r for r in self.results if r.variable == "lactate" and not r.retracted]
        latest = max(lactates, key=lambda result: result.time, default=None)
        return bool(latest and latest.value >= 4 and now - latest.time < 6 * HOUR - MINUTE)


@dataclass(eq=False)
class Message:
    """What the hospital gives its interface engine. It is written out when it is sent."""

    kind: str
    made: object
    write: object
    """Makes its segments, given a function that writes a time."""
    stay: Stay | None = None
    unit: str | None = None
    about: Result | None = None
    other: str | None = None
    """The record that a correction takes the stay from."""


class Hospital:
    def __init__(self, rng, clock, epic, on_message, on_change):
        self.rng, self.clock, self.stays = rng, clock, []
        self.ehr = ScriptedEhr([], clock, epic)
        self._send, self._changed = on_message, on_change
        self._unshown, self._numbers = deque(), count(1)

    @property
    def present(self):
        return [stay for stay in self.stays if not stay.left]

    @property
    def is_shown(self):
        return not self._unshown

    def next_shown(self):
        return self._unshown[0][0] if self._unshown else None

    def show_what_is_due(self):
        while self._unshown and self._unshown[0][0] <= self.clock():
            self._unshown.popleft()[1]()

    def admit(self, unit, record=None):
        now, name = self.clock(), record or self._register()
        own = self.ehr.records[name]
        number = f"V{next(self._numbers)}"
        admission = Admission(now, [(unit, "Bed 1", now)], number=number)
        stay = Stay(name, number, [unit], admission)
        self.stays.append(stay)
        self._adt("A01", stay, lambda: own.admissions.append(admission), f44=now)
        self.chart_vitals(stay)
        return stay

    def transfer(self, stay, unit, event="A02"):
        place = (unit, "Bed 1", self.clock())
        stay.units.append(unit)
        self._adt(event, stay, lambda: stay.admission.places.append(place))

    def cancel_transfer(self, stay):
        stay.units.pop()
        self._adt("A12", stay, stay.admission.places.pop)

    def discharge(self, stay):
        stay.left = now = self.clock()
        self._adt("A03", stay, lambda: setattr(stay.admission, "end", now))

    def cancel_discharge(self, stay):
        stay.left = None
        self._adt("A13", stay, lambda: setattr(stay.admission, "end", None))

    def update(self, stay):
        self._adt("A08", stay, None)

    def merge(self, stay):
        """The stay's record is merged into a new one, perhaps by mistake."""
        old, new = stay.record, self._register()
        stay.record, stay.former = new, old
        self._correct("A40", stay, old, lambda: self.ehr.merge(old, new))

    def unmerge(self, stay):
        wrong, right = stay.record, stay.former
        stay.record, stay.former = right, None
        stay.wrong_records.add(wrong)

        def show():
            self.ehr.move_stay(stay.admission, wrong, right)
            self.ehr.records[right].replaced_by = None
            self.ehr.records[wrong].replaces.clear()

        self._correct("A37", stay, wrong, show)

    def move_visit(self, stay):
        wrong, right = stay.record, self._register()
        stay.record = right
        stay.wrong_records.add(wrong)
        event = self.rng.choice(("A44", "A45"))
        self._correct(event, stay, wrong, lambda: self.ehr.move_stay(stay.admission, wrong, right))

    def chart_vitals(self, stay):
        self.chart(stay, {name: value + self.rng.randint(0, 1) for name, value in WELL.items()})

    def chart(self, stay, values, age=timedelta()):
        """Results never share a minute, since the two routes' copies are paired by it."""
        now, time = self.clock(), max(self.clock() - age, stay.admission.start)
        taken = {(r.variable, r.time.replace(second=0)) for r in stay.results}
        if any((name, time.replace(second=0)) in taken for name in values):
            return []
        record, order = stay.record, f"L{next(self._numbers)}"
        results = [Result(name, value, time, order) for name, value in values.items()]
        stay.results += results

        def show():
            for each in results:
                reading = Reading(each.variable, each.value, time, now)
                (entry,) = self.ehr.results[record].add([reading])
                each.observation = self.ehr.dialect.observation_id(entry.number)

        def write(stamp):
            is_lab = {"lactate", "sodium"} & set(values)
            panel = {"f3": order, "f4": "PANEL"} if is_lab else {}
            obr = hl7v2.segment("OBR", f7=stamp(time), f22=stamp(now), **panel)
            rows = [hl7v2.obx(name, value, stamp(time)) for name, value in values.items()]
            return [self._pid(record), hl7v2.segment("PV1", f2="I", f19=stay.number), obr, *rows]

        self._show(show, most=2)
        self._send(Message("ORU^R01", now, write, stay, stay.unit, results[0]))
        return results

    def cancel_order(self, stay, result):
        """The laboratory cancels the order as a whole, without naming its result."""
        result.retracted, record, now = True, stay.record, self.clock()

        def write(stamp):
            said = {"f3": result.order, "f4": "PANEL", "f22": stamp(now), "f25": "X"}
            return [self._pid(record), hl7v2.segment("OBR", **said)]

        self._show(lambda: self.ehr.retract(result.observation), most=2)
        self._send(Message("ORU^R01", now, write, stay, stay.unit, result))

    def foreign_result(self, stay):
        """Another facility's patient has the same number, and the message has no birth date."""
        now, number = self.clock(), f"MRN-{stay.record}^^^^MR"

        def write(stamp):
            return [
                hl7v2.segment("PID", f3=number, f5="Stranger^Ann", f8="F"),
                hl7v2.segment("PV1", f2="I", f19="X1"),
                hl7v2.segment("OBR", f3="X1", f4="PANEL", f7=stamp(now)),
                hl7v2.obx("lactate", FOREIGN_LACTATE),
            ]

        self._send(Message("ORU^R01", now, write))

    def _register(self):
        name = f"p{len(self.ehr.records)}"
        self.ehr.admit(replace(well(name), readings=[]))
        self.ehr.records[name].admissions.clear()
        return name

    def _pid(self, record):
        return hl7v2.pid(f"MRN-{record}", self.ehr.records[record].patient.birth_date, "M")

    def _show(self, change, most):
        """FHIR shows changes in order, each up to that many minutes late."""
        lag = self.rng.choice((0, 0, self.rng.randint(0, most))) * MINUTE
        self._unshown.append(
            (max(self.clock() + lag, *(at for at, _ in self._unshown), self.clock()), change)
        )
        self.show_what_is_due()

    def _adt(self, event, stay, change, **fields):
        now, record, unit = self.clock(), stay.record, stay.units[-1]

        def write(stamp):
            times = {name: stamp(time) for name, time in fields.items()}
            visit = hl7v2.segment("PV1", f2="I", f3=PLACES[unit], f19=stay.number, **times)
            return [hl7v2.segment("EVN", f2=stamp(now)), self._pid(record), visit]

        message = Message(f"ADT^{event}", now, write, stay, unit)
        if change:
            self._changed(stay, message)
            self._show(change, most=2)
        self._send(message)

    def _correct(self, event, stay, other, change):
        now, record = self.clock(), stay.record

        def write(stamp):
            named = hl7v2.segment(
                "MRG", f1=f"MRN-{other}^^^HOSP^MR", f5=stay.number * (event != "A40")
            )
            second = self._pid(other) if event == "A37" else named
            visit = hl7v2.segment("PV1", f2="I", f19=stay.number)
            return [hl7v2.segment("EVN", f2=stamp(now)), self._pid(record), second, visit]

        message = Message(f"ADT^{event}", now, write, stay, other=other)
        self._changed(stay, message)
        self._show(change, most=0)
        self._send(message)
