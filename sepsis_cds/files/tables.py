"""Reads the tables of a warehouse extract as they come, each as rows of named facts.

A table often holds only an id where another holds the fact, as a flowsheet row holds only the id of
its chart. Those links are followed here, so that nobody has to join the tables first.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from fhir_adapter.results import RefusedValueError
from fhir_adapter.spreadsheet import Block, Layout, NoHeaderError, Rows, open_table
from sepsis_cds.files.headings import (
    LAST_RESORT,
    LINKED,
    LINKS,
    WHOSE,
    Column,
    column_of,
    is_known,
    is_list_of_diagnoses,
    is_long,
    is_wide,
)
from sepsis_engine import InputError
from sepsis_engine.parallel import in_parallel

_EMPTY = frozenset({"", "na", "n/a", "#n/a", "nan", "nat", "null", "\\n", "-", "(no units)"})
_WITHOUT_OFFSET = re.compile(r"(?i)(^|[ T])(\d\d?:[\d:.]+( ?[AP]M)?|\d{4})\s*$")
_NEEDED = {
    "Encounter ID": WHOSE,
    "Time": ("time", "date"),
    "LOINC, Code or Test": ("loinc", "code", "test"),
    "Value": ("value",),
}
_NAMED_BY = {
    "medication": ("prescription", "drug"),
    "test": ("flowsheet_row", "component"),
    "panel": ("order",),
    "place": ("department",),
}
"""This maps each fact to the links that show a column headed NAME or DESCRIPTION to hold it."""

_Result = TypeVar("_Result")
_Lookup = Mapping[str, Sequence[str]]
_Step = Callable[[list[str]], Sequence[str]]


def filled(cell: str) -> str:
    """Returns a cell's trimmed text, or "" if the cell is a word for empty such as NULL."""
    text = cell.strip()
    return "" if text.casefold() in _EMPTY else text


def _is_header(headings: Collection[str]) -> bool:
    known = {column.fact for column in map(column_of, headings) if is_known(column.fact)}
    return len(known) > 1 and not known.isdisjoint((*WHOSE, *LINKS, "value", "medication"))


_LAYOUT = Layout(
    "warehouse extract",
    "Encounter ID, Time, and either LOINC and Value or one for each variable",
    str.strip,
    _is_header,
    largest_mb=None,
)


def is_extract(path: Path) -> bool:
    """Says whether a file is a table of an extract, and not a mapping, onsets or scores."""
    try:
        with open_table(path, _LAYOUT):
            return True
    except InputError as error:
        # Another .csv that cannot be read may be an extract, and must not pass unnoticed.
        if isinstance(error, NoHeaderError) or ".txt" in path.suffixes:
            return False
        raise


class Use(NamedTuple):
    """A use tells the analyst what one file holds, and which of its columns were read."""

    file: Path
    holds: str
    used: list[str]
    ignored: list[str]


