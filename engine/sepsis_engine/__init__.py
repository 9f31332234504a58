"""Clinical variables, the hourly grid, ONNX scoring, uncertainty and lab ranking."""

from sepsis_engine.clock import HOUR, Clock, from_seconds, start_of_hour, utc_now
from sepsis_engine.errors import InputError
from sepsis_engine.readings import Reading, with_derived
from sepsis_engine.variables import READABLE, VARIABLES

__all__ = [
    "HOUR",
    "READABLE",
    "VARIABLES",
    "Clock",
    "InputError",
    "Reading",
    "from_seconds",
    "start_of_hour",
    "utc_now",
    "with_derived",
]
