"""Defines this process's Prometheus metrics. No label names a patient or a user."""

import threading
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from sepsis_engine.manifest import Manifest

NAMESPACE = "sepsis_cds"

_LATENCY_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)
_DRIFT_MEMORY = 5000
_DRIFT_LEAST = 100


class Metrics:
    def __init__(self, manifest: Manifest) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, NAMESPACE, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(name, text, labels, NAMESPACE, registry=registry)

        self.hook_seconds = Histogram(
            "hook_seconds",
            "Time to answer a hook call.",
            ("hook", "status"),
            NAMESPACE,
            registry=registry,
            buckets=_LATENCY_BUCKETS,
        )
        self.role = gauge("role", "What this process does: api, monitor or both.", "role")
        self.last_hook = gauge("last_hook_timestamp_seconds", "A unit's last hook call.", "unit")
        self.cards = counter("cards", "Cards sent, or held back in silent mode.", "topic", "mode")
        self.polls = counter("polls", "Polls of one patient: ok, or how they failed.", "outcome")
        self.refused_readings = counter("refused_readings", "Values not used.", "reason")
        self.refused_callers = counter("refused_callers", "Calls turned away.", "reason")
        self.feed_frames = counter("feed_frames", "HL7 v2 frames, resends included.", "outcome")
        self._drift = gauge(
            "input_drift",
            "Recent values' mean, in training SDs from the training mean.",
            "variable",
        )
        self._variables = manifest.variables
        self._means: dict[str, tuple[int, float]] = {}
        self._lock = threading.Lock()

    def see_values(self, values: Iterable[tuple[str, float]]) -> None:
        """Updates the drift gauge, a moving mean of each variable's last few thousand values."""
        with self._lock:
            moved = set()
            for name, value in values:
                facts = self._variables.get(name)
                if facts and facts.sd:
                    count, mean = self._means.get(name, (0, 0.0))
                    count = min(count + 1, _DRIFT_MEMORY)
                    self._means[name] = (count, mean + (facts.drift(value) - mean) / count)
                    moved.add(name)
            for name in moved:
                count, mean = self._means[name]
                if count >= _DRIFT_LEAST:
                    self._drift.labels(name).set(mean)
