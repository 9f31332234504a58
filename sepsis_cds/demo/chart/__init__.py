"""A mock chart: the part of an EHR that calls the hooks, shows cards and takes orders."""

from sepsis_cds.demo.chart.app import CHART_PATH, chart_app

__all__ = ["CHART_PATH", "chart_app"]
