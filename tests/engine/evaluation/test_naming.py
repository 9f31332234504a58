import json
from dataclasses import dataclass, field

from sepsis_engine.evaluation.metrics import Decile
from sepsis_engine.evaluation.naming import INLINE, OPTIONAL, as_json


@dataclass
class Report:
    from_: float | None
    inner: Decile | None = field(metadata=INLINE)
    nested: Decile | None = field(metadata=OPTIONAL)


def test_an_inline_part_lends_its_keys_to_its_parent_and_any_other_is_nested():
    assert json.loads(as_json(Report(1, Decile(2, 3), Decile(4, 5)))) == {
        "from": 1,
        "expected": 2,
        "observed": 3,
        "nested": {"expected": 4, "observed": 5},
    }


def test_an_absent_part_has_no_key_but_an_unknown_figure_is_null():
    assert json.loads(as_json(Report(None, None, None))) == {"from": None}