class Table:
    """A table is one file of an extract.

    Its rows gain a cell for each fact that comes from a link, or from one of several columns.
    """

    def __init__(self, file: Path) -> None:
        self.file = file
        with open_table(file, _LAYOUT) as (headings, _):
            self.headings = headings
        self.columns = _in_context([column_of(heading) for heading in headings])
        self._sources: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        """This maps each fact to the rank and the place of every cell that gives it."""
        for place, (fact, rank, _) in enumerate(self.columns):
            self._sources[fact].append((rank, place))
        self._sources.pop("", None)
        self.own = frozenset(self._sources)
        """These are the facts that the file itself holds, without following any link."""
        self.header: list[str] = []
        """This names the fact in each place of a row, with "" for a cell that is not read."""
        self._steps: list[_Step] = []
        self._width = len(headings)

    def follow(self, name: str, facts: Sequence[str], lookup: Callable[[], _Lookup]) -> None:
        """Adds the facts that a link gives. `lookup` is called only once rows are read."""
        link, place = LINKS[name], self._settle(name)
        none = [""] * len(facts)
        if facts:
            first = self._add(lambda cells: lookup().get(_id(cells[place]), none), len(facts))
            for own, fact in enumerate(facts, first):
                self._sources[fact].append((LINKED, own))
        if system := link.system:
            own = self._add(lambda cells: _coded(cells[place], system), 2)
            self._sources["code"].append((LINKED, own))
            self._sources["implied_system"].append((LINKED, own + 1))
        if link.stands_in:
            self._sources[link.stands_in].append((2 * LAST_RESORT, place))

    def has(self, *facts: str) -> bool:
        return any(fact in self._sources for fact in facts)

    def finish(self) -> None:
        """Fills in `header`, with one place for each fact. Call this after following the links."""
        sources = self._sources
        for old, new, applies in (
            ("start", "time", self.has("medication", "procedure", "panel", "place", "value")),
            ("unit", "place", not self.has("value", "medication", "test", "code", "risk|")),
            ("alias", "test", True),
            ("panel", "procedure", not self.has("value")),
        ):
            if applies and old in sources and new not in sources:
                sources[new] = sources.pop(old)
        places = {self._settle(fact): fact for fact in list(sources)}
        wide = is_wide(sources)
        facts = (places.get(place, "") for place in range(self._width))
        self.header = [fact if wide or is_known(fact) else "" for fact in facts]

    @property
    def holds(self) -> list[str]:
        """Returns the kinds of row, such as results, that the table has the columns for."""
        has, is_timed = self.has, self.has("time", "date")
        is_dated_stay = has("encounter", "csn") and is_timed
        is_results = is_long(self.header) or is_wide(self.header)
        is_treatments = has("medication", "procedure")
        kinds = {
            "stays": has("encounter", "csn") and has("arrived", "admitted"),
            "patients": has("born", "age", "sex", "died"),
            "moves": is_dated_stay and has("place") and not (is_results or is_treatments),
            "results": is_timed and is_results,
            "doses": is_timed and has("medication"),
            "procedures": is_timed and has("procedure"),
            "diagnoses": is_list_of_diagnoses(self.header),
        }
        return [kind for kind, is_whole in kinds.items() if is_whole and has(*WHOSE)]

    @property
    def lacks(self) -> list[str]:
        """Returns the columns that the table still needs for results or, if it has drugs, doses."""
        needed = dict(_NEEDED)
        if self.has("action", "medication") or is_wide(self.header):
            del needed["LOINC, Code or Test"], needed["Value"]
        needed |= {"Medication": ("medication",)} if self.has("action") else {}
        return [heading for heading, facts in needed.items() if not self.has(*facts)]

    def map(self, work: Callable[[Rows], _Result], linked: bool = True) -> Iterator[_Result]:
        """Applies `work` to each block of rows on every core, and yields the results in order.

        Blank rows, rules and footers are left out. An error that `work` raises names its row.
        """
        with open_table(self.file, _LAYOUT) as (_, blocks):
            yield from in_parallel(partial(self._apply, work, self._steps * linked), blocks)

    def error_in(self, row: int, error: InputError | RefusedValueError) -> InputError:
        return InputError(f"{self.file}, row {row}: {getattr(error, 'detail', error)}")

    def _apply(self, work: Callable[[Rows], _Result], steps: list[_Step], block: Block) -> _Result:
        number = 0
        in_utc = [place for place, column in enumerate(self.columns) if column.in_utc]

        def data() -> Rows:
            nonlocal number
            for row in block():
                cells = row[1]
                if cells[-1].strip(" -") or "".join(cells[1:]).strip(" -"):
                    number = row[0]
                    for place in in_utc:
                        cells[place] += "+00:00" if _WITHOUT_OFFSET.search(cells[place]) else ""
                    for step in steps:
                        cells += step(cells)
                    yield row
                    number = 0

        try:
            return work(data())
        except (InputError, RefusedValueError) as error:
            if not number:
                raise
            raise self.error_in(number, error) from None

    def require_distinct(self) -> None:
        first: dict[tuple[str, int], str] = {}
        for heading, (fact, rank, _) in zip(self.headings, self.columns, strict=True):
            if is_known(fact) and (twin := first.setdefault((fact, rank), heading)) != heading:
                raise InputError(
                    f"{self.file}: two columns, {twin!r} and {heading!r}, say the same; keep one"
                )

    def own_places(self, fact: str) -> list[int]:
        """Returns the places of the file's own columns for a fact, the best first."""
        own = sorted((c.rank, place) for place, c in enumerate(self.columns) if c.fact == fact)
        return [place for _, place in own]

    def _add(self, step: _Step, cells: int) -> int:
        self._steps.append(step)
        self._width += cells
        return self._width - cells

    def _settle(self, fact: str) -> int:
        """Returns the one place that holds a fact.

        If several cells give the fact, a new cell is added that takes the first one that is filled.
        """
        places = [place for _, place in sorted(self._sources[fact])]
        if len(places) > 1:
            self._sources[fact] = [(0, self._add(lambda cells: [_first(cells, places)], 1))]
        return self._sources[fact][0][1]


