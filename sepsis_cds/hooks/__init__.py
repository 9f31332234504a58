"""Answering hook calls and taking feedback, each with its audit record."""
