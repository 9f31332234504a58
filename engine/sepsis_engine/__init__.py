"""Clinical variables, the hourly grid, ONNX scoring, uncertainty and lab ranking."""

import os

from sepsis_engine.clock import HOUR, Clock, from_seconds, start_of_hour, utc_now
from sepsis_engine.errors import InputError
from sepsis_engine.readings import Reading, with_derived
from sepsis_engine.variables import CHARTED, READABLE, VARIABLES

# ONNX Runtime's official builds report to Microsoft unless this is set before they are imported.
# It is set here because this module runs before any that loads them, as torch's exporter may.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__all__ = [
    "CHARTED",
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