class Tables:
    """This holds all the tables of one extract, with the links between them followed."""

    def __init__(self, files: Sequence[Path]) -> None:
        every = [Table(file) for file in files]
        self._listing: set[Table] = set()
        for name, link in LINKS.items():
            key = link.listed_in or name
            lists = [t for t in every if _lists(t, key, link.gives.values())]
            listed = {fact for fact, own in link.gives.items() for t in lists if own in t.own}
            known = max((row.count("|") + 1 for row in link.known.values()), default=0)
            facts = [f for n, f in enumerate(link.gives) if f in listed or n < known]
            lookup = cache(partial(_lookup, name, lists, facts))
            for table in (each for each in every if each.has(name)):
                others = [each for each in lists if each is not table]
                table.follow(name, facts if others or known else [], lookup)
                self._listing.update(others)
        for table in every:
            table.finish()
        self._every, self.readable = every, [table for table in every if table.holds]
        for table in every:
            self._require_whole(table)
        for table in (*self.readable, *self._listing):
            table.require_distinct()

    def uses(self) -> Iterator[Use]:
        for table in self._every:
            holds = table.holds + ["what other tables' ids stand for"] * (table in self._listing)
            is_read = is_wide(table.header)
            used = [
                heading
                for heading, (fact, _, _) in zip(table.headings, table.columns, strict=True)
                if holds and fact and (is_read or is_known(fact))
            ]
            ignored = [heading for heading in table.headings if heading and heading not in used]
            yield Use(table.file, ", ".join(holds), used, ignored)

    def nothing_read(self) -> InputError:
        """Returns the error for an extract without results, naming what the nearest table lacks."""
        nearest = min(self._every, key=lambda table: (table.has("medication"), len(table.lacks)))
        if "results" in nearest.holds:
            return InputError(
                f"{nearest.file} has no rows with a value; check that it is the right file"
            )
        return _lacking(nearest, nearest.lacks or ["Value"])

    def _require_whole(self, table: Table) -> None:
        """Raises an error if a table looks like results or doses, but lacks a needed column."""
        has = table.has
        parts = (has("value"), has("loinc", "code", "test"), has("time", "date"))
        is_meant = sum(parts) > 1 or has("action")
        is_meant |= has("medication") and has("route", "time") and not has("prescription")
        is_read = {"results", "doses", "procedures", "stays"}.intersection(table.holds)
        if is_meant and table.lacks and not (is_read or table in self._listing):
            raise _lacking(table, table.lacks)


def _lacking(table: Table, lacks: Sequence[str]) -> InputError:
    unknown = [
        h for h, c in zip(table.headings, table.columns, strict=True) if not is_known(c.fact)
    ]
    said = f" These headings are not recognised: {', '.join(unknown[:12])}." if any(unknown) else ""
    links = [h for h, c in zip(table.headings, table.columns, strict=True) if c.fact in LINKS]
    remedy = f"or add the table that has it beside {' or '.join(links)}" if links else "or add it"
    return InputError(
        f"{table.file} has no column for {' or for '.join(lacks)}.{said} "
        f"Give that column this heading, {remedy}"
    )


def _in_context(columns: list[Column]) -> list[Column]:
    """Gives a meaning to NAME and DESCRIPTION, where the table's links show one."""
    facts = {column.fact for column in columns if column.rank < LAST_RESORT}
    meant = {"name": list(_NAMED_BY), "description": ["medication", "panel", "test"]}
    for vague, candidates in meant.items():
        fitting = (fact for fact in candidates if not facts.isdisjoint(_NAMED_BY[fact]))
        fact = next(fitting, "")
        rank = LINKED - 2 + (vague == "description") * 2 if fact not in facts else None
        columns = [
            c if c.fact != vague else Column("") if rank is None else Column(fact, rank + c.rank)
            for c in columns
        ]
    return columns


def _lists(table: Table, key: str, facts: Collection[str]) -> bool:
    """Says whether a table defines a link's ids. Tables of results and doses only use them."""
    is_list = table.own.isdisjoint(("value", "action", "action_code"))
    return is_list and key in table.own and not table.own.isdisjoint(facts)


def _lookup(name: str, lists: Sequence[Table], facts: Sequence[str]) -> _Lookup:
    link = LINKS[name]
    found = {
        code: (row.split("|") + [""] * len(facts))[: len(facts)] for code, row in link.known.items()
    }
    for table in lists:
        key = table.own_places(link.listed_in or name)
        places = [table.own_places(link.gives[fact]) for fact in facts]
        for block in table.map(partial(_listed, key, places), linked=False):
            for code, said in block:
                if own := found.get(code):
                    said = [old or new for old, new in zip(own, said, strict=True)]
                found[code] = said
    found.pop("", None)
    return found


def _listed(key: list[int], places: list[list[int]], rows: Rows) -> list[tuple[str, list[str]]]:
    """Reads the rows of a lookup table as pairs of an id and its details, such as a test's name.

    `key` lists the columns that may hold the id, and `places` lists those for each detail. The
    first of those columns that is filled is used.
    """
    return [(_id(_first(cells, key)), [_first(cells, at) for at in places]) for _, cells in rows]


def _first(cells: list[str], places: Sequence[int]) -> str:
    for place in places:
        if text := filled(cells[place]):
            return text
    return ""


def _id(cell: str) -> str:
    """Returns a cell as an id that can be matched between tables.

    pandas writes whole numbers as 9.0 if a cell is empty, and OMOP writes 0 for no concept.
    """
    text = filled(cell).removesuffix(".0").casefold()
    return "" if text == "0" else text


def _coded(cell: str, system: str) -> tuple[str, str]:
    return (filled(cell).removesuffix(".0"), system) if _id(cell) else ("", "")
