"""Writes a site mapping to fill in, with unmapped codes, suggestions and the existing rows."""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from fhir_adapter.codes import PANELS, code_key
from fhir_adapter.mapping import CodeMap
from fhir_adapter.medications import DrugClasses
from fhir_adapter.results import MENDABLE, Refusal
from fhir_adapter.site_mapping import COLUMNS, mapped_rows
from fhir_adapter.spreadsheet import as_text
from fhir_adapter.suggestions import Seen, suggest
from fhir_adapter.treatments import Treatments
from fhir_adapter.vocabulary import MEANINGS_OF, Word
from sepsis_engine import InputError

_HEADER = ["system", "code", "variable", "suggested", "unit", "factor", "name"]
_HEADER += ["unit_seen", "specimen", "median", "samples", "problem", "count"]
_SAMPLES = 3

_Row = dict[str, str]


class Starter:
    """Collects the refusals that a mapping could mend."""

    def __init__(self) -> None:
        self._seen: defaultdict[str, Seen] = defaultdict(Seen)

    def add(self, refusal: Refusal, count: int = 1) -> None:
        if refusal.reason in MENDABLE and refusal.code and refusal.code not in PANELS:
            self._seen[refusal.code].add(refusal, count)

    def write(self, path: Path, mapping: Path | None, words: Mapping[Word, int]) -> str:
        """Writes the starter file, with the present mapping's rows, and returns what to print."""
        kept = (
            {code_key(r["system"], r["code"]): r for _, r in mapped_rows(mapping)}
            if mapping
            else {}
        )
        new = list(self._codes(kept))
        likely = [row for row in new if row["suggested"]]
        unknown = [_word_row(word, count) for word, count in Counter(words).most_common()]
        rows = [*likely, *unknown, *kept.values(), *(row for row in new if not row["suggested"])]
        try:
            # The samples are patients' values, so only the owner may read the file.
            path.touch(0o600, exist_ok=False)
        except FileExistsError:
            raise InputError(f"{path} exists and may hold a mapping; name a new file") from None
        with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(_HEADER)
            writer.writerows([as_text(row.get(name, "")) for name in _HEADER] for row in rows)
        if not (new or unknown or any(row.get("problem") for row in kept.values())):
            return f"Wrote {path}. Nothing needs mapping."
        return (
            f"Wrote {path}. Codes that are not mapped: {len(new):,}, of which {len(likely):,} "
            f"have a suggestion. Words that are not recognised: {len(unknown):,}. Copy each "
            "suggestion that is right into the variable column, and fill that in for the words."
        )

    def _codes(self, kept: Mapping[str, _Row]) -> Iterator[_Row]:
        """Yields a row for each unmapped code, the most frequent first.

        A code that already has a row in `kept` is not yielded. That row is updated with what was
        seen instead.
        """
        treatments = Treatments(CodeMap.load(), DrugClasses(), None)
        for key, seen in sorted(self._seen.items(), key=lambda each: -each[1].count):
            system, _, code = key.partition("|")
            guess, row = suggest(seen), _described(seen)
            if own := kept.get(code_key(system, code)):
                hint = f"; perhaps {guess.unit}" if guess and guess.unit else ""
                own |= row | {"problem": row["problem"] + hint} | {c: own[c] for c in COLUMNS}
            # A culture or ventilation that is recognised by its name needs no row.
            elif guess or not treatments.kind_of((key,), seen.name):
                suggested, unit = guess or ("", "")
                yield row | {"system": system, "code": code, "suggested": suggested, "unit": unit}


def _described(seen: Seen) -> _Row:
    def commonest(counts: Counter[str]) -> str:
        return " | ".join(text for text, _ in counts.most_common(_SAMPLES) if text)

    middle = seen.median()
    # A text that was seen only once is left out, since it may be a note that names someone.
    shown = Counter({text: n for text, n in seen.values.items() if n > 1 or not text[:1].isalpha()})
    return {
        "name": seen.name,
        "unit_seen": commonest(seen.units),
        "specimen": commonest(seen.specimens),
        "median": f"{middle[0]:g}" if middle else "",
        "samples": commonest(shown),
        "problem": " | ".join(seen.reasons),
        "count": str(seen.count),
    }


def _word_row(word: Word, count: int) -> _Row:
    problem = f"write one of {', '.join(MEANINGS_OF[word.subject])}"
    return {"system": word.system, "code": word.text, "problem": problem, "count": str(count)}
