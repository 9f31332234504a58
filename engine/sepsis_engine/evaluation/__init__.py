"""Judging a model: metrics, baselines, calibration and the report."""
