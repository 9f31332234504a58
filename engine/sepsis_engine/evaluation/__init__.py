"""This package judges and calibrates models, and writes their reports and cards."""
